use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use testkit::{Child, Redis, Role, eventually};
use tokio::time::timeout;

#[tokio::test]
async fn a_frozen_child_answers_only_after_its_thaw() {
    if let Some(mut role) = Role::current() {
        let heard = role.hear().await;
        return role.say(format!("{} {} {heard}", role.name(), role.arg(0)));
    }
    let mut child = Child::spawn("echo", &["says"]);
    child.freeze();
    child.say("hello");
    let early = timeout(Duration::from_millis(100), child.next_line()).await;
    assert!(early.is_err());
    child.thaw();
    child.expect("echo says hello").await;
    assert_eq!(child.next_line().await, None);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_test_leaves_no_server_and_no_directory() {
    if let Some(mut role) = Role::current() {
        let redis = Redis::start();
        role.say(redis.port().to_string());
        role.say(redis.query::<(String, String)>(&["CONFIG", "GET", "dir"]).1);
        role.hear().await;
        return;
    }
    let mut child = Child::spawn("test", &[]);
    let address = format!("127.0.0.1:{}", child.hear().await);
    let directory = child.hear().await;
    assert!(TcpStream::connect(&address).is_ok() && Path::new(&directory).exists());
    child.kill();
    eventually("the server is gone", async || {
        TcpStream::connect(&address).is_err()
    })
    .await;
    eventually("its files are gone", async || {
        !Path::new(&directory).exists()
    })
    .await;
}
