//! The ledger of skips, as the API gives it.

use axum::http::Uri;
use schemars::JsonSchema;
use serde::Serialize;
use tidelog_lag::Time;
use tidelog_wire::extension::skips::{GetSkips, Skip};

use crate::State;
use crate::reply::{Reply, query};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Skips {
    skips: Vec<SkippedRange>,
}

#[derive(Serialize, JsonSchema)]
struct SkippedRange {
    group: String,
    /// Counts within the group.
    id: u64,
    topic: String,
    partition: i32,
    first: i64,
    last: i64,
    /// `no_commit`, `retention`, `added_partition`, `expired_commit`, `reset` or `damage`.
    cause: &'static str,
    /// False if the group may have read them after all.
    certain: bool,
    /// Whether any of them still exists and is still unread.
    recoverable: bool,
    /// The first that does.
    recover_from: Option<i64>,
    /// The group has since read them all.
    recovered: bool,
    at: Time,
    /// The cap of the retention hold that gave way.
    hold_bytes: Option<u64>,
}

pub(crate) async fn serve(site: State, uri: Uri) -> Reply {
    let GetSkips { group } = query(&uri)?;
    let range = |skip: Skip| SkippedRange {
        group: skip.group,
        id: skip.id,
        topic: skip.topic,
        partition: skip.partition,
        first: skip.first.0,
        last: skip.last.0,
        cause: skip.cause.name(),
        certain: skip.certain,
        recoverable: skip.recover_from.is_some(),
        recover_from: skip.recover_from.map(|offset| offset.0),
        recovered: skip.recovered,
        at: Time(skip.at_ms),
        hold_bytes: skip.hold_bytes,
    };
    let skips =
        async { Ok(Skips { skips: site.source.skips(group).await?.into_iter().map(range).collect() }) };
    site.stream_json(skips).await
}
