//! A Kafka Connect worker in distributed mode, which keeps its settings, offsets and statuses in topics.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::port::Port;

use super::SESSION_MS;
use crate::compat::driver::Driver;
use crate::compat::expect::{PATIENCE, eventually, expect_eq, expect_same};
use crate::compat::fixture::Fixture;
use crate::compat::replay::scene::Scene;
use crate::compat::world::World;

/// Dropping it is `kill -9`.
struct Worker {
    process: Driver,
    port: Port,
    http: ureq::Agent,
}

impl Worker {
    fn start(scene: &Scene, exactly_once: &str) -> Result<Worker> {
        let (port, file) = (Port::reserve()?, scene.home.path().join("worker.properties"));
        let properties = format!(
            "bootstrap.servers={}\n\
             group.id={}\n\
             listeners=http://{}\n\
             exactly.once.source.support={exactly_once}\n\
             producer.enable.idempotence=true\n\
             key.converter=org.apache.kafka.connect.storage.StringConverter\n\
             value.converter=org.apache.kafka.connect.storage.StringConverter\n\
             config.storage.topic=connect-configs\n\
             offset.storage.topic=connect-offsets\n\
             status.storage.topic=connect-statuses\n\
             offset.flush.interval.ms=200\n\
             session.timeout.ms={SESSION_MS}\n\
             heartbeat.interval.ms=300\n\
             scheduled.rebalance.max.delay.ms=0\n\
             plugin.discovery=service_load\n",
            scene.world.all_addresses(),
            scene.group,
            port.address(),
        );
        fs::write(&file, properties)?;
        let mut command =
            scene.world.programs.framework_command("org.apache.kafka.connect.cli.ConnectDistributed")?;
        command.arg(file);
        let http = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().into();
        Ok(Worker { process: Driver::spawn("Kafka Connect".into(), command)?, port, http })
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/connectors/lines/{path}", self.port.address())
    }

    /// Waits until the worker's API shows this value at that JSON pointer.
    fn await_value(&self, path: &str, pointer: &str, expected: Value) -> Result<()> {
        self.process.eventually(|| {
            let text = self.http.get(self.url(path)).call()?.body_mut().read_to_string()?;
            expect_eq(&text, serde_json::from_str::<Value>(&text)?.pointer(pointer), Some(&expected))
        })
    }

    fn await_offset(&self, lines: usize) -> Result<()> {
        self.await_value("offsets", "/offsets/0/offset/lines", lines.into())?;
        self.await_value("status", "/tasks/0/state", "RUNNING".into())?;
        self.await_value("status", "/tasks/0/worker_id", self.port.address().to_string().into())
    }
}

pub fn resumes_from_its_offset(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let scene = Scene::new(world, &mut fixture, 1)?;
    let lines = Vec::from_iter((0..300).map(|number| format!("line-{number}")));
    let (file, draft) = (scene.home.path().join("lines"), scene.home.path().join("draft"));
    let grow_to =
        |count: usize| fs::write(&draft, lines[..count].join("\n")).and_then(|()| fs::rename(&draft, &file));
    let await_record = |fixture: &mut Fixture, worker: &Worker, offset: i64| {
        worker.process.eventually(|| {
            ensure!(fixture.range(&scene.topic, 0)?.end > offset, "offset {offset} is not written");
            Ok(())
        })
    };

    grow_to(150)?;
    let (worker, leader) = (Worker::start(&scene, "disabled")?, scene.leaders(&scene.topic)?[0]);
    let settings = json!({"connector.class": "LineSource", "file": file, "topic": scene.topic}).to_string();
    worker.process.eventually(|| {
        let request = worker.http.put(worker.url("config")).content_type("application/json");
        request.send(&settings).map(drop).context("cannot create the connector")
    })?;
    await_record(&mut fixture, &worker, 0)?;
    world.without_node(leader, || worker.await_offset(150))?;
    drop(worker);

    // Only the topics tell the next worker of the connector, and of where it had got to. It uses transactions.
    grow_to(300)?;
    let (worker, coordinator) = (Worker::start(&scene, "enabled")?, scene.coordinator()?);
    await_record(&mut fixture, &worker, 150)?;
    world.without_node(coordinator, || worker.await_offset(300))?;

    let mut witness = world.witness()?;
    eventually(|| {
        let copied = witness.scan(&scene.topic, 0, "read_committed")?;
        expect_same("the lines", &Vec::from_iter(copied.into_iter().filter_map(|it| it.value)), &lines)
    })
}
