//! Tidelog's own requests, by name.

mod history;
mod lag;
mod skips;
mod steering;

pub use skips::{ListSkips, gather_skips};
use tidelog_wire::extension::history::{GetHistory, GetPositions};
use tidelog_wire::extension::skips::{DismissSkip, GetSkips};
use tidelog_wire::extension::steering::{CancelReplay, Evict, GetStatus, Pause, Resume, StartReplay};
use tidelog_wire::extension::{Call, ExtensionRequest, ExtensionResponse};
use tidelog_wire::{ErrorCode, Refusal};

use super::Caller;

/// How a call is answered. It may be cancelled at any await.
pub trait Serve: Call {
    async fn serve(self, caller: &Caller<'_>, client_id: &str) -> Result<Self::Reply, Refusal>;
}

async fn serve<C: Serve>(
    caller: &Caller<'_>,
    client_id: &str,
    request: &ExtensionRequest,
) -> ExtensionResponse {
    ExtensionResponse::new(&async { request.arguments::<C>()?.serve(caller, client_id).await }.await)
}

pub async fn handle(caller: &Caller<'_>, client_id: &str, request: &ExtensionRequest) -> ExtensionResponse {
    macro_rules! served {
        ($($call:ty,)*) => {$(
            if request.name == <$call>::NAME {
                return Box::pin(serve::<$call>(caller, client_id, request)).await;
            }
        )*};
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
    let cause = format!("This broker knows no call named '{}'.", request.name);
    ExtensionResponse::new::<()>(&Err(Refusal::new(ErrorCode::UnsupportedVersion, cause)))
}
