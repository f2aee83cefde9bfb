//! DescribeAcls, CreateAcls and DeleteAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use tidelog_access::{Acl, Filter};
use tidelog_cluster::{AccessChange, Answer, Command};
use tidelog_wire::{ErrorCode, Refusal};

use super::fields::{code_and_message, text};
use crate::node::Node;

/// Bounds the work that one request can give the controller.
const MAX_CHANGES: usize = 10_000;

/// Kafka's tools check for this code.
fn check_enabled(node: &Node) -> Result<(), Refusal> {
    let refusal = || Refusal::new(ErrorCode::SecurityDisabled, "This broker has no authorizer.");
    node.config.security.authorizer.as_ref().map(drop).ok_or_else(refusal)
}

pub(super) fn check_count(count: usize) -> Result<(), Refusal> {
    let refusal =
        || Refusal::new(ErrorCode::PolicyViolation, format!("One request may make {MAX_CHANGES} changes."));
    if count > MAX_CHANGES { Err(refusal()) } else { Ok(()) }
}

pub fn describe(node: &Node, request: &DescribeAclsRequest) -> DescribeAclsResponse {
    let codes = [
        request.resource_type_filter,
        request.pattern_type_filter,
        request.operation,
        request.permission_type,
    ];
    let texts = [&request.resource_name_filter, &request.principal_filter, &request.host_filter];
    let filter = check_enabled(node).and_then(|()| Filter::from_codes(codes, texts.map(Option::as_deref)));
    let (code, message) = code_and_message(&filter);
    let acls = filter.map(|filter| node.catalog.acls().select(&filter)).unwrap_or_default();
    let resources = acls.chunk_by(|one, next| one.pattern == next.pattern).map(|acls| {
        let grants = acls.iter().map(|Acl { grant, .. }| {
            AclDescription::default()
                .with_principal(text(&grant.principal))
                .with_host(text(&grant.host))
                .with_operation(grant.operation as i8)
                .with_permission_type(grant.permission as i8)
        });
        let pattern = &acls[0].pattern;
        DescribeAclsResource::default()
            .with_resource_type(pattern.kind as i8)
            .with_resource_name(text(&pattern.name))
            .with_pattern_type(pattern.reach as i8)
            .with_acls(grants.collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub async fn create(node: &Node, request: CreateAclsRequest) -> CreateAclsResponse {
    let command = |it: &AclCreation| {
        check_enabled(node).and(check_count(request.creations.len()))?;
        let codes = [it.resource_type, it.resource_pattern_type, it.operation, it.permission_type];
        let acl = Acl::from_codes(codes, &it.resource_name, &it.principal, &it.host)?;
        Ok(Command::Access(AccessChange::AddAcl(acl)))
    };
    let verdicts = node.control.run_accepted(request.creations.iter().map(command).collect()).await;
    let results = verdicts.iter().map(code_and_message).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete(node: &Node, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let command = |it: &DeleteAclsFilter| {
        check_enabled(node).and(check_count(request.filters.len()))?;
        let codes = [it.resource_type_filter, it.pattern_type_filter, it.operation, it.permission_type];
        let texts = [&it.resource_name_filter, &it.principal_filter, &it.host_filter].map(Option::as_deref);
        Ok(Command::Access(AccessChange::RemoveAcls(Filter::from_codes(codes, texts)?)))
    };
    let removed = |Acl { pattern, grant }| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(pattern.kind as i8)
            .with_resource_name(text(pattern.name))
            .with_pattern_type(pattern.reach as i8)
            .with_principal(text(grant.principal))
            .with_host(text(grant.host))
            .with_operation(grant.operation as i8)
            .with_permission_type(grant.permission as i8)
    };
    let verdicts = node.control.run_accepted(request.filters.iter().map(command).collect()).await;
    let results = verdicts.into_iter().map(|verdict| {
        let (code, message) = code_and_message(&verdict);
        let acls = if let Ok(Answer::Acls(acls)) = verdict { acls } else { Vec::new() };
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        result.with_matching_acls(acls.into_iter().map(removed).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}
