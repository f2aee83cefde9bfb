//! What every command shares: the address, client properties, and peers that are no broker.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use tokio::net::TcpSocket;

use super::shell::{Running, Shell};
use crate::support::{Broker, tidelog};

/// A port that is ours, and on which nothing listens.
fn deaf_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

#[test]
fn no_broker_is_reported_without_retrying() {
    let port = deaf_port();
    let shell = Shell::aimed_at(port.local_addr().unwrap());
    for line in ["topics list", "config topic t", "produce t", "consume t", "groups --list"] {
        let ran = shell.run(line);
        ran.exits(1, &[&shell.address, "no broker is listening", "tidelog serve"]);
        assert!(!ran.stderr.contains("gave up"), "{}", ran.stderr);
    }
}

#[test]
fn the_shared_flags_may_come_first_and_list_several_brokers() {
    let (shell, port) = (Shell::with_broker(&[]), deaf_port());
    let mut command = tidelog();
    let servers = format!("{},PLAINTEXT://{}", port.local_addr().unwrap(), shell.address);
    command.args(["--json", "--bootstrap-server", &servers, "topics", "list"]);
    assert_eq!(Running::start(command).finish().ok(), "{\n  \"topics\": []\n}\n");
}

#[test]
fn a_peer_that_is_no_broker_is_named_for_what_it_is() {
    for (reply, saying) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "it speaks HTTP"),
        (b"\x15\x03\x03\x00\x02\x02\x50", "it speaks TLS"),
        (b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff", "malformed"),
        (b"", "did not answer within 2s"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shell = Shell::aimed_at(listener.local_addr().unwrap());
        let peer = thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.write_all(reply).unwrap();
            // Stays until the command hangs up, which it may do with a reset.
            let _ = socket.read_to_end(&mut Vec::new());
        });
        shell.run("groups --list --timeout 2000").exits(1, &[saying, "help:"]);
        peer.join().unwrap();
    }
}

#[test]
fn client_properties_are_used_noted_or_refused() {
    let shell = Shell::with_broker(&[]);
    let with = |properties: &str| shell.run_with_file("topics list --command-config", properties);
    let windows = "\u{FEFF}security.protocol : PLAIN\\\r\n   TEXT\r\nlinger.ms 5\r\n";
    with(windows).exits(0, &["no effect here: 'linger.ms'"]);
    with("security.protocol=SASL_SSL").exits(1, &["GSSAPI", "sasl.mechanism"]);
    with("default.api.timeout.ms=soon").exits(1, &["milliseconds"]);
    shell
        .run("topics list --command-config no/such.properties")
        .exits(1, &["cannot read no/such.properties"]);
}

#[test]
fn a_broker_refuses_the_clients_flags() {
    let broker = Broker::prepare(&[]);
    let mut command = broker.command();
    command.args(["-b", "127.0.0.1:1"]);
    Running::start(command).finish().exits(2, &["--listen"]);
}
