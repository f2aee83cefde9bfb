//! Pauses and resumes a group, and asks after it. All of this needs a Tidelog broker.

use std::time::Duration;

use tidelog_client::Client;
use tidelog_wire::ErrorCode;
use tidelog_wire::extension::history::GetHistory;
use tidelog_wire::extension::skips::{GetSkips, Skip};
use tidelog_wire::extension::steering::{GetStatus, Pause, Resume, Stage, Status};
use uuid::Uuid;

use crate::error::Result;
use crate::names::{ask_about, find_topic};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Returns once no member has a partition of these topics. No topics means all.
pub async fn pause(
    client: &Client,
    group: &str,
    topics: &[String],
    user: &str,
    watch: impl FnMut(&Status),
) -> Result<Status> {
    for topic in topics {
        find_topic(client, topic).await?;
    }
    let call = Pause { group: group.to_owned(), user: user.to_owned(), topics: topics.to_vec() };
    let status = ask_about(client, group, &call).await?;
    follow(client, group, None, status, watch, |status| status.stage != Stage::Draining).await
}

/// Returns once the members have those partitions again. No topics means all.
pub async fn resume(
    client: &Client,
    group: &str,
    topics: &[String],
    user: &str,
    watch: impl FnMut(&Status),
) -> Result<Status> {
    let paused = status(client, group).await?.paused;
    // A topic may have been deleted while it was paused.
    for topic in topics {
        if !paused.topics.contains(topic) {
            find_topic(client, topic).await?;
        }
    }
    let call = Resume { group: group.to_owned(), user: user.to_owned(), topics: topics.to_vec() };
    let status = ask_about(client, group, &call).await?;
    follow(client, group, None, status, watch, |status| status.stage == Stage::Settled).await
}

pub async fn status(client: &Client, group: &str) -> Result<Status> {
    ask_about(client, group, &GetStatus { group: group.to_owned(), token: None }).await
}

/// Shows `watch` this status and each later one, up to the first that `is_done`.
pub async fn follow(
    client: &Client,
    group: &str,
    token: Option<Uuid>,
    mut status: Status,
    mut watch: impl FnMut(&Status),
    is_done: impl Fn(&Status) -> bool,
) -> Result<Status> {
    let mut pause = FIRST_PAUSE;
    loop {
        watch(&status);
        if is_done(&status) {
            return Ok(status);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        status = ask_about(client, group, &GetStatus { group: group.to_owned(), token }).await?;
    }
}

/// The ledger of one group, which must exist or have a history, or of all.
pub async fn skips(client: &Client, group: Option<&str>) -> Result<Vec<Skip>> {
    let mut skips = match client.ask(&GetSkips { group: group.map(str::to_owned) }).await {
        Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => Vec::new(),
        outcome => outcome?,
    };
    if let (Some(group), []) = (group, &skips[..]) {
        ask_about(client, group, &GetHistory { group: group.to_owned() }).await?;
    }
    skips.sort_by_cached_key(|skip| (skip.group.clone(), skip.topic.clone(), skip.partition, skip.first));
    Ok(skips)
}
