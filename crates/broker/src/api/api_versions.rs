use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use tidelog_wire::api::{Api, SERVED};
use tidelog_wire::frame::{BadFrame, ReplyTo};
use tidelog_wire::{ErrorCode, extension};

use super::fields::text;
use crate::connection::Close;

/// Kafka's features, each at the one level that is served.
const FEATURES: &[(&str, i16)] = &[("group.version", 1), ("transaction.version", 2)];

fn advertise(api: &Api) -> ApiVersion {
    let versions = api.advertised();
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(versions.min)
        .with_max_version(versions.max)
}

pub fn handle(request: &ApiVersionsRequest, version: i16) -> ApiVersionsResponse {
    let is_plain = |text: &str| {
        let is_word = |letter: char| letter.is_ascii_alphanumeric();
        text.starts_with(is_word)
            && text.ends_with(is_word)
            && text.chars().all(|it| is_word(it) || ".-".contains(it))
    };
    if version >= 3
        && !(is_plain(&request.client_software_name) && is_plain(&request.client_software_version))
    {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let own = ApiVersion::default().with_api_key(extension::KEY);
    let supported = FEATURES.iter().map(|&(name, level)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(text(name));
        feature.with_min_version_level(level).with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(SERVED.iter().map(advertise).chain([own]).collect())
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.collect())
}

/// A client that is newer than the broker is told, in the oldest layout, which version to ask in instead.
/// No other frame that cannot be read has an answer.
pub fn answer_unknown(fault: BadFrame, out: &mut Vec<u8>) -> Result<(), Close> {
    let BadFrame::UnknownVersion { key: ApiKey::ApiVersions, correlation_id, .. } = fault else {
        return Err(fault.into());
    };
    let reply = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(Api::find(ApiKey::ApiVersions as i16).into_iter().map(advertise).collect());
    Ok(ReplyTo { correlation_id, version: 0 }.encode(&reply, out)?)
}
