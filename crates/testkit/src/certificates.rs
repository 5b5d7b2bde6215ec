use std::path::PathBuf;

use crate::process::Scratch;
use crate::program;

/// An authority of the test's own, and one certificate of it for servers and clients on loopback.
pub struct Certificates(Scratch);

impl Certificates {
    /// Makes new keys.
    pub fn generate() -> Self {
        const NEW: &str = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        const AUTHORITY: &str = "-subj /CN=authority -keyout ca-key.pem -out ca.pem";
        const LEAF: &str = "-subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";

        let scratch = Scratch::new();
        for words in [AUTHORITY, LEAF] {
            let mut openssl = program::find("openssl", "openssl");
            let words = NEW.split(' ').chain(words.split(' '));
            program::output(openssl.current_dir(scratch.path()).args(words));
        }
        Self(scratch)
    }

    /// The file `ca.pem`, `cert.pem` or `key.pem`, by its stem.
    pub fn path(&self, stem: &str) -> PathBuf {
        self.0.path().join(format!("{stem}.pem"))
    }

    /// The query of a URL that trusts the authority and shows the certificate.
    pub fn query(&self) -> String {
        let parameter = |stem| format!("{stem}={}", self.path(stem).display());
        ["ca", "cert", "key"].map(parameter).join("&")
    }

    pub(crate) fn redis_settings(&self) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|stem| self.path(stem));
        format!("tls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n")
    }
}
