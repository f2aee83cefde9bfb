//! `tidelog acls`: who may do what. The flags are named as those of `kafka-acls.sh` are.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use tidelog_access::{
    Acl, CLUSTER_NAME, Filter, Grant, Kind, Operation, Pattern, Permission, Reach, WILDCARD,
};

use crate::connect::Options;
use crate::failure::{failure, misuse};
use crate::output::{Table, counted, joined, print, print_json};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the ACLs: all of them, or those that bear on some resources or a principal
    List {
        #[command(flatten)]
        resources: Resources,
        /// Only those of this principal
        #[arg(long, value_parser = principal)]
        principal: Option<String>,
    },
    /// Allow or deny operations
    Add(Rules),
    /// Remove the ACLs that the same flags would add
    Remove(Rules),
}

#[derive(clap::Args)]
pub struct Resources {
    /// A topic, or * for all. Each of these may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("who").required(true).multiple(true))]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Rules {
    /// Who is allowed: NAME, User:NAME, or * for everybody. May be repeated
    #[arg(long, value_name = "PRINCIPAL", group = "who", value_parser = principal)]
    allow_principal: Vec<String>,
    /// Who is denied, whatever else allows it
    #[arg(long, value_name = "PRINCIPAL", group = "who", value_parser = principal)]
    deny_principal: Vec<String>,
    /// From which IP address or network they are allowed
    #[arg(long, value_name = "HOST", default_value = WILDCARD, requires = "allow_principal")]
    allow_host: Vec<String>,
    /// From which they are denied
    #[arg(long, value_name = "HOST", default_value = WILDCARD, requires = "deny_principal")]
    deny_host: Vec<String>,
    /// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, All and so on
    #[arg(long, group = "what", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// What a producer needs: Write, Describe and Create on --topic, and Write and Describe on --transactional-id
    #[arg(long, group = "what", requires = "topic")]
    producer: bool,
    /// What a consumer needs: Read and Describe on --topic, and Read on --group
    #[arg(long, group = "what", requires_all = ["topic", "group"])]
    consumer: bool,
    #[command(flatten)]
    resources: Resources,
    /// Whether each name is a whole name, or the start of many
    #[arg(long, value_name = "TYPE", default_value = "literal", value_parser = ["literal", "prefixed"], ignore_case = true)]
    resource_pattern_type: String,
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text.split_once(':') {
        _ if text.is_empty() => Err("it is empty"),
        Some(("User", _)) => Ok(text.to_owned()),
        Some((kind, _)) if kind.eq_ignore_ascii_case("User") => Err("write User: with a capital U only"),
        Some((kind, _)) if kind.chars().all(char::is_alphabetic) => Ok(text.to_owned()),
        _ => Ok(format!("User:{text}")),
    }
}

fn operation(text: &str) -> Result<Operation, String> {
    let is_named = |known: &Operation| known.to_string().eq_ignore_ascii_case(&text.replace(['_', '-'], ""));
    Operation::ALL
        .iter()
        .copied()
        .find(is_named)
        .ok_or_else(|| format!("give {}", joined(Operation::ALL, ", ")))
}

impl Resources {
    fn each(&self) -> Vec<(Kind, &str)> {
        let named = [
            (Kind::Topic, &self.topic),
            (Kind::Group, &self.group),
            (Kind::TransactionalId, &self.transactional_id),
        ];
        let named =
            named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((Kind::Cluster, CLUSTER_NAME))).collect()
    }
}

impl Rules {
    fn operations_on(&self, kind: Kind) -> Vec<Operation> {
        use Operation::*;
        let (producing, consuming): (&[_], &[_]) = match kind {
            Kind::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            Kind::Group => (&[], &[Read]),
            Kind::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        [
            if self.producer { producing } else { &[] },
            if self.consumer { consuming } else { &[] },
            &self.operation,
        ]
        .concat()
    }

    fn acls(&self) -> Result<Vec<Acl>> {
        let is_prefix = self.resource_pattern_type.eq_ignore_ascii_case("prefixed");
        let sides = [
            (Permission::Allow, &self.allow_principal, &self.allow_host),
            (Permission::Deny, &self.deny_principal, &self.deny_host),
        ];
        let mut acls = BTreeSet::new();
        for (kind, name) in self.resources.each() {
            let reach = if is_prefix && kind != Kind::Cluster { Reach::Prefixed } else { Reach::Literal };
            let pattern = Pattern { kind, reach, name: name.to_owned() };
            for (operation, (permission, principals, hosts)) in pairs(&self.operations_on(kind), &sides) {
                for (principal, host) in pairs(principals, hosts) {
                    acls.insert(Acl {
                        pattern: pattern.clone(),
                        grant: Grant { principal, host, operation, permission },
                    });
                }
            }
        }
        if acls.is_empty() {
            return Err(misuse(
                "no resource is named",
                "give --topic, --group, --transactional-id or --cluster",
            ));
        }
        Ok(Vec::from_iter(acls))
    }

    /// A star inside a topic's name matches nothing, so a denial with one would only seem to protect.
    fn refuse_globs(&self) -> Result<()> {
        let is_literal = self.resource_pattern_type.eq_ignore_ascii_case("literal");
        match self
            .resources
            .topic
            .iter()
            .any(|name| name.contains(WILDCARD) && !(is_literal && name == WILDCARD))
        {
            true => Err(misuse(
                "a * stands for all topics only when it is the whole, literal name",
                "for the names that start alike, give that start with --resource-pattern-type prefixed",
            )),
            false => Ok(()),
        }
    }
}

fn pairs<A: Clone, B: Clone>(ones: &[A], others: &[B]) -> Vec<(A, B)> {
    ones.iter().flat_map(|one| others.iter().map(|other| (one.clone(), other.clone()))).collect()
}

pub async fn run(action: Action, options: &Options) -> Result<()> {
    let (acls, done) = match action {
        Action::List { resources, principal } => {
            let (client, all) = (options.connect().await?, Filter { principal, ..Filter::default() });
            let about = |(kind, name): (Kind, &str)| Filter {
                kind: Some(kind),
                name: Some(name.to_owned()),
                covering: true,
                ..all.clone()
            };
            let (filters, mut acls) =
                (Vec::from_iter(resources.each().into_iter().map(about)), BTreeSet::new());
            for filter in if filters.is_empty() { vec![all] } else { filters } {
                acls.extend(client.acls(&filter).await?);
            }
            (Vec::from_iter(acls), None)
        }
        Action::Add(rules) => {
            let acls = rules.refuse_globs().and_then(|()| rules.acls())?;
            options.connect().await?.add_acls(&acls).await?;
            (acls, Some("Added"))
        }
        Action::Remove(rules) => {
            let filters = Vec::from_iter(rules.acls()?.into_iter().map(Filter::from));
            let removed = options.connect().await?.remove_acls(&filters).await?;
            if removed.is_empty() {
                return Err(failure("there is no such ACL", "`tidelog acls list` shows them"));
            }
            (removed, Some("Removed"))
        }
    };
    if options.json {
        let entry = |Acl { pattern, grant }: &Acl| {
            json!({"resource_type": pattern.kind, "name": pattern.name, "pattern_type": pattern.reach,
                "principal": grant.principal, "host": grant.host, "operation": grant.operation, "permission": grant.permission})
        };
        return print_json(&json!({"acls": Value::from_iter(acls.iter().map(entry))}));
    }
    if let Some(done) = done {
        return print(format_args!("{done} {}", counted(acls.len(), "ACL")));
    }
    let table = Table::default()
        .column("RESOURCE", 0, acls.iter().map(|acl| acl.pattern.kind))
        .column("NAME", 0, acls.iter().map(|acl| &acl.pattern.name))
        .column("PATTERN", 0, acls.iter().map(|acl| acl.pattern.reach))
        .column("PERMISSION", 0, acls.iter().map(|acl| acl.grant.permission))
        .column("OPERATION", 0, acls.iter().map(|acl| acl.grant.operation))
        .column("HOST", 0, acls.iter().map(|acl| &acl.grant.host))
        .column("PRINCIPAL", 0, acls.iter().map(|acl| &acl.grant.principal));
    print(table)
}
