//! The secret by which the nodes of a cluster know each other. It never crosses the network.

use ring::hmac;

const MIN_LETTERS: usize = 16;

/// The first key signs, and any is believed, so that a secret can be changed one node at a time.
#[derive(Clone, Debug)]
pub struct ClusterSecret(Vec<hmac::Key>);

impl ClusterSecret {
    /// One secret on each line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        if lines.is_empty() || lines.iter().any(|line| line.len() < MIN_LETTERS) {
            return Err(format!("a secret needs at least {MIN_LETTERS} characters"));
        }
        Ok(Self(lines.iter().map(|line| hmac::Key::new(hmac::HMAC_SHA256, line.as_bytes())).collect()))
    }

    pub fn prove(&self, statement: &[u8]) -> Vec<u8> {
        hmac::sign(&self.0[0], statement).as_ref().to_vec()
    }

    pub fn believes(&self, statement: &[u8], proof: &[u8]) -> bool {
        self.0.iter().any(|key| hmac::verify(key, statement, proof).is_ok())
    }
}
