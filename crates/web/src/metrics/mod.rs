//! `/metrics`, in Prometheus's text format.

mod cluster;
mod groups;
mod text;

use axum::http::Uri;
use serde::Deserialize;
use tidelog_lag::Selection;

use crate::reply::{Reply, is_denial, query};
use crate::{Scope, State};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Which series are served beside Tidelog's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Families {
    pub kafka_exporter: bool,
    pub kafka_lag_exporter: bool,
    /// Without this, no series has a partition among its labels.
    pub partitions: bool,
}

impl Families {
    pub const NAMES: [&str; 4] = ["tidelog", "kafka_exporter", "kafka_lag_exporter", "partitions"];

    /// From those of [`Self::NAMES`] that are wanted.
    pub fn named(names: &[&str]) -> Self {
        let [_, kafka_exporter, kafka_lag_exporter, partitions] =
            Self::NAMES.map(|name| names.contains(&name));
        Self { kafka_exporter, kafka_lag_exporter, partitions }
    }
}

#[derive(Deserialize)]
struct MetricsQuery {
    #[serde(default)]
    scope: Scope,
}

pub(crate) async fn serve(site: State, uri: Uri) -> Reply {
    let MetricsQuery { scope } = query(&uri)?;
    let (settings, source) = (site.settings.clone(), &site.source);
    let node = source.node_id().filter(|_| scope == Scope::Node);
    let report =
        site.report(Selection { brief: !settings.families.partitions, ..Selection::default() }, scope);
    let alerts = async {
        source
            .alerts(scope)
            .await
            .or_else(|it| if is_denial(it.code) { Ok(Default::default()) } else { Err(it) })
    };
    let data = async { tokio::try_join!(report, source.cluster(scope), alerts) };
    site.stream(CONTENT_TYPE, data, move |(report, cluster, alerts), out| {
        let mut text = text::Text::new(out);
        groups::write(&mut text, &settings, report, alerts);
        cluster::write(&mut text, &settings, cluster, node);
        text.finish()
    })
    .await
}
