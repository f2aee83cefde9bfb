//! All of a cluster's ACLs, arranged so that a look-up costs no more for having many.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use serde::{Deserialize, Serialize};

use crate::{Acl, Filter, Grant, Kind, Pattern, Reach, WILDCARD};

type ByName = BTreeMap<String, BTreeSet<Grant>>;

/// No name has an empty set of grants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acls {
    patterns: BTreeMap<(Kind, Reach), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn contains(&self, Acl { pattern, grant }: &Acl) -> bool {
        self.named(pattern.kind, pattern.reach).get(&pattern.name).is_some_and(|all| all.contains(grant))
    }

    pub fn insert(&mut self, Acl { pattern, grant }: Acl) {
        let names = self.patterns.entry((pattern.kind, pattern.reach)).or_default();
        self.count += usize::from(names.entry(pattern.name).or_default().insert(grant));
    }

    pub fn remove(&mut self, Acl { pattern, grant }: &Acl) {
        let Some(names) = self.patterns.get_mut(&(pattern.kind, pattern.reach)) else { return };
        let Some(grants) = names.get_mut(&pattern.name) else { return };
        self.count -= usize::from(grants.remove(grant));
        if grants.is_empty() {
            names.remove(&pattern.name);
        }
    }

    /// Those of one pattern are next to each other.
    pub fn select(&self, filter: &Filter) -> Vec<Acl> {
        let mut selected = Vec::new();
        for (&(kind, reach), names) in &self.patterns {
            let wanted = match filter.name.as_deref().filter(|_| !filter.covering) {
                Some(name) => (Included(name), Included(name)),
                None => (Unbounded, Unbounded),
            };
            for (name, grants) in names.range::<str, _>(wanted) {
                let pattern = Pattern { kind, reach, name: name.clone() };
                if filter.passes_pattern(&pattern) {
                    let passing = grants.iter().filter(|grant| filter.passes_grant(grant));
                    selected.extend(passing.map(|it| Acl { pattern: pattern.clone(), grant: it.clone() }));
                }
            }
        }
        selected
    }

    pub(crate) fn named(&self, kind: Kind, reach: Reach) -> &ByName {
        static NONE: ByName = ByName::new();
        self.patterns.get(&(kind, reach)).unwrap_or(&NONE)
    }

    /// The grants of every pattern that covers a resource.
    pub(crate) fn covering<'a>(&'a self, kind: Kind, name: &'a str) -> impl Iterator<Item = &'a Grant> {
        let (literal, prefixed) = (self.named(kind, Reach::Literal), self.named(kind, Reach::Prefixed));
        let mut bound = Included(name);
        let prefixes = std::iter::from_fn(move || {
            loop {
                let (nearest, grants) = prefixed.range::<str, _>((Unbounded, bound)).next_back()?;
                if name.starts_with(nearest) {
                    bound = Excluded(nearest);
                    return Some(grants);
                }
                // Any prefix of the name that sorts before this one is a prefix of both.
                let shared = name.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
                bound = Included(&name[..name.floor_char_boundary(shared)]);
            }
        });
        literal.get(name).into_iter().chain(literal.get(WILDCARD)).chain(prefixes).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_prefixes_finds_what_a_scan_finds() {
        let longer = |words: &[String]| -> Vec<String> {
            words.iter().flat_map(|word| ['a', 'è', 'é'].map(|letter| format!("{word}{letter}"))).collect()
        };
        let one = longer(&[String::new()]);
        let words = [longer(&longer(&one)), longer(&one), one].concat();
        for step in 1..7 {
            let mut acls = Acls::default();
            for word in words.iter().step_by(step) {
                acls.insert(Acl::from_codes([2, 4, 3, 3], word, word, "*").unwrap());
            }
            for name in &words {
                let found: BTreeSet<_> = acls.covering(Kind::Topic, name).map(|it| &it.principal).collect();
                let scanned = words.iter().step_by(step).filter(|word| name.starts_with(*word));
                assert_eq!(found, scanned.collect(), "{name}");
            }
        }
    }
}
