//! TLS with an authority of one's own and client certificates.

use testkit::{Access, Certificates, Deployment, Topology};

use crate::{assert_has, complaint, works};

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn sentinels_and_clusters_speak_tls() {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        works(&Deployment::start(topology, Access::Tls).steady().url()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn both_sides_must_show_a_good_certificate() {
    let deployment = Deployment::start(Topology::Single, Access::Tls);
    let url = deployment.url();
    works(&url).await;

    let stranger = Certificates::generate();
    let (place, _) = url.split_once('?').unwrap();
    let (anonymous, _) = url.split_once('&').unwrap();
    for (url, cause) in [
        (place.to_owned(), "certificate"),
        (
            format!("{place}?{}", stranger.query()),
            "invalid peer certificate",
        ),
        (url.replace("127.0.0.1", "localhost"), "not valid for name"),
        (anonymous.to_owned(), "cannot connect"),
        (format!("{anonymous}&cert=cert.pem"), "go together"),
        (url.replace("ca.pem", "lost.pem"), "lost.pem"),
        (
            format!("{place}?ca={}/Cargo.toml", env!("CARGO_MANIFEST_DIR")),
            "not a PEM file",
        ),
    ] {
        assert_has(&complaint(&url).await, cause);
    }
}
