use std::path::PathBuf;

use crate::process::Scratch;
use crate::program;

const NEW: &str = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// An authority of the test's own, and one certificate of it for servers and clients on loopback.
pub struct Certificates(Scratch);

impl Certificates {
    /// Makes new keys, and a certificate for 127.0.0.1.
    pub fn generate() -> Self {
        Self::generate_for("IP:127.0.0.1")
    }

    /// Makes new keys, and a certificate for a name such as `DNS:localhost`.
    pub fn generate_for(name: &str) -> Self {
        let certificates = Self(Scratch::new());
        certificates.openssl(&format!(
            "{NEW} -subj /CN=authority -keyout ca-key.pem -out ca.pem"
        ));
        certificates.openssl(&format!(
            "{NEW} -subj /CN=test -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={name}"
        ));
        certificates
    }

    /// Makes a certificate as a plain `openssl req -x509` does, with more `options` if there are any.
    /// It serves as `ca.pem` too.
    pub fn self_signed(options: &str) -> Self {
        let certificates = Self(Scratch::new());
        certificates.openssl(&format!(
            "{NEW} -subj /CN=test -keyout key.pem -out cert.pem {options}"
        ));
        certificates.openssl("x509 -in cert.pem -out ca.pem");
        certificates
    }

    /// Makes a self-signed certificate that expires within a second.
    pub fn expiring() -> Self {
        let certificates = Self::self_signed("");
        certificates.openssl("x509 -in ca.pem -signkey key.pem -days 0 -out cert.pem");
        certificates.openssl("x509 -in cert.pem -out ca.pem");
        certificates
    }

    fn openssl(&self, words: &str) {
        let mut openssl = program::find("openssl", "openssl");
        program::output((openssl.current_dir(self.0.path())).args(words.split_whitespace()));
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
