//! When alerts fire and resolve, and what their receivers are sent.

use std::sync::Arc;

use tidelog_lag::alerts::{Book, Condition, Evaluator, Notes, Notice, Receiver, Rule, State};
use tidelog_lag::{Ledger, Skip, Status, Time, Window};

use crate::play::Play;

struct Pager {
    play: Play,
    evaluator: Evaluator,
    notes: Arc<Notes>,
    is_up: bool,
    received: Vec<Notice>,
}

fn rule(condition: Condition) -> Rule {
    let receiver = Some(Receiver::Webhook("http://127.0.0.1/hook".into()));
    Rule { name: "behind".into(), group: Some("bill*".into()), condition, for_seconds: 0, receiver }
}

impl Pager {
    fn new(rule: &Rule) -> Self {
        let (play, evaluator) = (Play::healthy(1), Evaluator::new(Window::default()));
        let mut notes = Notes::new();
        Book::default().set_rule(&rule.name, Some(rule)).apply(&mut notes);
        Self { play, evaluator, notes: notes.into(), is_up: true, received: Vec::new() }
    }

    fn book(&self) -> Book {
        Book::read(self.notes.clone())
    }

    fn fail_over(&mut self) {
        self.play.fail_over();
        self.evaluator = Evaluator::new(Window::default());
    }

    /// Gives the states of all notices so far.
    fn run(&mut self, seconds: u32) -> Vec<State> {
        for _ in 0..seconds {
            if !self.play.step() {
                continue;
            }
            let (book, reports) = (self.book(), [Arc::new(self.play.last.clone())]);
            let changes = self.evaluator.evaluate(self.play.now_ms, (&book.rules, &book), &reports, |_| true);
            changes.into_iter().for_each(|change| change.apply(Arc::make_mut(&mut self.notes)));
            let book = self.book();
            for incident in book.incidents.iter().filter(|_| self.is_up) {
                self.received.extend((!incident.announced).then(|| incident.firing("http://console")));
                self.received.extend(incident.resolved("http://console"));
                let change = book.after_delivery(&incident.id, incident.end.is_some());
                change.into_iter().for_each(|change| change.apply(Arc::make_mut(&mut self.notes)));
            }
        }
        self.received.iter().map(|notice| notice.state).collect()
    }
}

const BOTH: [State; 2] = [State::Firing, State::Resolved];

#[test]
fn an_alert_fires_once_and_resolves_once_under_one_id() {
    let mut pager = Pager::new(&rule(Condition::Lag(1000)));
    assert_eq!(pager.run(60), []);
    pager.play.burst(30_000);
    assert_eq!(pager.run(120), [State::Firing]);
    assert_eq!(pager.run(120), BOTH);
    let [fired, resolved] = &pager.received[..] else { panic!() };
    assert_eq!((&*fired.reason, &*fired.link), ("lag 29900 is above 1000", "http://console/groups/billing"));
    assert_eq!(fired.id, resolved.id);
    assert!(pager.book().incidents.is_empty());
}

#[test]
fn a_rule_waits_for_as_long_as_it_says_and_only_for_its_groups() {
    let mut pager = Pager::new(&Rule { for_seconds: 120, ..rule(Condition::AgeSeconds(10)) });
    pager.play.reading = false;
    assert_eq!(pager.run(125), []);
    assert_eq!(pager.run(10), [State::Firing]);

    let mut pager = Pager::new(&Rule { group: Some("bill".into()), ..rule(Condition::Lag(0)) });
    assert_eq!(pager.run(60), []);
}

#[test]
fn lag_that_swings_around_the_limit_does_not_flap() {
    for (commit_every_s, limit, notices) in [(20, 1000, 1), (60, 4000, 3)] {
        let mut pager = Pager::new(&rule(Condition::Lag(limit)));
        pager.play.commit_every_s = commit_every_s;
        assert_eq!(pager.run(3600).len(), notices);
    }
}

#[test]
fn a_failover_neither_resolves_an_alert_nor_fires_it_again() {
    let mut pager = Pager::new(&rule(Condition::Status(Status::Stalled)));
    pager.play.set(100, 0);
    assert_eq!(pager.run(80), [State::Firing]);
    pager.fail_over();
    assert_eq!(pager.run(300), [State::Firing]);
    pager.fail_over();
    pager.play.set(100, 300);
    assert_eq!(pager.run(120), BOTH);
}

#[test]
fn a_partition_without_a_leader_does_not_resolve_an_alert() {
    let mut pager = Pager::new(&rule(Condition::Lag(100)));
    pager.run(5);
    pager.play.lanes[0].leaderless = true;
    assert_eq!(pager.run(300), [State::Firing]);
}

#[test]
fn a_receiver_that_was_down_throughout_hears_both_notices() {
    let mut pager = Pager::new(&rule(Condition::Lag(1000)));
    pager.is_up = false;
    pager.play.burst(5000);
    assert_eq!(pager.run(600), []);
    pager.fail_over();
    pager.is_up = true;
    assert_eq!(pager.run(5), BOTH);
}

#[test]
fn removing_the_rule_or_the_group_resolves_its_alert() {
    let mut pager = Pager::new(&rule(Condition::Lag(100)));
    pager.run(5);
    pager.book().set_rule("behind", None).apply(Arc::make_mut(&mut pager.notes));
    assert_eq!(pager.run(5), BOTH);

    let mut pager = Pager::new(&rule(Condition::Lag(100)));
    pager.run(5);
    pager.play.group.group = "other".into();
    assert!(
        pager.run(5).len() <= 2 && pager.received.iter().all(|it| it.reason != "the group no longer exists")
    );
    pager.run(40);
    pager.received.retain(|notice| &*notice.group != "other");
    assert_eq!(pager.received[1].reason, "the group no longer exists");
}

#[test]
fn a_coming_loss_fires_only_for_a_group_that_does_not_keep_up_and_gives_the_hold() {
    let mut pager = Pager::new(&rule(Condition::LossWithinSeconds(3600)));
    pager.play.retention_ms = Some(600_000);
    assert_eq!(pager.run(300), []);
    pager.play.leave();
    assert_eq!(pager.run(5), [State::Firing]);
    let reason = &pager.received[0].reason;
    assert!(
        reason.starts_with("retention may delete unread records in 9m53s; `tidelog config group"),
        "{reason}"
    );
    pager.play.group.hold_bytes = Some(1 << 30);
    assert_eq!(pager.run(40), BOTH);
}

#[test]
fn a_new_skip_fires_and_an_old_one_does_not() {
    let mut pager = Pager::new(&rule(Condition::Skips));
    let skip = |at_ms| {
        let last_skip =
            Some(Skip { at: Time(at_ms), topic: None, description: "skipped orders:0 5 to 10".into() });
        Some(Ledger { last_skip, last_loss: None })
    };
    pager.play.group.ledger = skip(pager.play.now_ms - 3_600_000);
    assert_eq!(pager.run(30), []);
    pager.play.group.ledger = skip(pager.play.now_ms);
    assert_eq!(pager.run(180), BOTH);
}

#[test]
fn a_hostile_name_stays_text_for_every_receiver() {
    let mut pager = Pager::new(&Rule { group: None, ..rule(Condition::Lag(100)) });
    pager.play.group.group = "<!channel> *a*\n/../?&".into();
    pager.run(5);
    let notice = &pager.received[0];
    assert_eq!(notice.link, "http://console/groups/%3C%21channel%3E%20%2Aa%2A%0A%2F..%2F%3F%26");
    let slack = Receiver::Slack(String::new()).body(notice, 0);
    assert!(
        slack["text"].as_str().unwrap().contains("group &lt;!channel&gt; *a* /../?&amp;: lag"),
        "{slack}"
    );
    assert_eq!(slack["mrkdwn"], false);
    assert_eq!(Receiver::Alertmanager(String::new()).body(notice, 0)[0]["labels"]["group"], *notice.group);
}

#[test]
fn bad_rules_are_refused_and_secrets_are_not_shown() {
    let to = |url: &str| Rule { receiver: Some(Receiver::Slack(url.into())), ..rule(Condition::Skips) };
    let named = |name: &str| Rule { name: name.into(), ..rule(Condition::Skips) };
    let bad_urls =
        ["example.com", "file:///etc", "http://", "http://a:port", "http://a/b c", "http://a\n"].map(to);
    for bad in bad_urls.into_iter().chain(["", "a b", "..", "tidelog.lag", "a/b"].map(named)) {
        assert!(bad.check().is_err(), "{bad:?}");
    }
    let good = to("https://user:secret@[::1]:8443/services/secret?token=secret");
    assert_eq!(good.check(), Ok(()));
    assert_eq!(good.receiver.unwrap().to_string(), "slack https://[::1]:8443/...");
    for url in ["http://a:9093", "http://a:9093/", "http://a:9093/api/v2/alerts"] {
        assert_eq!(Receiver::Alertmanager(url.into()).endpoint(), "http://a:9093/api/v2/alerts");
    }
}
