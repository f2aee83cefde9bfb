//! The console's connections. They reach this node through a pipe and others through their node-to-node ports,
//! so they need no listener and no password, and each carries the name of its visitor.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tidelog_access::Principal;
use tidelog_client::{Address, Dial};
use tidelog_transport::Stream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::login::Admitted;
use crate::node::Node;
use crate::peers::{self, Purpose};

const MAX_INTRODUCTION_BYTES: u32 = 128 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guest {
    pub user: String,
    pub from: SocketAddr,
    /// Brokers go by their addresses for this one.
    pub listener: String,
}

#[derive(Debug)]
pub struct GuestDialer {
    pub node: Option<Arc<Node>>,
    /// An address that stands for this node, whatever it advertises.
    pub home: Address,
    pub door: mpsc::Sender<Stream>,
    pub guest: Guest,
}

impl Dial for GuestDialer {
    fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let node =
                self.node.as_ref().ok_or_else(|| io::Error::other("this node is starting or stopping"))?;
            let named = {
                let catalog = node.catalog.read();
                let there = catalog.image.brokers().iter().filter(|(_, broker)| {
                    let endpoint = broker.endpoint(&self.guest.listener);
                    endpoint.is_some_and(|it| it.host == address.host && it.port == address.port)
                });
                there.max_by_key(|(_, broker)| broker.is_active()).map(|(id, _)| *id)
            };
            let whom = named.or((*address == self.home).then_some(node.id)).ok_or(io::ErrorKind::NotFound)?;
            let mut stream = if whom == node.id {
                let [near, far] = Stream::pipe();
                self.door.send(far).await.map_err(io::Error::other)?;
                near
            } else {
                node.dial(whom, Purpose::Guest).await?
            };
            peers::send(&mut stream, &self.guest).await.map(|()| stream)
        })
    }
}

/// Dropping this future ends the connections too.
pub async fn serve(node: Arc<Node>, mut incoming: mpsc::Receiver<Stream>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(stream) = incoming.recv() => drop(connections.spawn(receive(node.clone(), stream))),
            Some(_) = connections.join_next() => {}
            else => return,
        }
    }
}

async fn receive(node: Arc<Node>, stream: Stream) -> io::Result<()> {
    let mut stream = stream.adopt()?;
    let Guest { user, from, listener } =
        timeout(peers::MAX_IDLE, peers::receive(&mut stream, MAX_INTRODUCTION_BYTES)).await??;
    super::converse(
        &node,
        Admitted { stream, principal: Principal::user(&user), login: None },
        from,
        &listener,
    )
    .await;
    Ok(())
}
