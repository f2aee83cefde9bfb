//! Evaluates the rules on each sample, and stores what follows.

use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_lag::Time;
use tidelog_lag::alerts::{
    AlertAction, Alerts, Book, Change, Evaluator, Incident, Notes, Rule, built_in_rules,
};
use tidelog_wire::{ErrorCode, Refusal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::courier::Courier;
use crate::post::Poster;
use crate::{Settings, Snapshot, Subject, covers, now_ms};

const MAX_RULES: usize = 200;

#[derive(Debug)]
pub struct Alerting {
    settings: Settings,
    evaluators: Mutex<Evaluators>,
    /// The incidents of the built-in rules. Nobody is sent those, so they need not outlive the process.
    warnings: Mutex<Arc<Notes>>,
    /// The latest evaluation's changes and shares. Storing may be slow, and must not hold up the samples.
    proposals: watch::Sender<(Vec<Change>, Vec<bool>)>,
    problems: Mutex<Vec<String>>,
}

#[derive(Debug)]
struct Evaluators {
    stored: Evaluator,
    built_in: Evaluator,
}

fn refusal(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

impl Alerting {
    pub fn new(settings: &Settings) -> Self {
        let [stored, built_in] = [settings.window; 2].map(Evaluator::new);
        Self {
            settings: settings.clone(),
            evaluators: Evaluators { stored, built_in }.into(),
            warnings: Mutex::default(),
            proposals: watch::Sender::default(),
            problems: Mutex::default(),
        }
    }

    pub fn evaluate<S: Subject>(&self, subject: &S, Snapshot { report, shares, .. }: &Snapshot) {
        let (now_ms, is_ours) = (now_ms(), |group: &str| covers::<S>(shares, group));
        let (mut evaluators, book) = (self.evaluators.lock(), Book::read(subject.notes()));
        let changes = evaluators.stored.evaluate(now_ms, (&book.rules, &book), &report.groups, is_ours);
        self.proposals.send_replace((changes, shares.clone()));

        let mut warnings = self.warnings.lock();
        let before = Book::read(warnings.clone());
        let rules = built_in_rules();
        let mut changes = evaluators.built_in.evaluate(now_ms, (&rules, &before), &report.groups, is_ours);
        // Whoever has such a group now warns of it.
        let strays = before.incidents.iter().filter(|it| report.gaps.is_empty() && !is_ours(&it.group));
        changes.extend(strays.map(|incident| before.set_incident(&incident.id, None)));
        if !changes.is_empty() {
            changes.into_iter().for_each(|change| change.apply(Arc::make_mut(&mut warnings)));
            log_changes(&before, &Book::read(warnings.clone()), is_ours);
        }
    }

    pub async fn keep_delivering<S: Subject>(&self, subject: &S) {
        let (mut proposals, mut courier) = (self.proposals.subscribe(), Courier::new(&self.settings));
        let mut book = Book::read(subject.notes());
        loop {
            let changes = tokio::select! {
                _ = proposals.changed() => proposals.borrow_and_update().0.clone(),
                delivered = courier.next_delivered() => {
                    let book = Book::read(subject.notes());
                    delivered.iter().filter_map(|(id, resolved)| book.after_delivery(id, *resolved)).collect()
                }
            };
            let stored = if changes.is_empty() { Ok(()) } else { subject.store(changes).await };
            let before = std::mem::replace(&mut book, Book::read(subject.notes()));
            let shares = proposals.borrow().1.clone();
            let is_ours = |group: &str| covers::<S>(&shares, group);
            log_changes(&before, &book, is_ours);
            courier
                .dispatch(book.incidents.iter().filter(|incident| is_ours(&incident.group)), stored.is_ok());
            let unstored =
                stored.err().map(|refusal| format!("alerts cannot be stored: {}", refusal.message));
            *self.problems.lock() = courier.problems().chain(unstored).collect();
        }
    }

    pub fn stored(&self, subject: &impl Subject) -> Alerts {
        let book = Book::read(subject.notes());
        let rules = book.rules.iter().map(Rule::redacted).chain(built_in_rules()).collect();
        Alerts { rules, ..self.firing(&book) }
    }

    pub fn own(&self) -> Alerts {
        let book = Book::read(self.warnings.lock().clone());
        Alerts { problems: self.problems.lock().clone(), ..self.firing(&book) }
    }

    fn firing(&self, book: &Book) -> Alerts {
        let open = book.incidents.iter().filter(|incident| incident.end.is_none());
        Alerts { firing: open.map(|it| it.firing(&self.settings.console)).collect(), ..Alerts::default() }
    }

    pub async fn act(&self, subject: &impl Subject, action: AlertAction) -> Result<(), Refusal> {
        let book = Book::read(subject.notes());
        let known = |name: &str| {
            let unknown =
                || Refusal::new(ErrorCode::ResourceNotFound, format!("there is no alert named {name:?}"));
            if built_in_rules().iter().any(|rule| rule.name == name) {
                return Err(refusal(format!(
                    "{name} is a built-in warning, which has no receiver and stays"
                )));
            }
            book.rule(name).ok_or_else(unknown)
        };
        let (name, wanted) = match &action {
            AlertAction::Add(rule) => {
                rule.check().map_err(refusal)?;
                match book.rule(&rule.name) {
                    Some(same) if same == rule => return Ok(()),
                    Some(_) => {
                        return Err(refusal(format!(
                            "another alert is named {}; remove it first",
                            rule.name
                        )));
                    }
                    None if book.rules.len() >= MAX_RULES => {
                        return Err(refusal(format!(
                            "there are {MAX_RULES} alerts, which is the most; remove one first"
                        )));
                    }
                    None => (&rule.name, Some(rule)),
                }
            }
            AlertAction::Remove(name) => (&known(name)?.name, None),
            AlertAction::Test(name) => return self.test(known(name)?).await,
        };
        subject.store(vec![book.set_rule(name, wanted)]).await?;
        if Book::read(subject.notes()).rule(name) == wanted {
            Ok(())
        } else {
            Err(refusal(format!(
                "somebody else has just changed the alert {name}; list the alerts, and try again"
            )))
        }
    }

    async fn test(&self, rule: &Rule) -> Result<(), Refusal> {
        let receiver = rule.receiver.clone().ok_or_else(|| {
            refusal(format!("{} has no receiver; remove it, and add it with one", rule.name))
        })?;
        let now = Time(now_ms());
        let incident = Incident {
            id: format!("test-{}", now.0),
            alert: rule.name.clone(),
            group: "tidelog-test".into(),
            reason: "this is a test, and nothing is wrong".to_owned(),
            since: now,
            end: Some((now, "the test is over".to_owned())),
            receiver: None,
            announced: false,
        };
        let console = &self.settings.console;
        let notices = [Some(incident.firing(console)), incident.resolved(console)];
        let sending = spawn_blocking(move || {
            let poster = Poster::new(&receiver);
            let sent = notices.iter().flatten().try_for_each(|notice| poster.post(notice));
            sent.map_err(|failure| {
                refusal(format!("{receiver} {failure}; check its URL, and that this node may reach it"))
            })
        });
        sending.await.unwrap_or_else(|_| Err(refusal("the test was cut short".to_owned())))
    }
}

fn log_changes(before: &Book, after: &Book, is_ours: impl Fn(&str) -> bool) {
    for incident in after.incidents.iter().filter(|incident| is_ours(&incident.group)) {
        let (alert, group) = (&incident.alert, &incident.group);
        match (before.incident(&incident.id).map(|old| old.end.is_some()), &incident.end) {
            (None, None) => {
                tracing::warn!("{alert} is firing for group {group:?}: {}", one_line(&incident.reason))
            }
            (Some(false), Some((_, why))) => {
                tracing::info!("{alert} has resolved for group {group:?}: {}", one_line(why));
            }
            _ => {}
        }
    }
}

/// Quotes stay as they are, so that a command can be pasted.
fn one_line(text: &str) -> String {
    text.chars()
        .map(|c| if "'\"\\".contains(c) { c.to_string() } else { c.escape_debug().to_string() })
        .collect()
}
