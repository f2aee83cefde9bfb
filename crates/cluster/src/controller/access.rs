//! Changing users and ACLs.

use serde::{Deserialize, Serialize};
use tidelog_access::{Acl, Credential, Credentials, Filter, Hash};
use tidelog_wire::ErrorCode;

use super::{Answer, Controller, Decision, refuse};
use crate::Record;

/// Every node holds them in memory, and every snapshot repeats them.
const MAX_ACLS: usize = 100_000;
const MAX_USERS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcls(Filter),
    /// `None` removes the credential, and with the last one the user.
    SetCredential(String, Hash, Option<Credential>),
    /// Does nothing if there is any user.
    AddFirstUser(String, Credentials),
}

impl Controller {
    pub(super) fn change_access(&mut self, change: AccessChange) -> Decision<Answer> {
        let (acls, users) = (self.image.acls(), self.image.users());
        match change {
            AccessChange::AddAcl(acl) if acls.contains(&acl) => {}
            AccessChange::AddAcl(_) if acls.count() >= MAX_ACLS => {
                return refuse(ErrorCode::PolicyViolation, format!("A cluster may have {MAX_ACLS} ACLs."));
            }
            AccessChange::AddAcl(acl) => {
                acl.check()?;
                self.record(Record::AclAdded(acl));
            }
            AccessChange::RemoveAcls(filter) => {
                let removed = acls.select(&filter);
                removed.iter().for_each(|acl| self.record(Record::AclRemoved(acl.clone())));
                return Ok(Answer::Acls(removed));
            }
            AccessChange::SetCredential(name, hash, credential) => {
                let mut all = users.get(&name).cloned().unwrap_or_default();
                match credential {
                    Some(_) if all.0.is_empty() && users.len() >= MAX_USERS => {
                        return refuse(
                            ErrorCode::PolicyViolation,
                            format!("A cluster may have {MAX_USERS} users."),
                        );
                    }
                    Some(credential) => drop(all.0.insert(hash, credential)),
                    None if all.0.remove(&hash).is_some() => {}
                    None => return refuse(ErrorCode::ResourceNotFound, "The user has no such credential."),
                }
                self.record(Record::User(name, all));
            }
            AccessChange::AddFirstUser(name, all) if users.is_empty() => self.record(Record::User(name, all)),
            AccessChange::AddFirstUser(..) => {}
        }
        Ok(Answer::Done)
    }
}
