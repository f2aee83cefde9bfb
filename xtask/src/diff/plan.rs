//! Which cases a run holds, and whether they reached every version that is advertised.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use super::connection::Connection;
use super::scenarios::{self, Scenario};

/// A scenario at one version of its API, with one seed.
#[derive(Clone, Copy)]
pub struct Case {
    pub scenario: &'static Scenario,
    pub version: i16,
    pub seed: u64,
}

/// Tidelog's own requests, which Kafka has nothing to compare with.
const OWN_API: i16 = 20_000;

/// What a broker advertises, by API key.
pub struct Versions(BTreeMap<i16, RangeInclusive<i16>>);

impl Versions {
    pub fn advertised_by(broker: SocketAddr) -> Result<Self> {
        let reply = Connection::open(broker)?.call(0, &ApiVersionsRequest::default())?;
        let kafkas = reply.api_keys.iter().filter(|api| api.api_key != OWN_API);
        Ok(Self(kafkas.map(|api| (api.api_key, api.min_version..=api.max_version)).collect()))
    }

    /// Kafka advertises far more than there are scenarios for, which is no fault when it is the subject.
    pub fn within_reach(&self) -> Self {
        Self(self.encodable().collect())
    }

    pub fn encodable(&self) -> impl Iterator<Item = (i16, RangeInclusive<i16>)> {
        self.0.iter().filter_map(|(&key, advertised)| {
            let known = scenarios::encodable_versions(key)?;
            let both = known.min.max(*advertised.start())..=known.max.min(*advertised.end());
            (!both.is_empty()).then_some((key, both))
        })
    }

    pub fn cases(&self, seeds: Range<u64>, filter: &str) -> Vec<Case> {
        let encodable: BTreeMap<_, _> = self.encodable().collect();
        let mut cases = Vec::new();
        for scenario in scenarios::all().filter(|scenario| scenario.name.contains(filter)) {
            let versions = encodable.get(&(scenario.api as i16)).cloned().into_iter().flatten();
            for version in versions.filter(|version| scenario.versions.contains(version)) {
                cases.extend(seeds.clone().map(|seed| Case { scenario, version, seed }));
            }
        }
        cases
    }

    pub fn missing_from(&self, exercised: &BTreeSet<(i16, i16)>) -> Vec<String> {
        let advertised =
            self.0.iter().flat_map(|(&key, range)| range.clone().map(move |version| (key, version)));
        let name =
            |key| ApiKey::try_from(key).map_or_else(|()| format!("API {key}"), |api| format!("{api:?}"));
        advertised
            .filter(|pair| !exercised.contains(pair))
            .map(|(key, version)| format!("{} v{version}", name(key)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_version_without_a_scenario_is_missed() {
        let versions = Versions([(ApiKey::Heartbeat as i16, 3..=5), (ApiKey::Vote as i16, 0..=0)].into());
        let cases = versions.cases(0..1, "");
        let exercised = cases.iter().map(|case| (case.scenario.api as i16, case.version)).collect();
        assert_eq!(versions.missing_from(&exercised), ["Heartbeat v5", "Vote v0"]);
    }
}
