//! Three nodes of Tidelog, with Prometheus, Alertmanager and real clients around them.

use std::io::{Seek, Write};

use anyhow::{Context, Result, ensure};
use xtask::broker::{Broker, Kind};
use xtask::cluster::Cluster;
use xtask::kafka::Kafka;
use xtask::workspace::Profile;
use xtask::{process, workspace};

use super::prometheus::{self, Alertmanager, Prometheus};
use super::{Commands, cast, items, passed, service};

pub fn run() -> Result<()> {
    prometheus::check_rules()?;
    passed("promtool checks and tests the rules");

    let builder = Broker::builder(Kind::Tidelog).set("lag.window.ms", cast::WINDOW.as_millis());
    let cluster = Cluster::start(builder.set("log.retention.check.interval.ms", 1000), 3)?;
    let commands = Commands { profile: Profile::Dev, bootstrap: cluster.bootstrap() };
    let sites: Vec<_> =
        cluster.nodes.iter().filter_map(Broker::http_address).map(|it| it.to_string()).collect();
    let (prometheus, alertmanager) = (Prometheus::start(&sites)?, Alertmanager::start()?);
    commands
        .run(&format!("alerts add abandoned --status stopped --alertmanager {}", alertmanager.0.url()))?;

    let mut cast = cast::start(&commands.bootstrap)?;
    cast::check(&mut cast, || commands.lag())?;
    passed("librdkafka's consumers get their statuses, and no faultless one is blamed");

    // The name would end its label and its line if it were not escaped.
    let create =
        ["groups", "--reset-offsets", "--topic", "quiet", "--to-latest", "--execute", "--group", "a\"}\n\\b"];
    process::output(&mut commands.command(create)?)?;
    for route in
        sites.iter().flat_map(|site| ["", "?scope=cluster"].map(|scope| format!("{site}/metrics{scope}")))
    {
        prometheus::check_metrics(&service::get(&format!("http://{route}"))?)?;
    }
    passed("promtool accepts each node's metrics");
    prometheus
        .await_data("sum(up) == 3 and sum(kafka_brokers) == 3 and count(tidelog_group_members) == 13")?;
    prometheus.await_data(r#"tidelog_group_lag{group="a\"}\n\\b"}"#)?;
    let queries = prometheus.check_dashboard_and_rules()?;
    passed(&format!(
        "Prometheus scrapes three nodes, and has data for all {queries} queries of the dashboard"
    ));

    alertmanager.await_alert("abandoned", "stopped", true)?;
    drop(cast);
    commands.run("groups --reset-offsets --group stopped --topic orders --to-latest --execute")?;
    alertmanager.await_alert("abandoned", "stopped", false)?;
    ensure!(alertmanager.was_told_of_a_resolution()?, "the alert lapsed, and was not resolved");
    passed("Alertmanager receives a firing and a resolved alert");

    let lag = agree_with_java(&commands)?;
    passed(&format!("the Java consumer's records-lag-max agrees: {lag}"));
    Ok(())
}

fn agree_with_java(commands: &Commands) -> Result<f64> {
    let (written, read) = (fastrand::usize(1000..2000), fastrand::usize(1..1000));
    let mut lines = tempfile::tempfile()?;
    lines.write_all("record\n".repeat(written).as_bytes()).and_then(|()| lines.rewind())?;
    ensure!(
        commands.command(["produce", "measured"])?.stdin(lines).output()?.status.success(),
        "cannot produce"
    );

    let source = workspace::root().join("xtask/loads/RecordsLag.java");
    let mut java = Kafka::install()?.tool(&source.to_string_lossy());
    let theirs: f64 =
        process::output(java.args([&commands.bootstrap, "measured", "java", &read.to_string()]))?
            .trim()
            .parse()?;
    let report = commands.lag()?;
    let group =
        items(&report["groups"]).find(|group| group["group"] == "java").context("the group is missing")?;
    ensure!(
        theirs > 0.0 && group["max_lag"].as_f64() == Some(theirs),
        "Java says {theirs}, and Tidelog {group}"
    );
    Ok(theirs)
}
