//! Tidelog's own requests, by name.

mod history;
mod lag;
mod rules;
mod skips;
mod steering;

use rules::Ruled;
pub use skips::{ListSkips, gather_skips};
use tidelog_wire::extension::history::{GetHistory, GetPositions};
use tidelog_wire::extension::skips::{DismissSkip, GetSkips};
use tidelog_wire::extension::steering::{CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay};
use tidelog_wire::extension::{Call, ExtensionRequest, ExtensionResponse};
use tidelog_wire::{ErrorCode, Refusal};

use super::Caller;
use crate::lag::Sight;

impl Caller<'_> {
    fn sight(&self) -> Sight<'_> {
        Sight { node: self.node, rights: self.rights() }
    }
}

/// How a call is answered. It may be cancelled at any await.
pub trait Serve: Call {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Self::Reply, Refusal>;
}

async fn serve<C: Serve + Ruled>(
    caller: &Caller<'_>,
    client_id: &str,
    request: &ExtensionRequest,
) -> ExtensionResponse {
    let serving = async {
        let (call, rights) = (request.arguments::<C>()?, caller.rights());
        if rights.are_all() {
            return call.serve(caller, client_id).await;
        }
        call.admit(caller.node, &rights).await?;
        let mut reply = call.serve(caller, client_id).await?;
        C::narrow(&mut reply, &rights);
        Ok(reply)
    };
    ExtensionResponse::new(&serving.await)
}

macro_rules! served {
    ($($call:ty,)*) => {
        /// The names of all calls.
        pub const CALLS: &[&str] = &[$(<$call>::NAME,)*];

        pub async fn handle(caller: &Caller<'_>, client_id: &str, request: &ExtensionRequest) -> ExtensionResponse {
            $(if request.name == <$call>::NAME {
                return Box::pin(serve::<$call>(caller, client_id, request)).await;
            })*
            let cause = format!("This broker knows no call named '{}'.", request.name);
            ExtensionResponse::new::<()>(&Err(Refusal::new(ErrorCode::UnsupportedVersion, cause)))
        }
    };
}

served! {
    tidelog_lag::HistoryOf,
    tidelog_lag::Selection,
    tidelog_lag::alerts::AlertAction,
    tidelog_lag::alerts::ListAlerts,
    StartReplay, CancelReplay, Evict, Pause, Resume, GetStatus,
    GetHistory, GetPositions,
    GetSkips, DismissSkip,
}
