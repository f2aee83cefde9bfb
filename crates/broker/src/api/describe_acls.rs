use kafka_protocol::messages::DescribeAclsResponse;
use tidelog_wire::ErrorCode;

use super::fields::text;

/// This is what Kafka says when it has no authorizer, and what its tools check for.
pub fn handle() -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(ErrorCode::SecurityDisabled.code())
        .with_error_message(Some(text("This broker has no authorizer.")))
}
