//! Kafka's client quotas: which one applies to a client, and how long one that is over it must wait.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

/// A client that has been quiet may use this many seconds' worth at once, as with Kafka's default windows.
pub const BURST_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Measure {
    ProducedBytes,
    FetchedBytes,
    /// In hundredths of a thread's time.
    RequestTime,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::ProducedBytes, Self::FetchedBytes, Self::RequestTime];

    pub fn key(self) -> &'static str {
        ["producer_byte_rate", "consumer_byte_rate", "request_percentage"][self as usize]
    }
}

/// What a quota says of the user, or of the client id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Who {
    /// All share the quota.
    #[default]
    Unnamed,
    /// Each that has no quota of its own gets this much.
    Default,
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Entity {
    pub user: Who,
    pub client: Who,
}

/// Every rate is above zero.
pub type Rates = BTreeMap<Measure, f64>;
pub type Quotas = BTreeMap<Entity, Rates>;

/// A quota as it applies to one client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub per_second: f64,
    /// Names all who share it. It is a hash, so that long client ids cost no memory.
    account: u64,
}

/// What each account has used on one broker.
#[derive(Debug, Default)]
pub struct Accounts {
    hasher: RandomState,
    /// When all that was used will have been earned, in seconds.
    paid_off_at: HashMap<u64, f64>,
    sweep_at: usize,
}

impl Accounts {
    /// By Kafka's order: the more that a quota says about the user, and then about the client id, the more it counts.
    pub fn allowance(
        &self,
        quotas: &Quotas,
        measure: Measure,
        user: &str,
        client: &str,
    ) -> Option<Allowance> {
        let choices = |name: &str| [Who::Named(name.to_owned()), Who::Default, Who::Unnamed];
        let mut entities = choices(user)
            .into_iter()
            .flat_map(|user| choices(client).map(|client| Entity { user: user.clone(), client }));
        entities.find_map(|entity| {
            let per_second = *quotas.get(&entity)?.get(&measure)?;
            let sharers = [
                (entity.user != Who::Unnamed).then_some(user),
                (entity.client != Who::Unnamed).then_some(client),
            ];
            // A new rate opens a new account, so that no debt outlasts the quota that made it.
            Some(Allowance {
                per_second,
                account: self.hasher.hash_one((measure, sharers, per_second.to_bits())),
            })
        })
    }

    /// Gives how many seconds the account is then overdrawn by.
    pub fn charge(&mut self, now_seconds: f64, allowance: Allowance, amount: f64) -> f64 {
        if self.paid_off_at.len() >= self.sweep_at {
            self.paid_off_at.retain(|_, at| *at > now_seconds);
            self.sweep_at = (self.paid_off_at.len() * 2).max(1024);
        }
        let at = self.paid_off_at.entry(allowance.account).or_default();
        *at = at.max(now_seconds) + amount / allowance.per_second;
        (*at - now_seconds - BURST_SECONDS).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotas(all: &[(&str, &str, f64)]) -> Quotas {
        let who = |name: &str| match name {
            "" => Who::Unnamed,
            "*" => Who::Default,
            name => Who::Named(name.into()),
        };
        let quota = |&(user, client, rate): &(&str, &str, f64)| {
            (Entity { user: who(user), client: who(client) }, [(Measure::ProducedBytes, rate)].into())
        };
        all.iter().map(quota).collect()
    }

    #[test]
    fn the_quota_that_says_most_about_the_user_and_then_the_client_applies() {
        let order =
            [("u", "c"), ("u", "*"), ("u", ""), ("*", "c"), ("*", "*"), ("*", ""), ("", "c"), ("", "*")];
        let all: Vec<_> =
            order.iter().zip(1..).map(|((user, client), rank)| (*user, *client, f64::from(rank))).collect();
        for first in 0..=all.len() {
            let found =
                Accounts::default().allowance(&quotas(&all[first..]), Measure::ProducedBytes, "u", "c");
            assert_eq!(found.map(|it| it.per_second), all.get(first).map(|it| it.2));
        }
    }

    #[test]
    fn a_users_clients_share_a_burst_and_then_wait_until_what_they_used_is_earned() {
        let (mut accounts, quotas) = (Accounts::default(), quotas(&[("*", "", 100.0)]));
        let mut charge = |now, user, client, bytes| {
            let allowance = accounts.allowance(&quotas, Measure::ProducedBytes, user, client).unwrap();
            accounts.charge(now, allowance, bytes)
        };
        assert_eq!(charge(50.0, "ann", "a", 1000.0), 0.0);
        assert_eq!(charge(50.0, "ann", "b", 300.0), 3.0);
        assert_eq!(charge(50.0, "bob", "a", 300.0), 0.0);
        assert_eq!(charge(52.0, "ann", "a", 0.0), 1.0);
        assert_eq!(charge(500.0, "ann", "a", 1100.0), 1.0);
    }

    #[test]
    fn a_flood_of_client_ids_is_forgotten() {
        let (mut accounts, quotas) = (Accounts::default(), quotas(&[("", "*", 100.0)]));
        for second in 0..5000 {
            let allowance = accounts.allowance(&quotas, Measure::ProducedBytes, "u", &second.to_string());
            accounts.charge(second.into(), allowance.unwrap(), 1.0);
        }
        assert!(accounts.paid_off_at.len() <= 1024);
    }
}
