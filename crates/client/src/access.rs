//! Users and ACLs.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeUserScramCredentialsRequest,
};
use tidelog_access::{Acl, Filter, Hash, Salted};
use tidelog_wire::Refusal;

use crate::error::{check_explained, only};
use crate::partition::text;
use crate::{Client, Error, Result};

fn unreadable(refusal: Refusal) -> Error {
    Error::Omitted(format!("an ACL that this client can read ({refusal})"))
}

impl Client {
    /// By name, with the iterations of each credential.
    pub async fn users(&self) -> Result<BTreeMap<String, BTreeMap<Hash, i32>>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        self.retry(async || {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())?;
            let users = reply.results.iter().map(|user| {
                let known = user.credential_infos.iter();
                let known = known.filter_map(|it| Some((Hash::from_code(it.mechanism)?, it.iterations)));
                (user.user.to_string(), known.collect())
            });
            Ok(users.collect())
        })
        .await
    }

    pub async fn set_credential(&self, user: &str, salted: Salted) -> Result<()> {
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(salted.hash as i8)
            .with_iterations(salted.iterations as i32)
            .with_salt(salted.salt.into())
            .with_salted_password(salted.password.into());
        self.alter_user(AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])).await
    }

    pub async fn remove_credential(&self, user: &str, hash: Hash) -> Result<()> {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash as i8);
        self.alter_user(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion])).await
    }

    async fn alter_user(&self, request: AlterUserScramCredentialsRequest) -> Result<()> {
        self.retry(async || {
            let result = only(self.call_any(&request).await?.results, "the user")?;
            check_explained(result.error_code, result.error_message.as_ref())
        })
        .await
    }

    pub async fn acls(&self, filter: &Filter) -> Result<Vec<Acl>> {
        let [kind, reach, operation, permission] = filter.codes();
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(kind)
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(reach)
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(operation)
            .with_permission_type(permission);
        self.retry(async || {
            let reply = self.call_any(&request).await?;
            check_explained(reply.error_code, reply.error_message.as_ref())?;
            let all = reply.resources.iter().flat_map(|on| on.acls.iter().map(move |acl| (on, acl)));
            let all = all.map(|(on, acl)| {
                let codes = [on.resource_type, on.pattern_type, acl.operation, acl.permission_type];
                Acl::from_codes(codes, &on.resource_name, &acl.principal, &acl.host).map_err(unreadable)
            });
            all.collect()
        })
        .await
    }

    pub async fn add_acls(&self, acls: &[Acl]) -> Result<()> {
        let creations = acls.iter().map(|Acl { pattern, grant }| {
            AclCreation::default()
                .with_resource_type(pattern.kind as i8)
                .with_resource_name(text(&pattern.name))
                .with_resource_pattern_type(pattern.reach as i8)
                .with_principal(text(&grant.principal))
                .with_host(text(&grant.host))
                .with_operation(grant.operation as i8)
                .with_permission_type(grant.permission as i8)
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        self.retry(async || {
            let results = self.call_any(&request).await?.results;
            if results.len() != acls.len() {
                return Err(Error::Omitted("some of the ACLs".to_owned()));
            }
            results.iter().try_for_each(|it| check_explained(it.error_code, it.error_message.as_ref()))
        })
        .await
    }

    /// Gives those that were removed.
    pub async fn remove_acls(&self, filters: &[Filter]) -> Result<Vec<Acl>> {
        let filters = filters.iter().map(|filter| {
            let [kind, reach, operation, permission] = filter.codes();
            DeleteAclsFilter::default()
                .with_resource_type_filter(kind)
                .with_resource_name_filter(filter.name.as_deref().map(text))
                .with_pattern_type_filter(reach)
                .with_principal_filter(filter.principal.as_deref().map(text))
                .with_host_filter(filter.host.as_deref().map(text))
                .with_operation(operation)
                .with_permission_type(permission)
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        self.retry(async || {
            let mut removed = Vec::new();
            for result in self.call_any(&request).await?.filter_results {
                check_explained(result.error_code, result.error_message.as_ref())?;
                for it in result.matching_acls {
                    check_explained(it.error_code, it.error_message.as_ref())?;
                    let codes = [it.resource_type, it.pattern_type, it.operation, it.permission_type];
                    let acl = Acl::from_codes(codes, &it.resource_name, &it.principal, &it.host);
                    removed.push(acl.map_err(unreadable)?);
                }
            }
            Ok(removed)
        })
        .await
    }
}
