//! `tidelog alerts`: the rules that the cluster stores and evaluates.

use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use tidelog_client::{Client, Error};
use tidelog_lag::Status;
use tidelog_lag::alerts::{AlertAction, Alerts, Condition, ListAlerts, Receiver, Rule};
use tidelog_lag::human::duration;
use tidelog_wire::ErrorCode;

use crate::connect::Options;
use crate::failure::{failure, misuse};
use crate::names::suggest;
use crate::output::{Table, cell, inert, notice, print, print_json, quoted};
use crate::time;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the rules, and what is firing
    List,
    /// Add a rule: one condition, and one receiver
    Add(Box<RuleArgs>),
    /// Remove a rule. Its alerts resolve
    Remove { name: String },
    /// Have the cluster send a rule's receiver a test alert, and then resolve it
    Test { name: String },
}

#[derive(clap::Args)]
pub struct RuleArgs {
    name: String,
    /// The groups that it is about, with * for any text and ? for one character [default: all]
    #[arg(long, value_name = "GLOB")]
    group: Option<String>,
    #[command(flatten)]
    condition: ConditionArgs,
    /// How long the condition must hold first
    #[arg(long = "for", value_name = "DURATION", default_value = "0s", value_parser = time::length)]
    lasting: Duration,
    #[command(flatten)]
    receiver: ReceiverArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct ConditionArgs {
    /// Fire when the group's lag is above this
    #[arg(long, value_name = "N")]
    lag: Option<u64>,
    /// Fire when its oldest unread record has waited longer than this
    #[arg(long, value_name = "DURATION", value_parser = time::length)]
    age: Option<Duration>,
    /// Fire when it has this status
    #[arg(long, value_parser = PossibleValuesParser::new(Status::ALL.map(Status::name)).map(status_named))]
    status: Option<Status>,
    /// Fire when retention may delete this soon what the group is not on course to read
    #[arg(long, value_name = "DURATION", value_parser = time::length)]
    loss_within: Option<Duration>,
    /// Fire when it has skipped records
    #[arg(long)]
    skips: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct ReceiverArgs {
    /// Post each notice here as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// Post it to this incoming webhook of Slack
    #[arg(long, value_name = "URL")]
    slack: Option<String>,
    /// Send it to the Alertmanager at this URL
    #[arg(long, value_name = "URL")]
    alertmanager: Option<String>,
}

fn status_named(name: String) -> Status {
    Status::ALL.into_iter().find(|status| status.name() == name).expect("the parser allows no other")
}

impl RuleArgs {
    pub fn into_rule(self) -> Result<Rule, String> {
        let ConditionArgs { lag, age, status, loss_within, .. } = self.condition;
        let condition = (lag.map(Condition::Lag))
            .or(age.map(|age| Condition::AgeSeconds(age.as_secs())))
            .or(status.map(Condition::Status))
            .or(loss_within.map(|within| Condition::LossWithinSeconds(within.as_secs())))
            .unwrap_or(Condition::Skips);
        let ReceiverArgs { webhook, slack, alertmanager } = self.receiver;
        let receiver = webhook
            .map(Receiver::Webhook)
            .or(slack.map(Receiver::Slack))
            .or(alertmanager.map(Receiver::Alertmanager));
        let rule = Rule {
            name: self.name,
            group: self.group,
            condition,
            for_seconds: self.lasting.as_secs(),
            receiver,
        };
        rule.check().map(|()| rule)
    }
}

pub async fn run(action: Action, options: &Options) -> Result<()> {
    let (name, action, done) = match action {
        Action::List => {
            let alerts = options.connect().await?.ask(&ListAlerts {}).await.map_err(explain)?;
            return if options.json { print_json(&alerts) } else { show(&alerts) };
        }
        Action::Add(args) => {
            let rule = args.into_rule().map_err(|fault| misuse(fault, "see `tidelog alerts add --help`"))?;
            (rule.name.clone(), AlertAction::Add(rule), "added")
        }
        Action::Remove { name } => (name.clone(), AlertAction::Remove(name), "removed"),
        Action::Test { name } => (name.clone(), AlertAction::Test(name), "tested"),
    };
    let client = options.connect().await?;
    match client.ask(&action).await {
        Err(error) if error.code() == Some(ErrorCode::ResourceNotFound) => {
            Err(unknown(&client, error, &name).await)
        }
        Err(error) => Err(explain(error)),
        Ok(()) if options.json => print_json(&json!({"alert": name, done: true})),
        Ok(()) if done == "tested" => {
            print(format_args!("The receiver of {} accepted a test alert.", quoted(&name)))
        }
        Ok(()) => print(format_args!("The alert {} has been {done}.", quoted(&name))),
    }
}

async fn unknown(client: &Client, error: Error, name: &str) -> anyhow::Error {
    let rules = client.ask(&ListAlerts {}).await.unwrap_or_default().rules;
    suggest(error, name, rules.iter().map(|rule| rule.name.as_str()))
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::NotTidelog { .. } => {
            failure(error, "for alerts about another cluster, run `tidelog monitor --rules FILE`")
        }
        Error::Refused { code: ErrorCode::InvalidRequest, message: Some(message) } => {
            anyhow::anyhow!(message)
        }
        other => other.into(),
    }
}

fn show(Alerts { rules, firing, problems }: &Alerts) -> Result<()> {
    let receiver = |rule: &Rule| rule.receiver.as_ref().map_or("the log".to_owned(), Receiver::to_string);
    print(
        Table::default()
            .column("NAME", 0, rules.iter().map(|rule| &rule.name))
            .column("GROUPS", 0, rules.iter().map(|rule| rule.group.as_deref().unwrap_or("*")))
            .column("CONDITION", 0, rules.iter().map(|rule| rule.condition))
            .column(
                "FOR",
                0,
                rules.iter().map(|it| cell((it.for_seconds > 0).then(|| duration(it.for_seconds as f64)))),
            )
            .column(
                "FIRING",
                0,
                rules.iter().map(|rule| firing.iter().filter(|it| it.alert == rule.name).count()),
            )
            .column("RECEIVER", 0, rules.iter().map(receiver)),
    )?;
    if !firing.is_empty() {
        let table = Table::default()
            .column("FIRING", 0, firing.iter().map(|notice| &notice.alert))
            .column("GROUP", 0, firing.iter().map(|notice| &notice.group))
            .column("SINCE", 0, firing.iter().map(|notice| notice.since))
            .column("REASON", 0, firing.iter().map(|notice| &notice.reason));
        print(format_args!("\n{table}"))?;
    }
    problems.iter().for_each(|problem| notice(format_args!("warning: {}", inert(problem))));
    Ok(())
}
