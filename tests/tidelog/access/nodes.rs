//! How nodes prove themselves to each other.

use super::authority::Authority;
use super::{AUTHORIZER, Files, PASSWORD, basic, refusal_of};
use crate::broker::assert_mentions;
use crate::cli::shell::{Shell, lines};
use crate::support::cluster::Cluster;
use crate::support::eventually;

const SECRET: &str = "the secret of this cluster\n";
const OTHER_SECRET: &str = "the secret of another cluster\n";

fn give(cluster: &mut Cluster, id: i32, setting: String) {
    cluster.node(id).arguments.extend(["--set".to_owned(), setting]);
}

/// Starts a broker that has no vote, and waits for these words in its log or node 1's.
#[track_caller]
fn assert_turned_away(cluster: &mut Cluster, id: i32, settings: &[&str], words: &str) {
    cluster.prepare_node(id, &["--peer-listen", "127.0.0.1:0"]);
    settings.iter().for_each(|setting| give(cluster, id, setting.to_string()));
    let command = cluster.nodes[&id].command();
    cluster.node(id).spawn(command);
    let logs = || cluster.nodes[&id].log() + &cluster.nodes[&1].log();
    eventually(words, || logs().contains(words).then_some(()));
    cluster.node(id).kill();
}

fn node_count(cluster: &Cluster) -> usize {
    cluster.nodes[&1].client().ask(&crate::support::requests::metadata(&[])).brokers.len()
}

#[test]
fn only_a_node_that_knows_the_secret_joins_and_a_secret_can_be_changed() {
    let files = Files::new();
    let secret = |name: &str, text: &str| format!("peer.secret.file={}", files.write(name, text));
    let mut cluster = Cluster::start(1, &[&secret("old", SECRET)]);
    assert_turned_away(&mut cluster, 2, &[&secret("new", OTHER_SECRET)], "node 2 has another peer.secret");
    assert_turned_away(&mut cluster, 3, &["peer.secret.file="], "node 3 has no peer.secret");
    assert_eq!(node_count(&cluster), 1);

    give(&mut cluster, 1, secret("old-first", &[SECRET, OTHER_SECRET].concat()));
    give(&mut cluster, 2, secret("new-first", &[OTHER_SECRET, SECRET].concat()));
    cluster.restart(&[1, 2]);
    eventually("it has joined", || (node_count(&cluster) == 2).then_some(()));
}

#[test]
fn a_running_cluster_gets_its_first_secret_one_node_at_a_time() {
    let (files, mut cluster) = (Files::new(), Cluster::start(3, &[]));
    let secret = format!("peer.secret.file={}", files.write("secret", SECRET));
    for allows_strangers in [true, false] {
        for id in 1..=3 {
            give(&mut cluster, id, secret.clone());
            give(&mut cluster, id, format!("peer.allow.unauthenticated={allows_strangers}"));
            cluster.node(id).stop();
            cluster.restart(&[id]);
        }
    }
    Shell::aimed_at(cluster.bootstrap()).fill("orders", 0..1);
}

#[test]
fn off_loopback_a_secret_is_required_unless_the_operator_opts_out() {
    let files = Files::new();
    let mut cluster = Cluster::prepare(1, &[]);
    let exposed = format!("peer.listener={}", cluster.peers.replace("1=127.0.0.1", "0.0.0.0"));
    let said = refusal_of(&[&format!("peers={}", cluster.peers), &exposed]);
    assert_mentions(&said, &["could pose as a node", "peer.secret.file", "peer.allow.unauthenticated=true"]);

    give(&mut cluster, 1, exposed);
    give(&mut cluster, 1, format!("peer.secret.file={}", files.write("secret", SECRET)));
    cluster.restart(&[1]);
    assert!(!cluster.nodes[&1].log().contains("taken for a node"));

    give(&mut cluster, 1, "peer.secret.file=".into());
    give(&mut cluster, 1, "peer.allow.unauthenticated=true".into());
    cluster.restart(&[1]);
    assert_mentions(&cluster.nodes[&1].log(), &["taken for a node"]);
}

#[test]
fn with_tls_between_nodes_records_users_and_a_visitors_rights_reach_every_node() {
    let (files, authority) = (Files::new(), Authority::new("first"));
    let mut cluster = Cluster::start(
        3,
        &[
            AUTHORIZER,
            "super.users=User:ANONYMOUS",
            "security.inter.broker.protocol=SSL",
            "ssl.client.auth=required",
            &format!("ssl.keystore.location={}", files.write("keystore.pem", authority.keystore("node"))),
            &format!("ssl.truststore.location={}", files.write("truststore.pem", authority.truststore())),
            &format!("peer.secret.file={}", files.write("secret", SECRET)),
        ],
    );
    let operator = Shell::aimed_at(cluster.bootstrap());
    operator.fill("orders", 0..20_000);
    operator.ok("consume orders --group billing -n 5");
    operator.pipe(PASSWORD, "users set ada").ok();
    operator.ok("acls add --allow-principal ada --operation Describe --topic orders --group billing");
    let visit = |cluster: &Cluster, id, method, route| {
        cluster.nodes[&id].site().request(method, route, &[&basic("ada", PASSWORD)], "").0
    };
    for id in 1..=3 {
        eventually("the node shows the group", || {
            (visit(&cluster, id, "GET", "/groups/billing") == 200).then_some(())
        });
        let refused = [("GET", "/topics/orders/0/0"), ("POST", "/groups/billing/pause")];
        assert_eq!(refused.map(|(method, route)| visit(&cluster, id, method, route)), [403; 2]);
    }
    operator.ok("acls add --allow-principal ada --consumer --topic orders --group billing");
    for id in 1..=3 {
        eventually("the node shows the record", || {
            (visit(&cluster, id, "GET", "/topics/orders/0/0") == 200).then_some(())
        });
    }

    let foreign = files.write("foreign.pem", Authority::new("other").keystore("node"));
    assert_turned_away(
        &mut cluster,
        4,
        &[&format!("ssl.keystore.location={foreign}")],
        "not signed by an authority",
    );
    assert_turned_away(&mut cluster, 5, &["security.inter.broker.protocol=PLAINTEXT"], "TLS");
    cluster.node(1).kill();
    assert_eq!(operator.ok("consume orders --from start --until end"), lines(0..20_000));
}
