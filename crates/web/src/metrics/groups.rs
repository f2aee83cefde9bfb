//! The series about consumer groups: kafka_exporter's, kafka-lag-exporter's and Tidelog's own.

use std::collections::HashSet;

use tidelog_lag::alerts::Alerts;
use tidelog_lag::{GroupReport, Measures, Member, PartitionReport, Report, Status, Trend};

use super::text::{Labels, Number, Text};
use crate::Settings;

/// The groups, with the labels by which one set of families names them.
struct Named<'a, 'b> {
    text: &'a mut Text<'b>,
    groups: Vec<(&'a GroupReport, Labels)>,
    partitions: bool,
    /// Whether a partition's series also name its member.
    members: bool,
}

type Measure = fn(&Measures) -> Option<f64>;

/// Each has a series for the group, and one for each of its topics.
#[rustfmt::skip]
const OWN: [(&str, &str, &str, Measure); 9] = [
    ("tidelog_group_lag", "tidelog_group_topic_lag",
        "The end minus the commit, in offsets.", |it| it.lag.map(|lag| lag as f64)),
    ("tidelog_group_backlog_records", "tidelog_group_topic_backlog_records",
        "The records that the group can still be given.", |it| it.backlog.map(|records| records as f64)),
    ("tidelog_group_backlog_bytes", "tidelog_group_topic_backlog_bytes",
        "The stored size of the backlog.", |it| it.backlog_bytes.map(|bytes| bytes as f64)),
    ("tidelog_group_lost_offsets", "tidelog_group_topic_lost_offsets",
        "The offsets after the commit that have been deleted.", |it| it.lost.map(|lost| lost as f64)),
    ("tidelog_group_age_seconds", "tidelog_group_topic_age_seconds",
        "How long the oldest unread record has waited.", |it| it.age_seconds),
    ("tidelog_group_arrival_rate", "tidelog_group_topic_arrival_rate",
        "The offsets that arrive in a second.", |it| it.arrival_rate.map(f64::from)),
    ("tidelog_group_read_rate", "tidelog_group_topic_read_rate",
        "The offsets that are committed in a second.", |it| it.read_rate.map(f64::from)),
    ("tidelog_group_catch_up_seconds", "tidelog_group_topic_catch_up_seconds",
        "Until the backlog is gone, if it is shrinking.", |it| it.catch_up_seconds.map(f64::from)),
    ("tidelog_group_loss_in_seconds", "tidelog_group_topic_loss_in_seconds",
        "Until retention may delete an unread record.", |it| it.loss_in_seconds),
];

impl Named<'_, '_> {
    fn per_group<N: Number>(
        &mut self,
        name: &'static str,
        help: &str,
        value: impl Fn(&GroupReport) -> Option<N>,
    ) {
        self.text.family(name, help);
        self.groups.iter().for_each(|(group, labels)| self.text.sample(labels, value(group)));
    }

    fn per_topic<N: Number>(
        &mut self,
        name: &'static str,
        help: &str,
        value: impl Fn(&Measures, Option<i64>) -> Option<N>,
    ) {
        self.text.family(name, help);
        for (group, labels) in &self.groups {
            for topic in &group.topics {
                self.text.sample(
                    &labels.and("topic", &topic.topic),
                    value(&topic.measures(), topic.committed_sum),
                );
            }
        }
    }

    fn per_partition<N: Number>(
        &mut self,
        name: &'static str,
        help: &str,
        value: impl Fn(&PartitionReport) -> Option<N>,
    ) {
        if !self.partitions {
            return;
        }
        self.text.family(name, help);
        for (group, labels) in &self.groups {
            for (topic, partitions) in group.by_topic() {
                let labels = labels.and("topic", &topic.topic);
                for run in partitions.chunk_by(|one, next| !self.members || one.member == next.member) {
                    let member = if self.members {
                        member_labels(group.member_of(&run[0]))
                    } else {
                        Labels::default()
                    };
                    run.iter()
                        .for_each(|it| self.text.partition(&labels, (it.partition, &member), value(it)));
                }
            }
        }
    }
}

fn member_labels(member: Option<&Member>) -> Labels {
    let [host, id, client] = member.map_or(["unknown"; 3], |it| [&it.host, &it.id, &it.client_id]);
    Labels::of("member_host", host).and("consumer_id", id).and("client_id", client)
}

pub fn write(text: &mut Text<'_>, settings: &Settings, report: &Report, alerts: &Alerts) {
    let (families, partitions) = (settings.families, settings.families.partitions);
    let named =
        |base: Labels, label| report.groups.iter().map(|it| (&**it, base.and(label, &it.group))).collect();
    if families.kafka_exporter {
        kafka_exporter(Named {
            text,
            groups: named(Labels::default(), "consumergroup"),
            partitions,
            members: false,
        });
    }
    if families.kafka_lag_exporter {
        let groups = named(Labels::of("cluster_name", &settings.cluster_name), "group");
        kafka_lag_exporter(Named { text, groups, partitions, members: true });
    }
    own(Named { text, groups: named(Labels::default(), "group"), partitions, members: false });

    text.family("tidelog_alert_firing", "1 for each alert rule that is firing for a group.");
    let groups: HashSet<_> = report.groups.iter().map(|group| &group.group).collect();
    let firing: HashSet<_> = alerts.firing.iter().map(|notice| (&notice.alert, &notice.group)).collect();
    for (alert, group) in firing.into_iter().filter(|(_, group)| groups.contains(group)) {
        text.sample(&Labels::of("alert", alert).and("group", group), Some(1));
    }
    text.family("tidelog_alert_delivery_problems", "The receivers whose last notice failed.");
    text.sample(&Labels::default(), Some(alerts.problems.len()));
    text.family(
        "tidelog_lag_complete",
        "0 while groups in this scrape's scope, or some of their partitions, cannot be seen.",
    );
    text.sample(
        &Labels::default(),
        Some(u64::from(report.gaps.is_empty() && report.groups.iter().all(|group| group.complete))),
    );
}

fn kafka_exporter(mut named: Named<'_, '_>) {
    named.per_partition("kafka_consumergroup_lag", "The end minus the commit.", |it| it.lag);
    named.per_partition("kafka_consumergroup_current_offset", "The commit.", |it| it.committed);
    named.per_topic("kafka_consumergroup_lag_sum", "The lag over a topic.", |it, _| it.lag);
    named.per_topic("kafka_consumergroup_current_offset_sum", "The sum of a topic's commits.", |_, sum| sum);
    named.per_group("kafka_consumergroup_members", "The members of the group.", |it| Some(it.members));
}

fn kafka_lag_exporter(mut named: Named<'_, '_>) {
    const AGE: &str = "How long the oldest unread record has waited.";
    named.per_partition("kafka_consumergroup_group_offset", "The commit.", |it| it.committed);
    named.per_partition("kafka_consumergroup_group_lag", "The end minus the commit.", |it| it.lag);
    named.per_partition("kafka_consumergroup_group_lag_seconds", AGE, |it| it.age_seconds);
    named.per_group("kafka_consumergroup_group_max_lag", "The largest lag of a partition.", |it| it.max_lag);
    named.per_group("kafka_consumergroup_group_max_lag_seconds", AGE, |it| it.age_seconds);
    named.per_group("kafka_consumergroup_group_sum_lag", "The lag over all partitions.", |it| it.lag);
    named.per_topic("kafka_consumergroup_group_topic_sum_lag", "The lag over a topic.", |it, _| it.lag);
}

fn own(mut named: Named<'_, '_>) {
    for (of_group, of_topic, help, value) in OWN {
        named.per_group(of_group, help, |group| value(&group.measures()));
        named.per_topic(of_topic, help, |measures, _| value(measures));
    }
    named.per_partition("tidelog_group_partition_backlog_records", OWN[1].2, |it| it.backlog);
    let at_risk = "Until retention may delete a record that the group is not on course to read.";
    named.per_group("tidelog_group_at_risk_in_seconds", at_risk, |it| it.at_risk_in_seconds);
    named.per_group("tidelog_group_members", "The members of the group.", |it| Some(it.members));
    named.per_group(
        "tidelog_group_last_skip_timestamp_seconds",
        "When the group last skipped records.",
        |it| it.last_skip.as_ref().map(|skip| skip.at.0 / 1000),
    );
    named.per_group("tidelog_group_trend", "1 while lag is increasing, -1 while it is decreasing.", |it| {
        it.trend.map(|trend| i32::from(trend == Trend::Increasing) - i32::from(trend == Trend::Decreasing))
    });
    named.text.family("tidelog_group_status", "1 for the status that the group has, and 0 for the others.");
    for (group, labels) in &named.groups {
        for status in Status::ALL {
            named
                .text
                .sample(&labels.and("status", status.name()), group.status.map(|it| u64::from(it == status)));
        }
    }
}
