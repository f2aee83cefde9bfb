//! Counts connections, and turns away those that are too many.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidelog_storage::OsDisk;

use crate::complaints::Complaints;
use crate::limits::Limits;

#[derive(Debug)]
pub struct Gate {
    limits: Limits,
    /// Sockets and the logs' files share the process's handles.
    disk: Arc<OsDisk>,
    open: Mutex<Open>,
    complaints: Complaints,
    pub refused: AtomicU64,
    /// So that bad clients cannot fill the disk through the log.
    pub(super) closings: Complaints,
}

#[derive(Debug, Default)]
struct Open {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Counts as a connection until it is dropped.
pub struct Pass(Arc<Gate>, IpAddr);

impl Gate {
    pub fn new(limits: Limits, disk: Arc<OsDisk>) -> Arc<Self> {
        let (open, complaints, refused, closings) = Default::default();
        Arc::new(Self { limits, disk, open, complaints, refused, closings })
    }

    pub fn connections(&self) -> usize {
        self.open.lock().total
    }

    pub fn admit(self: &Arc<Self>, address: IpAddr) -> Option<Pass> {
        let (address, mut open) = (address.to_canonical(), self.open.lock());
        let (total, own) = (open.total, open.by_address.get(&address).copied().unwrap_or(0));
        let (setting, count) = if total >= self.limits.connections {
            ("max.connections", total)
        } else if own >= self.limits.connections_from(address) {
            ("max.connections.per.ip", own)
        } else {
            open.total += 1;
            open.by_address.insert(address, own + 1);
            self.disk.limit_open_files(self.limits.open_files(open.total));
            return Some(Pass(self.clone(), address));
        };
        drop(open);
        self.refused.fetch_add(1, Relaxed);
        if self.complaints.is_due() {
            tracing::warn!(
                "refusing connections from {address}: {count} are open, which is all that {setting} allows"
            );
        }
        None
    }

    /// Something has taken handles that were not counted on.
    pub fn note_failure(&self, error: &std::io::Error) {
        self.disk.shed_files();
        if self.complaints.is_due() {
            tracing::warn!(
                "cannot accept a connection: {error}\n  help: raise the limit on open files, or lower max.connections"
            );
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let (Self(gate, address), mut open) = (&*self, self.0.open.lock());
        open.total -= 1;
        let left = open.by_address.remove(address).unwrap_or(1) - 1;
        open.by_address.extend((left > 0).then_some((*address, left)));
        gate.disk.limit_open_files(gate.limits.open_files(open.total));
    }
}
