//! A client for the HTTP routes, and a receiver for alerts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::eventually;

/// The address of some HTTP routes.
pub struct Site(pub String);

impl Site {
    /// The status and the body. A header is a whole line, and a Host among them replaces the usual one.
    pub fn request(&self, method: &str, route: &str, headers: &[&str], body: &str) -> (u16, String) {
        let host = format!("Host: {}", self.0);
        let own_host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some(&*host);
        let headers: String = headers.iter().copied().chain(own_host).flat_map(|it| [it, "\r\n"]).collect();
        let request =
            format!("{method} {route} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let (mut stream, mut reply) = (TcpStream::connect(&self.0).unwrap(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    #[track_caller]
    pub fn text(&self, route: &str) -> String {
        let (status, body) = self.request("GET", route, &[], "");
        assert_eq!(status, 200, "{route}: {body}");
        body
    }

    #[track_caller]
    pub fn json(&self, route: &str) -> Value {
        serde_json::from_str(&self.text(route)).unwrap()
    }
}

/// Takes JSON that is posted to it, for as long as the tests run.
pub struct Hook {
    pub url: String,
    state: Arc<Mutex<HookState>>,
}

#[derive(Default)]
struct HookState {
    refuses: bool,
    /// Each body, and whether it was accepted.
    posted: Vec<(Value, bool)>,
}

impl Hook {
    pub fn start() -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<HookState>>::default());
        let hook =
            Self { url: format!("http://{}/secret", listener.local_addr().unwrap()), state: state.clone() };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = answer(&stream, &state))
        });
        hook
    }

    pub fn set_refusing(&self, refuses: bool) {
        self.state.lock().unwrap().refuses = refuses;
    }

    pub fn posted(&self, accepted: bool) -> Vec<Value> {
        let state = self.state.lock().unwrap();
        state.posted.iter().filter(|(_, was)| *was == accepted).map(|(body, _)| body.clone()).collect()
    }

    /// Waits for an accepted notice in this state.
    #[track_caller]
    pub fn await_notice(&self, state: &str) -> Value {
        eventually(&format!("a notice is {state}"), || {
            self.posted(true).into_iter().find(|it| it["state"] == state)
        })
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<HookState>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())?;
    let body = serde_json::from_reader(reader.take(length)).ok()?;
    let mut state = state.lock().unwrap();
    let accepts = !state.refuses;
    state.posted.push((body, accepts));
    let status = if accepts { "200 OK" } else { "503 Unavailable" };
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok()
}
