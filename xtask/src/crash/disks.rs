//! `cargo xtask crash disk`: each node's own small file system fills up, is damaged and loses power, under load.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use rustix::fs::{Advice, fadvise};
use xtask::broker::{Broker, Builder};
use xtask::clock::now_ms;
use xtask::cluster::Cluster;
use xtask::process::{self, wait_for};

use super::link::PATIENCE;
use super::load::{Load, PARTITIONS};
use super::loop_disk::LoopDisk;
use super::record::bulky;
use super::roaming::Nodes;
use super::workload::TOPIC;

const DISK_BYTES: u64 = 128 << 20;
const BULK_BYTES: usize = 400 << 10;
const HELD_BATCHES: usize = 20;

struct Rig<'a> {
    // The brokers go before their disks.
    cluster: Cluster,
    disks: Vec<LoopDisk>,
    nodes: Nodes,
    load: &'a Load,
}

pub fn run(builder: Builder, count: usize, power_cuts: u32) -> Result<()> {
    let disks = (0..count).map(|_| LoopDisk::of_size(DISK_BYTES)).collect::<Result<Vec<_>>>()?;
    let builder = builder.set("log.scrub.interval.ms", 1000).set("group.retention.hold.bytes", 1 << 30);
    let cluster =
        Cluster::start_each(builder, count, |place, node| node.data_dir(disks[place].path().join("data")))?;
    let (nodes, load) = (Nodes(cluster.nodes.iter().map(Broker::address).collect()), Load::default());
    nodes.create_topic(TOPIC, PARTITIONS, &[])?;
    let mut rig = Rig { cluster, disks, nodes: nodes.clone(), load: &load };

    let outcome = thread::scope(|scope| {
        let (load, nodes) = (&load, &nodes);
        let writers: Vec<_> =
            (0..PARTITIONS).map(|partition| scope.spawn(move || load.write(nodes, partition))).collect();
        let faults = (|| {
            rig.survive("a full disk", Rig::fill)?;
            rig.survive("flipped bytes in a segment", Rig::damage_segments)?;
            rig.survive("flipped bytes in the Raft log", Rig::damage_metadata)?;
            (0..power_cuts).try_for_each(|_| rig.survive("a power cut", Rig::cut_power))
        })();
        load.is_over.store(true, Ordering::Relaxed);
        writers.into_iter().try_for_each(|writer| writer.join().expect("no client panics")).and(faults)
    });
    let tail = |(id, node): (usize, &Broker)| format!("node {id}:\n{}\n", process::tail(&node.log(), 12));
    outcome.with_context(|| String::from_iter((1..).zip(&rig.cluster.nodes).map(tail)))
}

/// Changes a bit on the device, and leaves no copy in the page cache.
fn flip(path: &Path, position: u64) -> Result<()> {
    let (file, mut byte) = (File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, position)?;
    file.write_all_at(&[byte[0] ^ 0x10], position)?;
    file.sync_all()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

fn first_segment(node: &Broker) -> Result<PathBuf> {
    let mut logs = fs::read_dir(node.data_dir().join("logs"))?.flatten();
    let log = logs.find(|it| it.file_name().to_string_lossy().starts_with(&format!("{TOPIC}-0.")));
    Ok(log.context("the partition has no files")?.path().join(format!("{:020}.log", 0)))
}

impl Rig<'_> {
    fn survive(&mut self, what: &str, fault: fn(&mut Self) -> Result<()>) -> Result<()> {
        let mut steps = || {
            self.load.await_progress(fastrand::i32(5..30))?;
            fault(self)?;
            self.load.await_progress(2)?;
            self.nodes.await_in_sync()?;
            self.cluster.nodes.iter_mut().try_for_each(Broker::check_alive)?;
            self.load.check(&self.nodes)
        };
        steps().with_context(|| what.to_owned())?;
        let records = self.load.acknowledged.load(Ordering::Relaxed);
        println!("{} node(s), {what}: all {records} acknowledged records are there", self.disks.len());
        Ok(())
    }

    fn kill_all(&mut self) -> Result<()> {
        self.cluster.nodes.iter_mut().try_for_each(|node| node.check_alive().and_then(|()| node.kill()))
    }

    fn fill(&mut self) -> Result<()> {
        let (nodes, bulk) = (self.nodes.clone(), bulky(BULK_BYTES, None, now_ms())?);
        nodes.create_topic("held", 1, &[("retention.bytes", "1")])?;
        nodes.create_topic("bulk", 1, &[])?;
        nodes.commit("idle", "held", 0)?;
        (0..HELD_BATCHES).try_for_each(|_| nodes.produce("held", 0, &bulk).map(drop))?;
        let is_held = || nodes.try_fetch("held", 0, 0).map(|answer| answer.map(|(code, _)| code == 0));
        ensure!(wait_for("a fetch", PATIENCE, is_held)?, "the hold gave way while the disk had room");

        let refusal = ResponseError::KafkaStorageError.code();
        let refused = || Ok(nodes.offer("bulk", 0, bulk.clone())?.filter(|(code, _)| *code == refusal));
        wait_for("a write to be refused", PATIENCE * 3, refused)?;
        ensure!(!wait_for("a fetch", PATIENCE, is_held)?, "a write was refused before the hold gave way");
        nodes.commit("busy", TOPIC, 1)?;
        self.load.check(&nodes)?;

        // Another program takes the rest, and then the nodes must start on what they kept back.
        for disk in &self.disks {
            let mut hog = File::create(disk.path().join("hog"))?;
            while hog.write_all(&[1; 4096]).is_ok() {}
        }
        for node in &self.cluster.nodes {
            let is_given_back = || Ok((!node.data_dir().join("reserve").exists()).then_some(()));
            wait_for("the reserve to be given back", PATIENCE, is_given_back)?;
        }
        nodes.commit("busy", TOPIC, 2)?;
        self.kill_all()?;
        self.cluster.restart()?;
        nodes.commit("busy", TOPIC, 3)?;
        self.load.check(&nodes)?;
        nodes.delete_topic("bulk")
    }

    fn damage_segments(&mut self) -> Result<()> {
        const APART_BYTES: u64 = 100 << 10;
        let files = self.cluster.nodes.iter().map(first_segment).collect::<Result<Vec<_>>>()?;
        let size = APART_BYTES * (files.len() as u64 + 1);
        let is_long =
            || Ok(files.iter().all(|it| it.metadata().is_ok_and(|it| it.len() > size)).then_some(()));
        wait_for("the segment to grow", PATIENCE, is_long)?;
        // What a checkpoint has not passed is taken to be in memory still. A start makes one.
        self.kill_all()?;
        self.cluster.restart()?;
        self.nodes.await_in_sync()?;

        let head = |file: &PathBuf| fs::read(file).map(|bytes| bytes[..size as usize].to_vec());
        let sound = head(&files[0])?;
        let places =
            Vec::from_iter((0..files.len() as u64).map(|it| it * APART_BYTES + fastrand::u64(..1000)));
        files.iter().zip(&places).try_for_each(|(file, place)| flip(file, *place))?;
        if let [file] = &files[..] {
            let offset = self.load.read_up_to_damage(&self.nodes, 0)?;
            ensure!(
                self.cluster.nodes[0].log().contains(&*file.to_string_lossy()),
                "the log does not name the file"
            );
            println!("1 node(s): the damage is named, and nothing is served at offset {offset}");
            return flip(file, places[0]);
        }
        self.load.check(&self.nodes)?;
        let are_mended = || Ok(files.iter().all(|file| head(file).is_ok_and(|it| it == sound)).then_some(()));
        wait_for("every replica to be mended", PATIENCE, are_mended)
    }

    fn damage_metadata(&mut self) -> Result<()> {
        let is_alone = self.disks.len() == 1;
        let node = fastrand::choice(&mut self.cluster.nodes).context("there is no node")?;
        node.kill()?;
        let file = node.data_dir().join("metadata.redb");
        let bytes = fs::read(&file)?;
        // Most of the file is free pages, where a flip does no harm.
        let places =
            Vec::from_iter((0..bytes.len()).filter(|place| bytes[*place..].starts_with(TOPIC.as_bytes())));
        let flip_all = || places.iter().try_for_each(|place| flip(&file, *place as u64));
        flip_all()?;
        match node.restart() {
            Ok(_) if !is_alone => {
                ensure!(node.log().contains("the metadata is damaged"), "the damage went unnoticed")
            }
            Ok(_) => bail!("the node started on damaged metadata"),
            Err(error) if is_alone && error.to_string().contains("restore the data directory") => {
                println!("1 node(s): the broker does not start on damaged metadata, and says so");
                fs::write(&file, bytes)?;
                node.restart()?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn cut_power(&mut self) -> Result<()> {
        thread::sleep(Duration::from_millis(fastrand::u64(..50)));
        self.kill_all()?;
        self.disks.iter_mut().try_for_each(LoopDisk::cut_power)?;
        self.cluster.restart()
    }
}
