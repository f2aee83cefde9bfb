//! What one principal may do, by the rules of Kafka's standard authorizer.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use tidelog_wire::{ErrorCode, Refusal};

use crate::{Acls, CLUSTER_NAME, Grant, Kind, Operation, Permission, Principal, Reach};

/// One resource.
#[derive(Clone, Copy, Debug)]
pub enum On<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> On<'a> {
    fn parts(self) -> (Kind, &'a str) {
        match self {
            Self::Cluster => (Kind::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (Kind::Topic, name),
            Self::Group(name) => (Kind::Group, name),
            Self::TransactionalId(name) => (Kind::TransactionalId, name),
        }
    }

    /// What the protocol says to whoever lacks a right to it.
    pub fn denied(self) -> ErrorCode {
        match self {
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
        }
    }
}

impl fmt::Display for On<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, name) = match self {
            Self::Cluster => return formatter.write_str("the cluster"),
            Self::Topic(name) => ("topic", name),
            Self::Group(name) => ("group", name),
            Self::TransactionalId(name) => ("transactional id", name),
        };
        write!(formatter, "{what} {:?}", &name[..name.floor_char_boundary(256)])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Authorizer {
    pub super_users: BTreeSet<String>,
    /// A resource that no ACL covers is open to all.
    pub allows_uncovered: bool,
}

impl Authorizer {
    pub fn is_super(&self, principal: &Principal) -> bool {
        self.super_users.contains(principal.as_str())
    }

    pub fn rights(&self, principal: &Principal, host: IpAddr, acls: Arc<Acls>) -> Rights {
        let (host, allows_uncovered) = (host.to_canonical(), self.allows_uncovered);
        let limits = || Limits { principal: principal.clone(), host, acls, allows_uncovered };
        Rights((!self.is_super(principal)).then(limits))
    }
}

/// They do not follow later changes to the ACLs, so take them afresh for each request.
#[derive(Clone, Debug)]
pub struct Rights(Option<Limits>);

#[derive(Clone, Debug)]
struct Limits {
    principal: Principal,
    host: IpAddr,
    acls: Arc<Acls>,
    allows_uncovered: bool,
}

impl Limits {
    fn applies(&self, grant: &Grant, operation: Operation) -> bool {
        grant.speaks_of(operation) && grant.is_about(self.principal.as_str(), self.host)
    }

    fn allow(&self, operation: Operation, (kind, name): (Kind, &str)) -> bool {
        let (mut is_covered, mut is_allowed) = (false, false);
        for grant in self.acls.covering(kind, name) {
            is_covered = true;
            match (self.applies(grant, operation), grant.permission) {
                (true, Permission::Deny) => return false,
                (true, Permission::Allow) => is_allowed = true,
                (false, _) => {}
            }
        }
        is_allowed || !is_covered && self.allows_uncovered
    }
}

impl Rights {
    /// A super user's, and everybody's where there is no authorizer.
    pub const ALL: Self = Self(None);

    pub fn are_all(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn may(&self, operation: Operation, on: On<'_>) -> bool {
        self.0.as_ref().is_none_or(|limits| limits.allow(operation, on.parts()))
    }

    pub fn sees(&self, on: On<'_>) -> bool {
        self.may(Operation::Describe, on)
    }

    #[inline]
    pub fn check(&self, operation: Operation, on: On<'_>) -> Result<(), Refusal> {
        match &self.0 {
            Some(limits) if !limits.allow(operation, on.parts()) => {
                let message = format!("{} lacks the right to {operation} {on}.", limits.principal);
                Err(Refusal::new(on.denied(), message))
            }
            _ => Ok(()),
        }
    }

    /// Whether there could be a topic on which the operation is allowed.
    pub fn may_on_some_topic(&self, operation: Operation) -> bool {
        let Some(limits) = &self.0 else { return true };
        // No topic's name has this letter, so it stands for the names that no longer pattern singles out.
        let allows_past = |prefix: &str| limits.allow(operation, (Kind::Topic, &format!("{prefix}\0")));
        let named = |reach| {
            let names = limits.acls.named(Kind::Topic, reach).iter();
            let own = names.filter(|(_, grants)| grants.iter().any(|grant| limits.applies(grant, operation)));
            own.map(|(name, _)| name.as_str())
        };
        allows_past("")
            || named(Reach::Prefixed).any(allows_past)
            || named(Reach::Literal).any(|name| limits.allow(operation, (Kind::Topic, name)))
    }

    /// Of a set of operations with one bit for each, those that are allowed.
    pub fn among(&self, operations: i32, on: On<'_>) -> i32 {
        let denied = Operation::ALL.iter().filter(|operation| !self.may(**operation, on));
        denied.fold(operations, |bits, operation| bits & !(1 << *operation as i32))
    }
}

#[cfg(test)]
mod tests {
    use Operation::*;
    use Permission::*;

    use super::*;
    use crate::{Acl, Pattern};

    /// A name that ends in `-` is a prefix.
    fn of_ada(allows_uncovered: bool, lines: &[(Permission, &str, &str, Operation, &str)]) -> Rights {
        let mut acls = Acls::default();
        for &(permission, user, host, operation, name) in lines {
            let reach = if name.ends_with('-') { Reach::Prefixed } else { Reach::Literal };
            let grant = Grant { principal: format!("User:{user}"), host: host.into(), operation, permission };
            acls.insert(Acl { pattern: Pattern { kind: Kind::Topic, reach, name: name.into() }, grant });
        }
        let authorizer = Authorizer { allows_uncovered, ..Authorizer::default() };
        authorizer.rights(&Principal::user("ada"), "::ffff:10.1.2.3".parse().unwrap(), acls.into())
    }

    #[test]
    fn a_denial_beats_any_leave_but_implies_nothing() {
        let rights = of_ada(false, &[(Allow, "*", "*", All, "*"), (Deny, "ada", "*", Read, "pay-")]);
        let on = On::Topic("pay-roll");
        assert_eq!([Read, Write, Describe].map(|it| rights.may(it, on)), [false, true, true]);
        assert!(rights.may(Read, On::Topic("pay")) && !rights.may(Read, On::Group("pay")));
    }

    #[test]
    fn leave_to_act_is_leave_to_describe() {
        for (given, sees, sees_settings) in
            [(Read, true, false), (Alter, true, false), (Create, false, false), (AlterConfigs, false, true)]
        {
            let (rights, on) = (of_ada(false, &[(Allow, "ada", "*", given, "t")]), On::Topic("t"));
            assert_eq!((rights.sees(on), rights.may(DescribeConfigs, on)), (sees, sees_settings), "{given}");
        }
    }

    #[test]
    fn anybodys_acl_closes_a_resource_that_was_open_to_all() {
        let rights = of_ada(true, &[(Allow, "bob", "*", Write, "b-")]);
        assert_eq!(["a-1", "b-1"].map(|name| rights.may(Read, On::Topic(name))), [true, false]);
    }

    #[test]
    fn a_host_is_an_address_or_a_network() {
        let from = |host| of_ada(false, &[(Allow, "ada", host, Read, "t")]).may(Read, On::Topic("t"));
        assert_eq!(["10.1.2.3", "10.1.0.0/16", "0.0.0.0/0"].map(from), [true; 3]);
        assert_eq!(["10.1.2.4", "10.0.0.0/16", "::/0"].map(from), [false; 3]);
    }

    #[test]
    fn some_topic_is_one_that_no_denial_reaches() {
        let some = |lines: &[_]| of_ada(false, lines).may_on_some_topic(Write);
        assert!(some(&[(Allow, "ada", "*", Write, "a-"), (Deny, "ada", "*", Write, "a-b-")]));
        assert!(!some(&[(Allow, "ada", "*", Write, "a-b"), (Deny, "ada", "*", All, "a-")]));
        assert!(!some(&[(Allow, "ada", "*", Write, "a-"), (Deny, "*", "*", Write, "*")]));
        assert!(!some(&[(Allow, "ada", "*", Read, "a"), (Allow, "bob", "*", Write, "a")]));
    }
}
