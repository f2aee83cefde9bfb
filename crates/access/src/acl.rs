//! One ACL, and the filters that select some. The numbers are the protocol's.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tidelog_wire::{ErrorCode, Refusal};

pub const CLUSTER_NAME: &str = "kafka-cluster";
/// As a literal name or a host, it stands for all.
pub const WILDCARD: &str = "*";
const EVERY_USER: &str = "User:*";
const ANY: i8 = 1;
const MATCH: i8 = 2;
/// Of a name, a principal and a host together. Every node holds every ACL in memory.
const MAX_TEXT_BYTES: usize = 4096;

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

macro_rules! coded {
    ($($name:ident $what:literal { $($variant:ident = $code:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $($variant = $code,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_code(code: i8) -> Result<Self, Refusal> {
                let found = Self::ALL.iter().copied().find(|known| *known as i8 == code);
                found.ok_or_else(|| invalid(format!("{code} is not the number of {}.", $what)))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, formatter)
            }
        }
    )*};
}

coded! {
    Kind "a type of resource" {
        Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7,
    }
    Reach "a type of pattern" { Literal = 3, Prefixed = 4, }
    Permission "a permission" { Deny = 2, Allow = 3, }
    Operation "an operation" {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

/// The resources that an ACL is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern {
    pub kind: Kind,
    pub reach: Reach,
    pub name: String,
}

/// What an ACL says of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub pattern: Pattern,
    pub grant: Grant,
}

impl Pattern {
    fn covers(&self, name: &str) -> bool {
        match self.reach {
            Reach::Literal => self.name == name || self.name == WILDCARD,
            Reach::Prefixed => name.starts_with(&self.name),
        }
    }
}

/// An address, and how many of its first bits count.
fn network(host: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = host.split_once('/').map_or((host, None), |(address, bits)| (address, Some(bits)));
    let address = address.parse::<IpAddr>().ok()?.to_canonical();
    let all = if address.is_ipv4() { 32 } else { 128 };
    Some((address, bits.map_or(Some(all), |bits| bits.parse().ok().filter(|bits| *bits <= all))?))
}

impl Grant {
    pub(crate) fn is_about(&self, principal: &str, host: IpAddr) -> bool {
        let holds_host = |(address, bits): (IpAddr, u32)| match (address, host) {
            (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros() >= bits,
            (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros() >= bits,
            _ => false,
        };
        (self.principal == principal || self.principal == EVERY_USER)
            && (self.host == WILDCARD || network(&self.host).is_some_and(holds_host))
    }

    /// Leave to do something includes leave to look at it. A denial denies only what it names.
    pub(crate) fn speaks_of(&self, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.operation == wanted
            || self.operation == All
            || is_implied && self.permission == Permission::Allow
    }
}

impl Acl {
    /// From the protocol's numbers for the type of resource, the type of pattern, the operation and the permission.
    pub fn from_codes(codes: [i8; 4], name: &str, principal: &str, host: &str) -> Result<Self, Refusal> {
        let [kind, reach, operation, permission] = codes;
        let (kind, reach) = (Kind::from_code(kind)?, Reach::from_code(reach)?);
        let (operation, permission) = (Operation::from_code(operation)?, Permission::from_code(permission)?);
        Ok(Self {
            pattern: Pattern { kind, reach, name: name.to_owned() },
            grant: Grant { principal: principal.to_owned(), host: host.to_owned(), operation, permission },
        })
    }

    /// Refuses one that could never apply, since a denial like that would only seem to protect.
    pub fn check(&self) -> Result<(), Refusal> {
        let (Pattern { kind, name, .. }, Grant { principal, host, .. }) = (&self.pattern, &self.grant);
        if name.len() + principal.len() + host.len() > MAX_TEXT_BYTES {
            Err(invalid(format!("An ACL's name, principal and host may have {MAX_TEXT_BYTES} bytes in all.")))
        } else if *kind == Kind::Cluster && name != CLUSTER_NAME {
            Err(invalid(format!("The name of the cluster in an ACL is {CLUSTER_NAME}.")))
        } else if name.is_empty() {
            Err(invalid("An ACL needs the name of a resource."))
        } else if !principal.contains(':') {
            Err(invalid(format!("{principal:?} is not a principal. Write it like User:alice.")))
        } else if host != WILDCARD && network(host).is_none() {
            Err(invalid(format!("{host:?} is not an IP address, a network such as 10.0.0.0/8, or *.")))
        } else {
            Ok(())
        }
    }
}

/// What is `None` lets all through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub kind: Option<Kind>,
    pub reach: Option<Reach>,
    /// The name is a resource's, and every pattern that covers it passes.
    pub covering: bool,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl Filter {
    /// The numbers are in the order of [`Acl::from_codes`], and so are the texts.
    pub fn from_codes(codes: [i8; 4], texts: [Option<&str>; 3]) -> Result<Self, Refusal> {
        let covering = codes[1] == MATCH;
        let [kind, reach, operation, permission] = codes.map(|code| (code != ANY).then_some(code));
        let [name, principal, host] = texts.map(|text| text.map(str::to_owned));
        Ok(Self {
            kind: kind.map(Kind::from_code).transpose()?,
            reach: reach.filter(|_| !covering).map(Reach::from_code).transpose()?,
            covering,
            name,
            principal,
            host,
            operation: operation.map(Operation::from_code).transpose()?,
            permission: permission.map(Permission::from_code).transpose()?,
        })
    }

    pub fn codes(&self) -> [i8; 4] {
        let reach = if self.covering { Some(MATCH) } else { self.reach.map(|it| it as i8) };
        let (operation, permission) = (self.operation.map(|it| it as i8), self.permission.map(|it| it as i8));
        [self.kind.map(|it| it as i8), reach, operation, permission].map(|code| code.unwrap_or(ANY))
    }

    pub(crate) fn passes_pattern(&self, pattern: &Pattern) -> bool {
        let is_named =
            |name: &String| if self.covering { pattern.covers(name) } else { pattern.name == *name };
        self.kind.is_none_or(|kind| kind == pattern.kind)
            && self.reach.is_none_or(|reach| reach == pattern.reach)
            && self.name.as_ref().is_none_or(is_named)
    }

    pub(crate) fn passes_grant(&self, grant: &Grant) -> bool {
        self.principal.as_ref().is_none_or(|principal| *principal == grant.principal)
            && self.host.as_ref().is_none_or(|host| *host == grant.host)
            && self.operation.is_none_or(|operation| operation == grant.operation)
            && self.permission.is_none_or(|permission| permission == grant.permission)
    }
}

impl From<Acl> for Filter {
    fn from(Acl { pattern, grant }: Acl) -> Self {
        Self {
            kind: Some(pattern.kind),
            reach: Some(pattern.reach),
            covering: false,
            name: Some(pattern.name),
            principal: Some(grant.principal),
            host: Some(grant.host),
            operation: Some(grant.operation),
            permission: Some(grant.permission),
        }
    }
}
