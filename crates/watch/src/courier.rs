//! Delivers notices. Each receiver has its own thread while it is being served, so a dead one delays no other.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tidelog_lag::alerts::{Incident, Notice, Receiver, State};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Settings;
use crate::post::{Failure, Poster};

/// The ids of incidents of which a notice was accepted, and whether that said that it had resolved.
type Delivered = Vec<(String, bool)>;

pub struct Courier {
    settings: Settings,
    routes: HashMap<Receiver, Route>,
    rounds: JoinSet<(Receiver, Delivered, Option<Failure>)>,
}

#[derive(Default)]
struct Route {
    busy: bool,
    failures: u32,
    problem: Option<String>,
    rest_until: Option<Instant>,
    refreshed: Option<Instant>,
}

impl Courier {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), routes: HashMap::new(), rounds: JoinSet::new() }
    }

    /// Starts a round for each receiver that is owed a notice and may be tried. Without `is_stored`, the
    /// incidents may not show what has been delivered, so each receiver gets a round only now and then.
    pub fn dispatch<'a>(&mut self, incidents: impl Iterator<Item = &'a Incident>, is_stored: bool) {
        let mut owed = BTreeMap::<&Receiver, Vec<&Incident>>::new();
        for incident in incidents {
            if let Some(receiver) = &incident.receiver {
                owed.entry(receiver).or_default().push(incident);
            }
        }
        self.routes.retain(|receiver, route| route.busy || owed.contains_key(receiver));
        let (now, console) = (Instant::now(), &self.settings.console);
        let half_window = Duration::from_millis(self.settings.window.ms as u64 / 2);
        for (receiver, mut incidents) in owed {
            let route = self.routes.entry(receiver.clone()).or_default();
            if route.busy || Some(now) < route.rest_until {
                continue;
            }
            let refreshes =
                receiver.needs_refreshing() && route.refreshed.is_none_or(|at| now >= at + half_window);
            incidents.sort_by_key(|incident| incident.since);
            let notices = |incident: &Incident| {
                let fires = !incident.announced || refreshes && incident.end.is_none();
                fires
                    .then(|| incident.firing(console))
                    .into_iter()
                    .chain(incident.resolved(console))
                    .collect()
            };
            let stories: Vec<Vec<Notice>> = incidents.into_iter().map(notices).collect();
            if stories.iter().any(|notices| !notices.is_empty()) {
                route.busy = true;
                route.refreshed = if refreshes { Some(now) } else { route.refreshed };
                route.rest_until = (!is_stored).then(|| now + half_window);
                let receiver = receiver.clone();
                self.rounds.spawn_blocking(move || deliver(receiver, stories));
            }
        }
    }

    /// Waits for a round to end.
    pub async fn next_delivered(&mut self) -> Delivered {
        let Some(Ok((receiver, delivered, failure))) = self.rounds.join_next().await else {
            return std::future::pending().await;
        };
        let route = self.routes.get_mut(&receiver).expect("a busy route is kept");
        route.busy = false;
        route.failures = if failure.is_some() { route.failures.saturating_add(1) } else { 0 };
        route.problem = failure.map(|failure| format!("{receiver} {failure}"));
        if let Some(problem) = &route.problem {
            let window = self.settings.window;
            let rest_ms = ((window.sample_ms() / 4) << route.failures.min(8)).min(window.ms);
            route.rest_until = Some(Instant::now() + Duration::from_millis(rest_ms as u64));
            if route.failures.is_power_of_two() {
                tracing::warn!("{problem}; its notices will be sent again");
            }
        }
        delivered
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.routes.values().filter_map(|route| route.problem.clone())
    }
}

/// Each story's notices go in order. One that is refused holds up only its own story.
fn deliver(receiver: Receiver, stories: Vec<Vec<Notice>>) -> (Receiver, Delivered, Option<Failure>) {
    let (poster, mut delivered, mut failure) = (Poster::new(&receiver), Vec::new(), None);
    for notices in stories {
        let is_accepted = |notice: &Notice| poster.post(notice).map_err(|why| failure = Some(why)).is_ok();
        let last = notices.into_iter().take_while(is_accepted).last();
        delivered.extend(last.map(|notice| (notice.id, notice.state == State::Resolved)));
        if failure.as_ref().is_some_and(Failure::would_repeat) {
            break;
        }
    }
    drop(poster);
    (receiver, delivered, failure)
}
