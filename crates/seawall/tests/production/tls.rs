//! TLS with an authority of one's own and client certificates.

use testkit::{Access, Certificates, Deployment, Topology};

use crate::{assert_has, connect_error, works};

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
        assert_has(&connect_error(&url).await, cause);
    }
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn nodes_that_are_discovered_by_address_are_verified_against_the_name_in_the_url() {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let certificates = Certificates::generate_for("DNS:localhost");
        let deployment = Deployment::start_secure(topology, certificates).steady();
        let by_address = deployment.url();
        works(&by_address.replace("127.0.0.1", "localhost")).await;
        assert_has(&connect_error(&by_address).await, "not valid for name");
    }
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn a_self_signed_certificate_is_trusted_only_if_it_is_named() {
    let deployment = Deployment::start_secure(Topology::Single, Certificates::self_signed(""));
    let url = deployment.url();
    works(&url).await;

    let (unnamed, _) = url.split_once('?').unwrap();
    let other = Certificates::self_signed("");
    for url in [unnamed, &format!("{unnamed}?{}", other.query())] {
        assert_has(&connect_error(url).await, "invalid peer certificate");
    }
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn the_names_and_dates_of_a_self_signed_certificate_still_count() {
    let certificates = Certificates::self_signed("-addext subjectAltName=DNS:localhost");
    let named = Deployment::start_secure(Topology::Single, certificates);
    works(&named.url().replace("127.0.0.1", "localhost")).await;
    assert_has(&connect_error(&named.url()).await, "not valid for name");

    let expiring = Deployment::start_secure(Topology::Single, Certificates::expiring());
    let is_refused = async || {
        let outcome = seawall::Locks::connect(&expiring.url()).await;
        outcome.is_err_and(|error| error.to_string().contains("certificate expired"))
    };
    testkit::eventually("the certificate is refused", is_refused).await;
}
