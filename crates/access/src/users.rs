//! Users, and what is kept of their passwords: the salted keys of SCRAM (RFC 5802).

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random bytes");
    bytes
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub(crate) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().to_vec()
    }

    pub(crate) fn sign(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), message).as_ref().to_vec()
    }
}

/// What a client sends to set a password. It is enough to log in with, so it is never stored.
pub struct Salted {
    pub hash: Hash,
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub password: Vec<u8>,
}

impl Salted {
    /// What Kafka allows.
    pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

    /// With a new salt.
    pub fn new(hash: Hash, password: &str, iterations: u32) -> Self {
        Self::derive(hash, password, &random::<24>(), iterations)
    }

    /// Slow on purpose.
    pub(crate) fn derive(hash: Hash, password: &str, salt: &[u8], iterations: u32) -> Self {
        let (mac, derivation) = hash.algorithms();
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(derivation, rounds, salt, password.as_bytes(), &mut salted);
        Self { hash, salt: salt.to_vec(), iterations, password: salted }
    }

    pub(crate) fn client_key(&self) -> Vec<u8> {
        self.hash.sign(&self.password, b"Client Key")
    }

    pub fn credential(&self) -> Credential {
        Credential {
            iterations: self.iterations,
            salt: self.salt.clone(),
            stored_key: self.hash.digest(&self.client_key()),
            server_key: self.hash.sign(&self.password, b"Server Key"),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub iterations: u32,
    pub(crate) salt: Vec<u8>,
    pub(crate) stored_key: Vec<u8>,
    pub(crate) server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials(pub BTreeMap<Hash, Credential>);

/// By name. Each has at least one credential.
pub type Users = BTreeMap<String, Credentials>;

impl Credentials {
    /// One for each mechanism.
    pub fn new(password: &str) -> Self {
        let credential = |hash| (hash, Salted::new(hash, password, *Salted::ITERATIONS.start()).credential());
        Self(Hash::ALL.map(credential).into())
    }

    /// Slow on purpose. A refusal takes about as long for a user who has no credentials.
    pub fn accept(&self, password: &str) -> bool {
        Hash::ALL.into_iter().any(|hash| {
            let known = self.0.get(&hash);
            let (salt, iterations) =
                known.map_or((&[][..], *Salted::ITERATIONS.start()), |it| (&it.salt, it.iterations));
            let given = Salted::derive(hash, password, salt, iterations).credential();
            known.is_some_and(|known| known.stored_key.ct_eq(&given.stored_key).into())
        })
    }

    /// Recognises a password that was accepted before, quickly, and only while these credentials stand.
    pub fn receipt(&self, key: &[u8], password: &str) -> Vec<u8> {
        let stored = self.0.values().flat_map(|credential| &credential.stored_key);
        Hash::Sha256.sign(&Vec::from_iter(key.iter().chain(stored).copied()), password.as_bytes())
    }
}
