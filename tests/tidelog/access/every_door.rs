//! Every API, call and HTTP route: with no login, with too few rights, and with just enough.
//!
//! Each test asks the broker what it serves, and fails for anything that its table lacks.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{ApiKey, CreateAclsRequest, DeleteAclsRequest};
use serde_json::{Value, json};
use tidelog_access::Kind::{self, Cluster, Group, Topic, TransactionalId};
use tidelog_access::Operation::{self, *};
use tidelog_access::{CLUSTER_NAME, On, Permission, Reach};
use tidelog_wire::extension::KEY;

use self::Door::{Hides, Open, Refuses};
use super::{Secured, basic};
use crate::broker::member::{GROUP, Member};
use crate::broker::samples::{sample, served};
use crate::support::batches::plain;
use crate::support::http::Hook;
use crate::support::requests::{self, text};
use crate::support::transactor::Transactor;
use crate::support::wire::{Client, framed};

type Right = (Operation, Kind);

#[derive(Clone, Copy)]
enum Door {
    /// A login is enough.
    Open,
    /// Unless the caller has all of these.
    Refuses(&'static [Right]),
    /// It answers, but leaves this name out unless the caller has all of these.
    Hides(&'static str, &'static [Right]),
}

const READ_GROUP: Door = Refuses(&[(Read, Group)]);
const COMMIT: Door = Refuses(&[(Read, Group), (Read, Topic)]);
const SEE_GROUP: Door = Refuses(&[(Describe, Group)]);
const SEE_TOPIC: Door = Refuses(&[(Describe, Topic)]);
const SEE_CLUSTER: Door = Refuses(&[(Describe, Cluster)]);
const ALTER_CLUSTER: Door = Refuses(&[(Alter, Cluster)]);
const HIDES_GROUP: Door = Hides(GROUP, &[(Describe, Group)]);
const HIDES_TOPIC: Door = Hides("orders", &[(Describe, Topic)]);

/// `None` for the requests that are the login.
fn api(key: ApiKey, version: i16) -> Option<Door> {
    use ApiKey as K;
    Some(match key {
        K::SaslHandshake | K::SaslAuthenticate => return None,
        K::ApiVersions | K::DescribeCluster => Open,

        K::Produce => Refuses(&[(Write, Topic)]),
        K::Fetch | K::DescribeProducers => Refuses(&[(Read, Topic)]),
        K::ListOffsets | K::Metadata | K::OffsetForLeaderEpoch | K::DescribeTopicPartitions => SEE_TOPIC,
        K::CreateTopics => Refuses(&[(Create, Topic)]),
        K::DeleteTopics | K::DeleteRecords => Refuses(&[(Delete, Topic)]),
        K::CreatePartitions => Refuses(&[(Alter, Topic)]),
        K::DescribeConfigs => Refuses(&[(DescribeConfigs, Topic)]),
        K::AlterConfigs | K::IncrementalAlterConfigs => Refuses(&[(AlterConfigs, Topic)]),

        K::JoinGroup | K::SyncGroup | K::Heartbeat | K::LeaveGroup => READ_GROUP,
        K::ConsumerGroupHeartbeat => Refuses(&[(Read, Group), (Describe, Topic)]),
        K::OffsetCommit => COMMIT,
        K::OffsetFetch => Refuses(&[(Describe, Group), (Describe, Topic)]),
        K::ConsumerGroupDescribe => Refuses(&[(Describe, Group), (Describe, Topic)]),
        K::FindCoordinator | K::DescribeGroups => SEE_GROUP,
        K::ListGroups => HIDES_GROUP,
        K::DeleteGroups => Refuses(&[(Delete, Group)]),
        K::OffsetDelete => Refuses(&[(Delete, Group), (Read, Topic)]),

        K::InitProducerId => Refuses(&[(IdempotentWrite, Cluster)]),
        K::AddPartitionsToTxn if version < 4 => Refuses(&[(Write, TransactionalId), (Write, Topic)]),
        K::AddPartitionsToTxn => Refuses(&[(ClusterAction, Cluster)]),
        K::AddOffsetsToTxn => Refuses(&[(Write, TransactionalId), (Read, Group)]),
        K::TxnOffsetCommit => Refuses(&[(Write, TransactionalId), (Read, Group), (Read, Topic)]),
        K::EndTxn => Refuses(&[(Write, TransactionalId)]),
        K::DescribeTransactions => Refuses(&[(Describe, TransactionalId)]),
        K::ListTransactions => Hides(TRANSACTOR, &[(Describe, TransactionalId)]),

        K::DescribeLogDirs if version < 3 => Hides("orders", &[(Describe, Cluster)]),
        K::DescribeAcls | K::DescribeUserScramCredentials | K::DescribeLogDirs => SEE_CLUSTER,
        K::DescribeQuorum | K::ListPartitionReassignments => SEE_CLUSTER,
        K::ListConfigResources | K::DescribeClientQuotas => Refuses(&[(DescribeConfigs, Cluster)]),
        K::AlterClientQuotas => Refuses(&[(AlterConfigs, Cluster)]),
        K::CreateAcls | K::DeleteAcls | K::AlterUserScramCredentials | K::WriteTxnMarkers => ALTER_CLUSTER,
        K::ElectLeaders | K::AlterPartitionReassignments => ALTER_CLUSTER,
        K::UnregisterBroker | K::AddRaftVoter | K::RemoveRaftVoter => ALTER_CLUSTER,
        other => panic!("{other:?} is served, so this table must say who may send it"),
    })
}

/// With arguments for it.
fn call(name: &str) -> (Door, Value) {
    let group = json!({"group": GROUP});
    match name {
        "lag" => (HIDES_GROUP, json!({"brief": false})),
        "lag-history" | "GetHistory" | "GetStatus" => (SEE_GROUP, group),
        "GetPositions" => (SEE_GROUP, json!({"group": GROUP, "as_of_ms": 0})),
        "GetSkips" => (Hides(GROUP, &[(Describe, Group), (Describe, Topic)]), json!({})),
        "DismissSkip" => (READ_GROUP, json!({"group": GROUP, "id": 999})),
        "Pause" | "Resume" | "CancelReplay" | "Evict" => (COMMIT, group),
        "StartReplay" => {
            (COMMIT, json!({"group": GROUP, "targets": [{"topic": "orders", "partition": 0, "to": 1}]}))
        }
        "alerts" => (SEE_CLUSTER, json!({})),
        "alert" => (ALTER_CLUSTER, json!({"remove": "absent"})),
        other => panic!("the call {other} is served, so this table must say who may make it"),
    }
}

/// With the status for a visitor who has the rights. Those who lack them get 403 where it refuses.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, Door, u16)] = &[
    ("GET", "/metrics", HIDES_GROUP, 200),
    ("GET", "/api/v1", Open, 200),
    ("GET", "/api/v1/", Open, 200),
    ("GET", "/api/v1/openapi.json", Open, 200),
    ("GET", "/api/v1/lag", HIDES_GROUP, 200),
    ("GET", "/api/v1/lag/{group}", SEE_GROUP, 200),
    ("GET", "/api/v1/lag/{group}/history", SEE_GROUP, 200),
    ("GET", "/api/v1/skips", Hides(GROUP, &[(Describe, Group), (Describe, Topic)]), 200),
    ("GET", "/api/v1/cluster", HIDES_TOPIC, 200),
    ("POST", "/api/v1/alerts", ALTER_CLUSTER, 204),
    ("GET", "/api/v1/alerts", SEE_CLUSTER, 200),
    ("POST", "/api/v1/alerts/{name}/test", ALTER_CLUSTER, 204),
    ("GET", "/alerts", SEE_CLUSTER, 200),
    ("DELETE", "/api/v1/alerts/{name}", ALTER_CLUSTER, 204),
    ("GET", "/burrow/admin", Open, 200),
    ("GET", "/v3/kafka", Open, 200),
    ("GET", "/v3/kafka/{cluster}", Open, 200),
    ("GET", "/v3/kafka/{cluster}/topic", HIDES_TOPIC, 200),
    ("GET", "/v3/kafka/{cluster}/topic/{name}", Hides("offsets", &[(Describe, Topic)]), 200),
    ("GET", "/v3/kafka/{cluster}/topic/{name}/consumers", Hides(GROUP, &[(Describe, Group), (Describe, Topic)]), 200),
    ("GET", "/v3/kafka/{cluster}/consumer", HIDES_GROUP, 200),
    ("GET", "/v3/kafka/{cluster}/consumer/{name}", SEE_GROUP, 200),
    ("GET", "/v3/kafka/{cluster}/consumer/{name}/status", SEE_GROUP, 200),
    ("GET", "/v3/kafka/{cluster}/consumer/{name}/lag", SEE_GROUP, 200),
    ("GET", "/", HIDES_GROUP, 200),
    ("GET", "/groups", HIDES_GROUP, 200),
    ("GET", "/groups/{group}", SEE_GROUP, 200),
    ("GET", "/skips", Hides(GROUP, &[(Describe, Group), (Describe, Topic)]), 200),
    ("GET", "/groups/{group}/replay?to=earliest", SEE_GROUP, 200),
    ("POST", "/groups/{group}/pause", COMMIT, 303),
    ("POST", "/groups/{group}/resume", COMMIT, 303),
    ("POST", "/groups/{group}/cancel", COMMIT, 400),
    ("POST", "/groups/{group}/dismiss?id=999", READ_GROUP, 400),
    ("POST", "/groups/{group}/replay?to=earliest&topic=orders", COMMIT, 303),
    ("GET", "/topics", Hides("topics/orders", &[(Describe, Topic)]), 200),
    ("GET", "/topics/{topic}", Hides(RECORD, &[(Read, Topic)]), 200),
    ("GET", "/topics/{topic}/{partition}/{offset}", Refuses(&[(Read, Topic)]), 200),
    ("GET", "/nodes", Open, 200),
    ("GET", "/assets/layout.css", Open, 200),
    ("GET", "/assets/parts.css", Open, 200),
    ("GET", "/assets/chart.js", Open, 200),
    ("GET", "/assets/console.js", Open, 200),
    ("GET", "/assets/icon.svg", Open, 200),
];

const TRANSACTOR: &str = "nobody-else";
const RECORD: &str = "a private record";

/// The names that the samples use, as prefixes.
fn names(kind: Kind) -> &'static [&'static str] {
    match kind {
        Topic => &["orders"],
        Group => &[GROUP, "modern", "orders-"],
        TransactionalId => &["nobody"],
        _ => &[CLUSTER_NAME],
    }
}

fn denial(kind: Kind) -> i16 {
    let on = match kind {
        Topic => On::Topic(""),
        Group => On::Group(""),
        TransactionalId => On::TransactionalId(""),
        _ => On::Cluster,
    };
    on.denied().code()
}

struct Scene {
    secured: Secured,
    operator: Client,
    topic: requests::Topic,
}

/// What came back, and the kinds of resource that it says are denied.
struct Answer {
    text: String,
    denied: Vec<Kind>,
}

impl Answer {
    /// A refusal holds `before`, its code, and a comma or a space.
    fn of(text: String, before: &str) -> Self {
        let says = |kind: &Kind| {
            [',', ' '].iter().any(|end| text.contains(&format!("{before}{}{end}", denial(*kind))))
        };
        Self { denied: [Topic, Group, Cluster, TransactionalId].into_iter().filter(says).collect(), text }
    }
}

impl Scene {
    /// `billing` has skipped a record of `orders`.
    fn new() -> Self {
        let secured = Secured::start(&[]);
        let mut operator = secured.broker.client();
        let topic = operator.create_topic("orders", 3, &[]);
        operator.produce(&topic, 0, &plain(&[RECORD; 3])).unwrap();
        operator.find_coordinator(GROUP);
        operator.commit(&requests::commit(GROUP, &topic, 0, 0)).unwrap();
        secured.operator.ok("replay billing --skip orders:0:0 --execute");
        Self { secured, operator, topic }
    }

    /// Leaves ada with these and no others.
    fn grant(&mut self, rights: &[Right]) {
        const ANY: i8 = 1;
        let all = DeleteAclsFilter::default().with_resource_name_filter(None).with_host_filter(None);
        let all = all.with_resource_type_filter(ANY).with_pattern_type_filter(ANY).with_operation(ANY);
        let all = all.with_permission_type(ANY).with_principal_filter(Some(text("User:ada")));
        self.operator.ask(&DeleteAclsRequest::default().with_filters(vec![all]));
        let acls = rights.iter().flat_map(|&(operation, kind)| {
            let acl = AclCreation::default().with_principal(text("User:ada")).with_host(text("*"));
            let acl = acl.with_resource_type(kind as i8).with_resource_pattern_type(Reach::Prefixed as i8);
            let acl = acl.with_operation(operation as i8).with_permission_type(Permission::Allow as i8);
            names(kind).iter().map(move |name| acl.clone().with_resource_name(text(name)))
        });
        let reply = self.operator.ask(&CreateAclsRequest::default().with_creations(acls.collect()));
        assert!(reply.results.iter().all(|it| it.error_code == 0), "{reply:?}");
    }

    /// Knocks with no rights, with each one missing or cut down to looking, and last with all that are needed.
    fn try_door(&mut self, what: &str, door: Door, mut knock: impl FnMut(&mut Self) -> Answer) -> Answer {
        let needed = match door {
            Open => &[][..],
            Refuses(needed) | Hides(_, needed) => needed,
        };
        let mut too_few = Vec::from_iter((needed.len() > 1).then(Vec::new));
        for &(operation, kind) in needed {
            let others = Vec::from_iter(needed.iter().copied().filter(|it| *it != (operation, kind)));
            too_few.extend((operation != Describe).then(|| [&others[..], &[(Describe, kind)]].concat()));
            too_few.push(others);
        }
        for rights in too_few {
            self.grant(&rights);
            let Answer { text, denied } = knock(self);
            let is_kept_out = match door {
                Hides(name, _) => !text.contains(name),
                _ => needed.iter().any(|it| !rights.contains(it) && denied.contains(&it.1)),
            };
            assert!(is_kept_out, "{what} with only {rights:?}: {text}");
        }
        self.grant(needed);
        let answer = knock(self);
        let is_whole = if let Hides(name, _) = door { answer.text.contains(name) } else { true };
        assert!(answer.denied.is_empty() && is_whole, "{what} with {needed:?}: {}", answer.text);
        answer
    }
}

fn exchange(client: &mut Client, request: &[u8]) -> Option<bytes::Bytes> {
    client.write(&framed(request));
    client.read_frame()
}

#[test]
fn every_api_needs_a_login_and_kafkas_rights() {
    let mut scene = Scene::new();
    let (member, mut ada) = (Member::new(&scene.secured.broker), scene.secured.ada());
    Transactor::start(&mut scene.operator, TRANSACTOR, 60_000);
    scene.operator.create_topic("orders-1", 1, &[]);
    let apis = served(&mut scene.operator);

    let looks = [
        "topics list",
        "topics describe orders",
        "config topic orders",
        "acls list",
        "users list",
        "groups --list",
    ];
    let state = |scene: &Scene| looks.map(|line| scene.secured.operator.ok(line));
    let before = state(&scene);
    for &(key, version) in &apis {
        let request = sample(key, version, &scene.topic, &member).request;
        let is_answered = exchange(&mut scene.secured.stranger(), &request).is_some();
        assert_eq!(
            is_answered,
            matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake),
            "{key:?} v{version}"
        );
        api(key, version).inspect(|_| drop(exchange(&mut ada, &request).unwrap()));
    }
    assert_eq!(state(&scene), before, "a refused request changed something");
    assert_eq!(scene.operator.bounds(&scene.topic, 0), (0, 3));

    for (key, version) in apis {
        let Some(door) = api(key, version) else { continue };
        let sample = sample(key, version, &scene.topic, &member);
        // An earlier sample may have deleted the group.
        scene.operator.commit(&requests::commit(GROUP, &scene.topic, 0, 1)).unwrap();
        scene.try_door(&format!("{key:?} v{version}"), door, |_| {
            let reply = (sample.check_reply)(exchange(&mut ada, &sample.request).unwrap());
            // A topic is created without the right to see its settings.
            Answer::of(reply.replace("topic_config_error_code", "settings"), "error_code: ")
        });
    }
}

#[test]
fn every_call_of_our_own_needs_a_login_and_its_rights() {
    let mut scene = Scene::new();
    let mut ada = scene.secured.ada();
    for name in tidelog_broker::CALLS {
        let (door, arguments) = call(name);
        let header = [&KEY.to_be_bytes()[..], &[0, 0, 0, 0, 0, 1, 0, 0, 0, name.len() as u8]].concat();
        let request = [&header, name.as_bytes(), arguments.to_string().as_bytes()].concat();
        assert_eq!(exchange(&mut scene.secured.stranger(), &request), None, "{name}");
        let answer = scene.try_door(name, door, |_| {
            Answer::of(String::from_utf8_lossy(&exchange(&mut ada, &request).unwrap()).into(), r#"{"Err":["#)
        });
        assert!(!answer.text.contains(&format!("{name}: ")), "the arguments are wrong: {}", answer.text);
    }
}

fn filled(path: &str) -> String {
    let name = [("/topic/", "orders"), ("/consumer/", GROUP)].into_iter().find(|it| path.contains(it.0));
    let name = name.map_or("behind", |it| it.1);
    let values = [("{group}", GROUP), ("{topic}", "orders"), ("{name}", name), ("{cluster}", "local")];
    let values = values.into_iter().chain([("{partition}", "0"), ("{offset}", "0")]);
    values.fold(path.to_owned(), |path, (place, value)| path.replace(place, value))
}

#[test]
fn every_route_needs_a_login_and_its_rights() {
    let (mut scene, hook) = (Scene::new(), Hook::start());
    let site = scene.secured.broker.site();
    // A router shows its paths in no other way.
    let router = format!("{:?}", tidelog_web::unguarded_routes());
    let paths =
        Vec::from_iter(router.split('"').filter(|it| it.starts_with('/') && !it.contains("__private")));
    assert!(paths.contains(&"/metrics") && paths.contains(&"/groups/{group}/pause"), "{router}");
    for path in paths {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            let is_listed = ROUTES.iter().any(|it| it.0 == method && it.1.split('?').next() == Some(path));
            let is_served = scene.secured.visit(method, &filled(path), "").0 != 405;
            assert_eq!(is_listed, is_served, "the table must list exactly what is served: {method} {path}");
        }
    }
    assert_eq!(["/healthz", "/readyz"].map(|probe| scene.secured.broker.get(probe)), [200; 2]);

    let rule =
        json!({"name": "behind", "condition": {"lag": 5}, "receiver": {"webhook": hook.url}}).to_string();
    for &(method, path, door, expected) in ROUTES {
        let (route, what) = (filled(path), format!("{method} {path}"));
        let body = if (method, path) == ("POST", "/api/v1/alerts") { &rule } else { "" };
        assert_eq!(site.request(method, &route, &[], body).0, 401, "{what}");
        let mut status = 0;
        let answer = scene.try_door(&what, door, |scene| {
            let text;
            (status, text) = scene.secured.visit(method, &route, body);
            let denied = if status == 403 { vec![Topic, Group, Cluster] } else { Vec::new() };
            Answer { text, denied }
        });
        assert_eq!(status, expected, "{what}: {}", answer.text);
    }
    for (user, password) in [("ada", "wrong"), ("ANONYMOUS", ""), ("", "")] {
        assert_eq!(site.request("GET", "/metrics", &[&basic(user, password)], "").0, 401, "{user}");
    }
}
