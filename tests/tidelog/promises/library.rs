//! `tidelog::TestBroker`, the one Rust interface that users depend on.

use std::net::TcpStream;

use tidelog::TestBroker;

use crate::cli::shell::{Shell, lines};
use crate::support::http::Site;

#[test]
fn brokers_in_one_process_are_apart_and_stop_when_dropped() {
    let (one, other) =
        (TestBroker::start().unwrap(), TestBroker::with_settings(&[("num.partitions", "3")]).unwrap());
    let shell = Shell::aimed_at(other.address());
    shell.fill("orders -p 2", 0..5);
    assert_eq!(shell.ok("consume orders --until end"), lines(0..5));
    assert_eq!(Shell::aimed_at(one.address()).ok("topics list").trim(), "");
    assert_eq!(Site(one.http_address().to_string()).request("GET", "/readyz", &[], "").0, 200);

    let connection = TcpStream::connect(other.address()).unwrap();
    drop(other);
    assert!(!matches!(connection.peek(&mut [0]), Ok(1..)));
}

#[tokio::test]
async fn it_starts_and_stops_inside_a_runtime_and_says_why_it_cannot() {
    let broker = TestBroker::start().unwrap();
    let taken = TestBroker::with_settings(&[("listeners", &broker.address().to_string())]).unwrap_err();
    assert!(taken.to_string().contains("is in use by another program"), "{taken}");
    assert!(
        TestBroker::with_settings(&[("num.partition", "3")]).unwrap_err().to_string().contains("nearest")
    );
}
