//! The program in each SSL mode of each database.

use testkit::SecureDatabase;

use crate::fixture::{Run, program};

fn each_mode_does_what_it_says(database: SecureDatabase) {
    for (number, url) in database.good_urls().iter().enumerate() {
        let name = format!("key-{number}");
        Run::of(program(url).args(["key", "create", &name])).ok();
        let listed = Run::of(program(url).args(["key", "list"])).ok();
        assert!(listed.contains(&name), "{listed}");
    }
    for (url, cause) in database.bad_urls() {
        Run::of(program(&url).args(["key", "list"])).fails_with(cause);
    }
}

#[test]
#[ignore = "needs postgresql and openssl"]
fn postgres() {
    each_mode_does_what_it_says(SecureDatabase::postgres());
}

#[test]
#[ignore = "needs mariadb-server and openssl"]
fn mariadb() {
    each_mode_does_what_it_says(SecureDatabase::mariadb());
}

#[test]
#[ignore = "needs MySQL and openssl"]
fn real_mysql() {
    each_mode_does_what_it_says(SecureDatabase::mysql());
}
