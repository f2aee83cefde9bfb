//! The side that logs in.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Mechanism, bytes_field, field, nonce, xor};
use crate::{Hash, Salted, Secret};

/// A server must not be able to keep a client busy for long.
const MAX_ITERATIONS: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

pub struct Attempt(State);

enum State {
    Introduced { hash: Hash, password: Secret, nonce: String, bare: String },
    Proved { expected: Vec<u8> },
    Done,
}

impl Login {
    /// Gives the first message too.
    pub fn begin(&self) -> (Attempt, Vec<u8>) {
        let Mechanism::Scram(hash) = self.mechanism else {
            return (Attempt(State::Done), format!("\0{}\0{}", self.user, self.password.0).into());
        };
        let nonce = nonce();
        let bare = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("n,,{bare}").into();
        (Attempt(State::Introduced { hash, password: self.password.clone(), nonce, bare }), first)
    }
}

impl Attempt {
    /// The next message, or `None` when both sides are satisfied.
    pub fn answer(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let challenge = String::from_utf8_lossy(challenge);
        match std::mem::replace(&mut self.0, State::Done) {
            State::Introduced { hash, password, nonce, bare } => {
                let nonce = field(&challenge, 'r').filter(|both| both.starts_with(&nonce));
                let iterations = field(&challenge, 'i').and_then(|count| count.parse().ok());
                let iterations =
                    iterations.filter(|it| (*Salted::ITERATIONS.start()..=MAX_ITERATIONS).contains(it));
                let ((nonce, iterations), salt) = nonce
                    .zip(iterations)
                    .zip(bytes_field(&challenge, 's'))
                    .ok_or("its SCRAM challenge is malformed or too weak")?;
                let salted = Salted::derive(hash, &password.0, &salt, iterations);
                let (credential, last) = (salted.credential(), format!("c=biws,r={nonce}"));
                let sign = |key| hash.sign(key, format!("{bare},{challenge},{last}").as_bytes());
                let proof = STANDARD.encode(xor(&salted.client_key(), &sign(&credential.stored_key)));
                self.0 = State::Proved { expected: sign(&credential.server_key) };
                Ok(Some(format!("{last},p={proof}").into()))
            }
            State::Proved { expected } if bytes_field(&challenge, 'v').as_ref() != Some(&expected) => {
                Err("it could not prove that it knows this user".into())
            }
            State::Proved { .. } | State::Done => Ok(None),
        }
    }
}
