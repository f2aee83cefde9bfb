//! The side that checks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::{Mechanism, bytes_field, field, nonce, xor};
use crate::{Credential, Credentials, Hash, Principal};

const MALFORMED: &str = "its SASL message is malformed";

/// One attempt to log in. It is over after a failure.
#[derive(Debug)]
pub struct Exchange(State);

#[derive(Debug)]
enum State {
    Begun(Mechanism),
    Challenged(Box<Challenged>),
    Over,
}

#[derive(Debug)]
struct Challenged {
    hash: Hash,
    user: String,
    credential: Credential,
    header: String,
    nonce: String,
    /// The two messages so far, which the proofs sign.
    said: String,
}

/// Each holds the bytes to be sent.
#[derive(Debug)]
pub enum Step {
    Challenge(Vec<u8>),
    Done(Principal, Vec<u8>),
}

fn wrong(user: &str) -> String {
    format!("there is no user {:?} with that password", &user[..user.floor_char_boundary(100)])
}

fn check_identity(wanted: Option<&str>, user: &str) -> Result<(), String> {
    match wanted {
        Some(other) if other != user => Err("it asked to act as another user".into()),
        _ => Ok(()),
    }
}

impl Exchange {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(State::Begun(mechanism))
    }

    /// Whether the next step hashes a password, which takes milliseconds.
    pub fn is_slow(&self) -> bool {
        matches!(self.0, State::Begun(Mechanism::Plain))
    }

    /// A failure's text is for the operator, not the client.
    pub fn step(&mut self, token: &[u8], find: impl Fn(&str) -> Option<Credentials>) -> Result<Step, String> {
        let state = std::mem::replace(&mut self.0, State::Over);
        let token = str::from_utf8(token).or(Err(MALFORMED))?;
        match state {
            State::Begun(Mechanism::Plain) => {
                let [identity, user, password] = Vec::from_iter(token.splitn(4, '\0'))[..] else {
                    return Err(MALFORMED.into());
                };
                check_identity(Some(identity).filter(|identity| !identity.is_empty()), user)?;
                let is_right = find(user).unwrap_or_default().accept(password);
                if is_right { Ok(Step::Done(Principal::user(user), Vec::new())) } else { Err(wrong(user)) }
            }
            State::Begun(Mechanism::Scram(hash)) => {
                let (challenged, challenge) = challenge(hash, token, find)?;
                self.0 = State::Challenged(challenged.into());
                Ok(Step::Challenge(challenge.into()))
            }
            State::Challenged(challenged) => challenged.verify(token),
            State::Over => Err("it went on after its login had ended".into()),
        }
    }
}

fn challenge(
    hash: Hash,
    first: &str,
    find: impl Fn(&str) -> Option<Credentials>,
) -> Result<(Challenged, String), String> {
    let ["n" | "y", identity, bare] = Vec::from_iter(first.splitn(3, ','))[..] else {
        return Err("its SCRAM message is malformed, or asks for channel binding".into());
    };
    let (escaped, theirs) =
        field(bare, 'n').zip(field(bare, 'r')).filter(|_| bare.starts_with("n=")).ok_or(MALFORMED)?;
    check_identity(identity.strip_prefix("a="), escaped)?;
    if bare.split(',').any(|field| field == "tokenauth=true") {
        return Err("it offered a delegation token, and Tidelog has none".into());
    }
    let user = escaped.replace("=2C", ",").replace("=3D", "=");
    let credential = find(&user).and_then(|mut all| all.0.remove(&hash)).ok_or_else(|| wrong(&user))?;
    let nonce = format!("{theirs}{}", nonce());
    let challenge = format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
    let (header, said) = (first[..first.len() - bare.len()].to_owned(), format!("{bare},{challenge}"));
    Ok((Challenged { hash, user, credential, header, nonce, said }, challenge))
}

impl Challenged {
    fn verify(&self, last: &str) -> Result<Step, String> {
        let (signed, proof) = last.rsplit_once(",p=").ok_or(MALFORMED)?;
        let proof = STANDARD.decode(proof).or(Err(MALFORMED))?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_fresh = field(signed, 'r').is_some_and(|nonce| nonce.ends_with(&self.nonce));
        if !is_fresh || bytes_field(signed, 'c').is_none_or(|header| header != self.header.as_bytes()) {
            return Err("its last SCRAM message does not follow from its first".into());
        }
        let Credential { stored_key, server_key, .. } = &self.credential;
        let sign = |key| self.hash.sign(key, format!("{},{signed}", self.said).as_bytes());
        if !bool::from(self.hash.digest(&xor(&proof, &sign(stored_key))).ct_eq(stored_key)) {
            return Err(wrong(&self.user));
        }
        let own_proof = format!("v={}", STANDARD.encode(sign(server_key)));
        Ok(Step::Done(Principal::user(&self.user), own_proof.into()))
    }
}
