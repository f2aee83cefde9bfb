//! Gives the HTTP routes their data.

use std::sync::{Arc, OnceLock, Weak};

use tidelog_lag::alerts::{AlertAction, Alerts};
use tidelog_lag::{Cluster, History, Report, Selection};
use tidelog_web::{Answer, Scope};
use tidelog_wire::extension::skips::Skip;
use tidelog_wire::{BrokerId, ErrorCode, Refusal};

use super::{gather, load};
use crate::api::extension::gather_skips;
use crate::node::Node;

/// The routes are served from before there is a node.
#[derive(Clone, Debug)]
pub struct Source {
    id: BrokerId,
    node: Arc<OnceLock<Weak<Node>>>,
}

impl Source {
    pub fn new(id: BrokerId) -> Self {
        Self { id, node: Arc::default() }
    }

    pub fn serve(&self, node: &Arc<Node>) {
        self.node.get_or_init(|| Arc::downgrade(node));
    }

    fn node(&self) -> Result<Arc<Node>, Refusal> {
        let node = self.node.get().and_then(Weak::upgrade);
        node.ok_or_else(|| {
            Refusal::new(ErrorCode::CoordinatorNotAvailable, "this node is starting or stopping")
        })
    }
}

impl tidelog_web::Source for Source {
    fn node_id(&self) -> Option<i32> {
        Some(self.id.0)
    }

    fn lag(&self, selection: Selection, scope: Scope) -> Answer<'_, Report> {
        Box::pin(async move { Ok(gather::report(&*self.node()?, selection, scope).await) })
    }

    fn history(&self, group: String) -> Answer<'_, History> {
        Box::pin(async { Ok(gather::history(&*self.node()?, group).await) })
    }

    fn skips(&self, group: Option<String>) -> Answer<'_, Vec<Skip>> {
        Box::pin(async move { gather_skips(&*self.node()?, &group).await })
    }

    fn cluster(&self, scope: Scope) -> Answer<'_, Cluster> {
        Box::pin(async move { Ok(load::cluster(&*self.node()?, scope).await) })
    }

    fn alerts(&self, scope: Scope) -> Answer<'_, Alerts> {
        Box::pin(async move { Ok(gather::alerts(&*self.node()?, scope).await) })
    }

    fn act(&self, action: AlertAction) -> Answer<'_, ()> {
        Box::pin(async {
            let node = self.node()?;
            node.watch.act(&*node, action).await
        })
    }
}
