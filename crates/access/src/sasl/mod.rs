//! Both sides of SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802), as Kafka speaks them: without channel binding,
//! and with passwords taken as their UTF-8 bytes.

mod client;
mod server;

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

pub use client::{Attempt, Login};
pub use server::{Exchange, Step};

use crate::{Hash, random};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512), Self::Plain];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

fn nonce() -> String {
    URL_SAFE_NO_PAD.encode(random::<24>())
}

/// The value of the first `key=value` in a SCRAM message. Others are extensions, which may be ignored.
fn field(message: &str, key: char) -> Option<&str> {
    message.split(',').find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
}

fn bytes_field(message: &str, key: char) -> Option<Vec<u8>> {
    STANDARD.decode(field(message, key)?).ok()
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Credentials, Principal, Salted, Secret, Users};

    fn log_in(mechanism: Mechanism, users: &Users, user: &str, password: &str) -> Result<Principal, String> {
        let login = Login { mechanism, user: user.into(), password: Secret(password.into()) };
        let ((mut attempt, mut token), mut exchange) = (login.begin(), Exchange::new(mechanism));
        loop {
            match exchange.step(&token, |name| users.get(name).cloned())? {
                Step::Challenge(challenge) => token = attempt.answer(&challenge)?.unwrap(),
                Step::Done(principal, last) => return attempt.answer(&last).map(|_| principal),
            }
        }
    }

    #[test]
    fn each_mechanism_takes_the_right_password_only() {
        let (name, password) = ("a=2C,é", "p, =\"ß");
        let users = Users::from([(name.to_owned(), Credentials::new(password))]);
        for mechanism in Mechanism::ALL {
            assert_eq!(log_in(mechanism, &users, name, password), Ok(Principal::user(name)));
            assert!(log_in(mechanism, &users, name, "other").is_err());
            assert!(log_in(mechanism, &users, "nobody", password).is_err());
        }
    }

    /// Logs in by hand, with `edit` given the nonce that should be sent back.
    fn scram_with(first: &str, edit: impl Fn(&str) -> String) -> Result<Step, String> {
        let salted = Salted::derive(Hash::Sha256, "pencil", b"salt", 1);
        let find = |_: &str| Some(Credentials([(Hash::Sha256, salted.credential())].into()));
        let mut exchange = Exchange::new(Mechanism::Scram(Hash::Sha256));
        let Step::Challenge(challenge) = exchange.step(first.as_bytes(), find)? else { panic!("too soon") };
        let (challenge, bare) = (String::from_utf8(challenge).unwrap(), &first[first.find("n=").unwrap()..]);
        let header = STANDARD.encode(first.strip_suffix(bare).unwrap());
        let last = format!("c={header},r={}", edit(field(&challenge, 'r').unwrap()));
        let said = format!("{bare},{challenge},{last}");
        let signature = Hash::Sha256.sign(&salted.credential().stored_key, said.as_bytes());
        let proof = STANDARD.encode(xor(&salted.client_key(), &signature));
        exchange.step(format!("{last},p={proof}").as_bytes(), find)
    }

    #[test]
    fn scram_puts_up_with_what_real_clients_send() {
        assert!(scram_with("n,,n=u,r=own", |nonce| format!("own{nonce}")).is_ok(), "old librdkafka");
        assert!(scram_with("y,a=u,n=u,r=own,later=1", |nonce| format!("{nonce},x=1")).is_ok());
    }

    #[test]
    fn scram_refuses_a_stale_nonce_another_identity_and_what_it_cannot_give() {
        assert!(scram_with("n,,n=u,r=own", |_| "own".to_owned()).is_err());
        for first in
            ["n,a=root,n=u,r=own", "p=tls-unique,,n=u,r=own", "n,,m=x,n=u,r=own", "n,,n=u,r=o,tokenauth=true"]
        {
            assert!(scram_with(first, str::to_owned).is_err(), "{first}");
        }
    }

    #[test]
    fn a_client_is_not_fooled_by_a_server_that_lacks_its_key() {
        let (mechanism, password) = (Mechanism::Scram(Hash::Sha256), Secret("pencil".into()));
        let (mut attempt, first) = Login { mechanism, user: "u".into(), password }.begin();
        let own = field(str::from_utf8(&first).unwrap(), 'r').unwrap();
        attempt.answer(format!("r={own}x,s=c2FsdA==,i=4096").as_bytes()).unwrap();
        assert!(attempt.answer(b"v=AAAA").is_err());
    }
}
