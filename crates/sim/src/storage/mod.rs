//! One node's storage under random work and crashes, against a model of each log.

mod damage;
mod model;
mod upkeep;
mod writes;

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tidelog_storage::{Log, Result, RollPolicy, Store};
use tidelog_wire::{LeaderEpoch, PartitionId, ProducerId, TopicId};
use uuid::Uuid;

use crate::SimDisk;
use crate::run::{Trace, note};
use model::Model;

const TOPIC: &str = "events";
const STEPS: usize = 120;

struct Node {
    rng: Rng,
    trace: Trace,
    now_ms: u64,
    disk: SimDisk,
    store: Arc<Store>,
    partitions: Vec<Partition>,
    roll: RollPolicy,
    /// Large records reach the index, which has an entry for every 32 KiB.
    max_value_bytes: usize,
    epoch: LeaderEpoch,
    last_producer: ProducerId,
}

struct Partition {
    id: PartitionId,
    log: Mutex<Log>,
    model: Model,
    producers: [ProducerId; 2],
}

pub(crate) fn run(seed: u64, trace: Trace) {
    let mut node = Node::new(seed, trace);
    for _ in 0..STEPS {
        if let Err(error) = node.step() {
            assert!(node.disk.has_halted(), "a sound disk gave an error: {error}");
        }
        if node.disk.has_halted() {
            node.crash();
        }
    }
    node.crash();
    node.damage();
}

impl Node {
    fn new(seed: u64, trace: Trace) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = SimDisk::new(rng.u64(..));
        let (store, _) = Store::open(disk.mount(), Path::new("/"), |_| true, 0).expect("an empty disk opens");
        let partitions = (0..rng.i32(1..=2)).map(|partition| {
            let id = PartitionId { topic: TopicId(Uuid::from_u128(1)), partition };
            let model = Model { is_compacted: rng.bool(), ..Model::default() };
            Partition { id, log: store.new_log(TOPIC, id).into(), model, producers: [0, 1].map(ProducerId) }
        });
        let partitions = partitions.collect();
        let (bytes, max_value_bytes) =
            if rng.u8(..8) == 0 { (150_000, 8000) } else { (rng.u64(300..1500), 12) };
        Self {
            roll: RollPolicy { bytes, ms: if rng.bool() { 20_000 } else { i64::MAX } },
            max_value_bytes,
            rng,
            trace,
            now_ms: 10_000,
            disk,
            store: Arc::new(store),
            partitions,
            epoch: LeaderEpoch(0),
            last_producer: ProducerId(1),
        }
    }

    fn wall_ms(&self) -> i64 {
        self.now_ms as i64
    }

    fn step(&mut self) -> Result<()> {
        let index = self.rng.usize(..self.partitions.len());
        match self.rng.u8(..100) {
            0..50 => return self.quick_step(),
            50..66 => return self.sync(),
            66..70 => return self.checkpoint(index),
            70..73 => return self.checkpoint_all(),
            73..82 => return self.compact(index),
            82..85 => return self.cut(index),
            85..89 => self.check(index),
            89..91 => self.crash(),
            91..93 => self.disk.fail_sync_after(self.rng.u32(..4)),
            _ => self.disk.halt_after(self.rng.u32(..24)),
        }
        Ok(())
    }

    /// What may also happen while the store waits for the device.
    fn quick_step(&mut self) -> Result<()> {
        self.now_ms += self.rng.u64(..700);
        let index = self.rng.usize(..self.partitions.len());
        match self.rng.u8(..40) {
            0..25 => return self.append(index),
            25..27 => return self.retry(index),
            27..36 => self.commit(index),
            36 => self.delete_records(index),
            37 => self.enforce_retention(index),
            _ => self.epoch.0 += 1,
        }
        Ok(())
    }

    fn check(&mut self, index: usize) {
        note!(self, "check log {index}");
        let Partition { log, model, .. } = &self.partitions[index];
        model.check(&log.lock(), self.wall_ms(), &mut self.rng);
    }

    /// Ends the process and starts it again, as often as recovery is itself cut short.
    fn crash(&mut self) {
        let mut lost_cache = false;
        let (store, mut recovered) = loop {
            let cuts_power = self.rng.bool();
            note!(self, "{}", if cuts_power { "power cut" } else { "kill" });
            if cuts_power {
                self.disk.cut_power()
            } else {
                self.disk.kill()
            }
            lost_cache |= cuts_power;
            match self.rng.u8(..8) {
                0..3 => self.disk.halt_after(self.rng.u32(..30)),
                3 => self.disk.fail_sync_after(self.rng.u32(..4)),
                _ => {}
            }
            match Store::open(self.disk.mount(), Path::new("/"), |_| true, self.wall_ms()) {
                Ok(opened) => break opened,
                Err(error) => assert!(self.disk.has_halted(), "recovery failed: {error}"),
            }
        };
        self.disk.disarm();
        for index in 0..self.partitions.len() {
            let Partition { id, log, model, .. } = &mut self.partitions[index];
            let found = recovered.remove(id).unwrap_or_else(|| Ok(store.new_log(TOPIC, *id)));
            let found = found.unwrap_or_else(|unusable| panic!("a crash was taken for damage: {unusable}"));
            note!(self, "log {index} is recovered as {}..{}", found.start(), found.end());
            model.recover(&found, lost_cache);
            *log.get_mut() = found;
            self.check(index);
            self.retry(index).expect("a retry writes nothing");
        }
        self.store = Arc::new(store);
    }
}
