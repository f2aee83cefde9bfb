//! Alert rules, the incidents that they raise, and the notices that tell of those.
//!
//! Rules and incidents are kept in a [`Book`], which the caller stores where a successor finds it. An
//! incident is stored before its first notice is sent and removed only after its last has been accepted,
//! so each notice arrives at least once, under one id.

mod book;
mod evaluator;
mod notice;
mod rule;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidelog_wire::extension::Call;

pub use book::{Book, Change, Incident, Notes};
pub use evaluator::Evaluator;
pub use notice::{Notice, State, group_path, link, needs_tilde};
pub use rule::{Condition, Receiver, Rule, built_in_rules};

/// Asks for the rules, and for what is firing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ListAlerts {}

impl Call for ListAlerts {
    const NAME: &str = "alerts";
    type Reply = Alerts;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertAction {
    Add(Rule),
    Remove(String),
    /// Sends a rule's receiver a made-up alert, and then resolves it.
    Test(String),
}

impl Call for AlertAction {
    const NAME: &str = "alert";
    type Reply = ();
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Alerts {
    /// The built-in ones, which have no receiver, come last. Of a receiver's URL only the host is shown.
    pub rules: Vec<Rule>,
    pub firing: Vec<Notice>,
    /// Receivers whose last delivery failed.
    pub problems: Vec<String>,
}

impl Alerts {
    /// Adds what only one node knows.
    pub fn merge(&mut self, own: Self) {
        self.firing.extend(own.firing);
        self.firing.sort_by(|one, other| (&one.alert, &one.group).cmp(&(&other.alert, &other.group)));
        self.problems.extend(own.problems);
        self.problems.sort();
        self.problems.dedup();
    }
}
