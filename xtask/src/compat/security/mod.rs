//! Clients and tools over TLS, mutual TLS and each SASL mechanism, with ACLs in force.

mod manual;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use xtask::broker::Kind;
use xtask::process;

use super::Test;
use super::clients::Library::{self, *};
use super::command::{Finished, finish};
use super::driver::Producer;
use super::expect::{eventually, expect_contains, expect_eq, expect_same};
use super::fixture::places;
use super::record::numbered;
use super::stock::Tools;
use super::world::World;

const PASSWORD: &str = "ebb,and=flow";

/// A listener, and the SASL mechanism if it has a login.
type Way = (&'static str, Option<&'static str>);
const SCRAM: Way = ("SASL_SSL", Some("SCRAM-SHA-512"));
const WAYS: [Way; 5] = [
    ("SSL", None),
    ("MUTUAL", None),
    ("SASL_SSL", Some("PLAIN")),
    ("SASL_SSL", Some("SCRAM-SHA-256")),
    SCRAM,
];

pub fn tests() -> Vec<Test> {
    fn test(
        name: &str,
        kind: Option<Kind>,
        body: impl Fn(&Site) -> Result<()> + Send + Sync + 'static,
    ) -> Test {
        Test::new(format!("security/{name}"), move |world| {
            Site::with(world, kind.unwrap_or(world.kind), &body)
        })
    }
    let mut tests = vec![
        test("commands-on-kafka", Some(Kind::Kafka), own_commands),
        test("kafkas-tools", None, kafkas_tools),
        test("kcat", None, kcat),
        Test::new("security/manual", manual::run),
    ];
    for library in [Java, ConfluentKafka, KafkaPython2, KafkaPython3, FranzGo] {
        tests.push(test(&library.current().to_string(), None, move |site| every_way(site, library)));
    }
    tests
}

/// A broker on which ada, by password or by certificate, may use the topics and groups that start with `ada-`.
struct Site<'a> {
    world: &'a World,
    files: &'a TempDir,
}

impl Site<'_> {
    fn with(world: &World, kind: Kind, test: impl FnOnce(&Site) -> Result<()>) -> Result<()> {
        let files = tempfile::tempdir()?;
        let curve = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for arguments in [
            format!("{curve} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"),
            format!(
                "-newkey rsa:2048 -subj /CN=broker -keyout broker.pem -out broker.pem {signed} -addext subjectAltName=IP:127.0.0.1"
            ),
            format!("{curve} -subj /O=Harbour/CN=ada -keyout ada.pem -out ada.pem {signed}"),
        ] {
            let line = format!("req -x509 -noenc -days 2 {arguments}");
            process::output(Command::new("openssl").args(line.split(' ')).current_dir(&files))?;
        }
        // Only Kafka needs PLAIN's users listed apart.
        let listed = if kind == Kind::Kafka { &[("ada", PASSWORD)][..] } else { &[] };
        let builder = World::builder(kind)
            .with_acls()
            .with_listener("SSL", "SSL", &[])
            .with_listener("MUTUAL", "SSL", &[])
            .with_listener("SASL_SSL", "SASL_SSL", listed)
            .set("listener.name.mutual.ssl.client.auth", "required")
            .set("ssl.principal.mapping.rules", "RULE:^CN=([^,]*),O=Harbour$/$1/,DEFAULT")
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", files.path().join("broker.pem").display())
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", files.path().join("ca.pem").display())
            .set("offsets.topic.num.partitions", 1);
        world.with_brokers(builder, 1, |world| {
            let site = Site { world, files: &files };
            site.tidelog(None, "users set ada", PASSWORD)?.success()?;
            let rights = "--allow-principal ada --operation All --resource-pattern-type prefixed --topic ada- --group ada-";
            // librdkafka looks for a coordinator even when it joins no group.
            site.tidelog(None, "acls add --allow-principal ada --operation Describe --group never-joined", "")?.success()?;
            site.tidelog(None, &format!("acls add {rights}"), "")?.success()?;
            test(&site)
        })
    }

    fn file(&self, name: &str) -> String {
        self.files.path().join(name).display().to_string()
    }

    /// A new topic that ada may use. Once it is served, so are the ACLs that were added before it.
    fn topic(&self, stem: &str) -> Result<String> {
        let (mut fixture, topic) = (self.world.fixture()?, format!("ada-{stem}"));
        fixture.0.tell("create_topic", json!({"topic": topic, "partitions": 1, "configs": {}}))?;
        fixture.await_range(&topic, 0, 0..0).map(|()| topic)
    }

    /// In the library's own words. franz-go's driver takes librdkafka's.
    fn settings(&self, library: Library, (listener, mechanism): Way, password: &str) -> Map<String, Value> {
        let (address, authority) = (self.world.listener(listener).to_string(), self.file("ca.pem"));
        let own = (listener == "MUTUAL").then(|| self.file("ada.pem"));
        let (user, password) = (mechanism.and(Some("ada")), mechanism.and(Some(password)));
        let protocol = if mechanism.is_some() { "SASL_SSL" } else { "SSL" };
        let module = if mechanism == Some("PLAIN") { "plain.Plain" } else { "scram.Scram" };
        let jaas = password.map(|password| {
            format!(r#"org.apache.kafka.common.security.{module}LoginModule required username="ada" password="{password}";"#)
        });
        let settings = match library {
            Java => json!({
                "bootstrap.servers": address, "security.protocol": protocol,
                "ssl.truststore.type": "PEM", "ssl.truststore.location": authority,
                "ssl.keystore.type": own.as_ref().and(Some("PEM")), "ssl.keystore.location": own,
                "sasl.mechanism": mechanism, "sasl.jaas.config": jaas,
            }),
            KafkaPython2 | KafkaPython3 => json!({
                "bootstrap_servers": address, "security_protocol": protocol,
                "ssl_cafile": authority, "ssl_certfile": own, "ssl_keyfile": own,
                "sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password,
            }),
            _ => json!({
                "bootstrap.servers": address, "security.protocol": protocol,
                "ssl.ca.location": authority, "ssl.certificate.location": own, "ssl.key.location": own,
                "sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password,
            }),
        };
        settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_null())
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect()
    }

    /// Gives the path of a file with those settings.
    fn properties(&self, library: Library, way: Way, password: &str) -> Result<String> {
        let settings = self.settings(library, way, password).into_iter();
        let lines = settings.map(|(key, value)| format!("{key}={}\n", value.as_str().unwrap_or_default()));
        fs::write(self.file("client.properties"), lines.collect::<String>())?;
        Ok(self.file("client.properties"))
    }

    /// As ada, or else as the operator. `line` is split at spaces.
    fn tidelog(&self, way: Option<Way>, line: &str, stdin: &str) -> Result<Finished> {
        let mut command = Command::new(&self.world.programs.tidelog);
        match way {
            Some(way) => command.args(["--command-config", &self.properties(Java, way, PASSWORD)?]),
            None => command.args(["-b", &self.world.bootstrap]),
        };
        finish(command.args(line.split(' ')), stdin)
    }
}

/// On the SSL listener a client is anonymous, which is a super user here.
fn is_ada(way: Way) -> bool {
    way.0 != "SSL"
}

fn expect_denial(said: &str) -> Result<()> {
    ensure!(said.to_lowercase().contains("authoriz"), "expected a lack of rights, got: {said}");
    Ok(())
}

fn every_way(site: &Site, library: Library) -> Result<()> {
    let (topic, private) = (site.topic("records")?, site.world.fixture()?.topic(1)?);
    let mut driver = site.world.driver(library.current())?;
    let (records, producer) = (numbered(0..5 * 400), Producer { idempotent: true, ..Producer::PLAIN });
    for (way, records) in WAYS.into_iter().zip(records.chunks(400)) {
        let mut check = || {
            driver.tell("configure", json!({"settings": site.settings(library, way, PASSWORD)}))?;
            expect_same("acknowledgements", &driver.produce(&topic, producer, records)?, &places(records))?;
            driver.expect_records(&topic, records)?;
            let request = json!({"topic": private, "codec": "none", "acks": "all", "idempotent": false, "records": numbered(0..1)});
            if is_ada(way) { expect_denial(&driver.refusal("produce", request)?) } else { Ok(()) }
        };
        check().with_context(|| format!("{way:?}"))?;
    }
    Ok(())
}

fn kcat(site: &Site) -> Result<()> {
    let (topic, private) = (site.topic("records")?, site.world.fixture()?.topic(1)?);
    let run = |way, password, line: &str, stdin: &str| {
        let file = site.properties(ConfluentKafka, way, password)?;
        finish(Command::new("kcat").args(["-F", &file]).args(line.split(' ')), stdin)
    };
    // Kafka 4.4 refuses the SCRAM of an old librdkafka.
    let is_scram = |way: &Way| way.1.is_some_and(|mechanism| mechanism.starts_with("SCRAM"));
    for way in WAYS.into_iter().filter(|way| site.world.kind == Kind::Tidelog || !is_scram(way)) {
        let (record, check) =
            (format!("{way:?}\n"), |line: &str, stdin: &str| run(way, PASSWORD, line, stdin)?.success());
        check(&format!("-m 60 -P -t {topic}"), &record)?;
        let read = check(&format!("-m 60 -G ada-group -X auto.offset.reset=earliest -c 1 {topic}"), "")?;
        expect_eq("what the group read next", read, record)?;
        if is_ada(way) {
            expect_denial(&check(&format!("-m 60 -L -t {private}"), "")?)?;
        }
    }
    eventually(|| {
        expect_contains("the refusal", &run(SCRAM, "wrong", "-m 1 -L", "")?.stderr, "Authentication failed")
    })
}

/// `kafka-configs.sh` and `kafka-acls.sh` make ada's login and rights, and our commands see the same.
fn kafkas_tools(site: &Site) -> Result<()> {
    let (mut tools, topic) = (Tools::start(site.world)?, site.world.fixture()?.topic(1)?);
    let as_ada = |tools: &mut Tools, password, class, line: &str| {
        let (address, file) = (site.world.listener(SCRAM.0), site.properties(Java, SCRAM, password)?);
        let line = format!("{line} --bootstrap-server {address} --command-config {file}");
        tools.invoke(class, &Vec::from_iter(line.split(' ')), "")
    };
    let user = "--entity-type users --entity-name ada";
    tools.run(
        "ConfigCommand",
        &format!("--alter {user} --add-config SCRAM-SHA-512=[iterations=5000,password=tide]"),
    )?;
    eventually(|| {
        expect_contains(
            "ada",
            &tools.run("ConfigCommand", &format!("--describe {user}"))?,
            "SCRAM-SHA-512=iterations=5000",
        )
    })?;
    let refused = as_ada(&mut tools, PASSWORD, "TopicCommand", "--list")?;
    expect_contains("the old password", &(refused.stdout + &refused.stderr), "Authentication failed")?;
    let expect_listed = |tools: &mut Tools, expected: bool| {
        eventually(|| {
            let listed = as_ada(tools, "tide", "TopicCommand", "--list")?.success()?;
            expect_eq("whether ada sees the topic", listed.contains(&topic), expected)
        })
    };
    expect_listed(&mut tools, false)?;

    let rights = format!("--allow-principal User:ada --consumer --topic {topic} --group billing");
    tools.run("AclCommand", &format!("--add {rights}"))?;
    expect_listed(&mut tools, true)?;
    let listed = tools.run("AclCommand", "--list --topic ada-orders --resource-pattern-type match")?;
    expect_contains(
        "ours, in Kafka's tool",
        &listed,
        "principal=User:ada, host=*, operation=ALL, permissionType=ALLOW",
    )?;
    let listed = site.tidelog(None, "acls list --group billing", "")?.success()?;
    expect_contains(
        "Kafka's, in ours",
        &Vec::from_iter(listed.split_whitespace()).join(" "),
        "Group billing Literal Allow Read * User:ada",
    )?;
    let refused = as_ada(&mut tools, "tide", "AclCommand", "--list")?;
    expect_contains("ada's listing", &(refused.stdout + &refused.stderr), "ClusterAuthorizationException")?;
    tools.run("AclCommand", &format!("--remove --force {rights}"))?;
    expect_listed(&mut tools, false)?;

    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        tools.run("ConfigCommand", &format!("--alter {user} --delete-config {mechanism}"))?;
    }
    eventually(|| {
        expect_eq("the users", site.tidelog(None, "users list", "")?.success()?.contains("ada"), false)
    })
}

fn own_commands(site: &Site) -> Result<()> {
    let topic = site.topic("records")?;
    for way in WAYS {
        let (record, run) =
            (format!("{way:?}\n"), |line: &str, stdin: &str| site.tidelog(Some(way), line, stdin)?.success());
        let check = || {
            run(&format!("produce {topic}"), &record)?;
            let read = run(&format!("consume {topic} --group ada-group --from start -n 1"), "")?;
            expect_eq("what the group read next", &read, &record)?;
            if is_ada(way) {
                expect_contains(
                    "the refusal",
                    &site.tidelog(Some(way), "acls list", "")?.stderr,
                    "tidelog acls add",
                )?;
            }
            anyhow::Ok(())
        };
        check().with_context(|| format!("{way:?}"))?;
    }
    for line in [
        "topics list",
        "groups --describe --group ada-group",
        "lag",
        "replay ada-group --to-earliest --execute",
    ] {
        expect_contains(line, &site.tidelog(Some(SCRAM), line, "")?.success()?, "ada-")?;
    }
    expect_contains(
        "the users",
        &site.tidelog(None, "users list", "")?.success()?,
        "SCRAM-SHA-256,SCRAM-SHA-512",
    )?;
    site.tidelog(None, "users remove ada", "")?.success()?;
    eventually(|| {
        expect_contains(
            "the refusal",
            &site.tidelog(Some(SCRAM), "topics list", "")?.stderr,
            "Authentication failed",
        )
    })
}
