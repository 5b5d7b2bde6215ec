use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use testkit::{PATIENCE, Proxy, eventually};

struct Rig {
    listener: TcpListener,
    proxy: Proxy,
}

impl Rig {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(&listener.local_addr().unwrap().to_string()).unwrap();
        Self { listener, proxy }
    }

    /// The client's and the server's end of a new connection.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.proxy.address()).unwrap();
        (client, self.listener.accept().unwrap().0)
    }
}

fn send(mut stream: &TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn assert_receives(mut stream: &TcpStream, text: &str) {
    let mut received = vec![0; text.len()];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_exact(&mut received).unwrap();
    assert_eq!(received, text.as_bytes());
}

#[track_caller]
fn assert_silent(mut stream: &TcpStream) {
    let moment = Duration::from_millis(50);
    stream.set_read_timeout(Some(moment)).unwrap();
    let error = stream.read_exact(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
}

#[track_caller]
fn assert_closed(mut stream: &TcpStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let end = stream.read_exact(&mut [0]).unwrap_err().kind();
    assert!(matches!(
        end,
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
    ));
}

#[test]
fn delayed_bytes_come_late_and_in_order() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    let delay = Duration::from_millis(40);
    rig.proxy.delay_requests(delay);
    rig.proxy.delay_replies(delay);
    let began = Instant::now();
    send(&client, "ping");
    assert_receives(&server, "ping");
    send(&server, "po");
    send(&server, "ng");
    assert_receives(&client, "pong");
    assert!(began.elapsed() >= 2 * delay);
}

#[tokio::test]
async fn held_replies_wait_while_requests_pass() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.hold_replies();
    send(&client, "ping");
    assert_receives(&server, "ping");
    send(&server, "pong");
    eventually("the reply is held", async || rig.proxy.is_holding("pong")).await;
    assert_silent(&client);
    rig.proxy.release_replies();
    assert_receives(&client, "pong");
    assert!(!rig.proxy.is_holding(""));
}

#[test]
fn a_held_request_outlives_its_client() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.hold_requests();
    send(&client, "late");
    drop(client);
    assert_silent(&server);
    rig.proxy.release_requests();
    assert_receives(&server, "late");
    assert_closed(&server);
}

#[test]
fn a_cut_closes_both_ends_and_a_refusal_lasts_until_healed() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.refuse();
    rig.proxy.cut();
    assert_closed(&client);
    assert_closed(&server);
    assert_closed(&TcpStream::connect(rig.proxy.address()).unwrap());
    rig.proxy.heal();
    let (client, server) = rig.connect();
    send(&client, "again");
    assert_receives(&server, "again");
}

#[test]
fn after_a_black_hole_only_new_connections_work() {
    let rig = Rig::new();
    let (old_client, old_server) = rig.connect();
    rig.proxy.black_hole();
    send(&old_client, "lost");
    send(&old_server, "lost");
    rig.proxy.heal();
    let (client, server) = rig.connect();
    send(&client, "new");
    assert_receives(&server, "new");
    assert_silent(&old_client);
    assert_silent(&old_server);
}
