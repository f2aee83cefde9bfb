//! The calls behind `tidelog lag` and `tidelog alerts`. Any node answers for the whole cluster.

use tidelog_lag::alerts::{AlertAction, Alerts, ListAlerts};
use tidelog_lag::{History, HistoryOf, Report, Selection};
use tidelog_web::Scope;
use tidelog_wire::Refusal;

use super::{Caller, Serve};

impl Serve for Selection {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<Report, Refusal> {
        caller.sight().lag(self, Scope::Cluster).await
    }
}

impl Serve for HistoryOf {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<History, Refusal> {
        caller.sight().history(self.group).await
    }
}

impl Serve for ListAlerts {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<Alerts, Refusal> {
        caller.sight().alerts(Scope::Cluster).await
    }
}

impl Serve for AlertAction {
    async fn serve(self, caller: &Caller<'_>, _: &str) -> Result<(), Refusal> {
        caller.sight().act(self).await
    }
}
