//! The classic group protocol, one rule at a time.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::messages::{ApiKey, LeaveGroupRequest};

use super::member::{MIN_SESSION_TIMEOUT_MS, Member, gather, stabilise};
use super::{Scenario, text};
use crate::diff::session::Session;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("group timeouts", ApiKey::JoinGroup, timeouts),
    Scenario::new("group rebalances", ApiKey::JoinGroup, rebalances),
    Scenario::new("group static members", ApiKey::JoinGroup, static_members).since(5),
    Scenario::new("group bad joins", ApiKey::JoinGroup, bad_joins),
    Scenario::new("group syncs", ApiKey::SyncGroup, syncs),
    Scenario::new("group heartbeats", ApiKey::Heartbeat, heartbeats),
    Scenario::new("group leaves", ApiKey::LeaveGroup, leaves),
];

const SHORT_MS: i32 = 2000;

type Change = fn(&mut Member);

/// Ways of not being the member that the group knows.
pub const IMPOSTORS: [(&str, Change); 7] = [
    ("old generation", |member| member.generation -= 1),
    ("future generation", |member| member.generation += 1),
    ("no generation", |member| member.generation = -1),
    ("unknown member", |member| member.id = text("stranger")),
    ("no member id", |member| member.id = text("")),
    ("unknown group", |member| member.group += "-unknown"),
    ("no group id", |member| member.group.clear()),
];

pub fn changed(member: &Member, change: Change) -> Member {
    let mut member = member.clone();
    change(&mut member);
    member
}

/// Takes a group of two through its states, calling `visit` with the follower in each.
pub fn in_each_state(s: &mut Session, visit: impl Fn(&mut Session, &Member) -> Result<()>) {
    for state in ["completing", "stable", "preparing", "empty"] {
        s.part(state, |s| {
            let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
            gather(s, &mut [&mut a, &mut b])?;
            if state != "completing" {
                a.sync(s)?;
            }
            let _join = if state == "preparing" { Some(a.join_and_wait(s)?) } else { None };
            if state == "empty" {
                a.leave(s)?;
                b.leave(s)?;
            }
            visit(s, &b)?;
            b.describe_group(s)
        });
    }
}

fn bad_joins(s: &mut Session) -> Result<()> {
    let changes: [(&str, Change); 10] = [
        ("no group id", |member| member.group.clear()),
        ("unknown member", |member| member.id = text("stranger")),
        ("session too short", |member| member.session_timeout_ms = MIN_SESSION_TIMEOUT_MS - 1),
        ("session too long", |member| member.session_timeout_ms = 1_800_001),
        ("session negative", |member| member.session_timeout_ms = -1),
        ("no protocols", |member| member.protocols = &[]),
        ("no protocol type", |member| member.protocol_type = ""),
        ("another protocol type", |member| member.protocol_type = "connect"),
        ("another protocol", |member| member.protocols = &["sticky"]),
        ("nameless protocol", |member| member.protocols = &[""]),
    ];
    for (label, change) in changes {
        s.part(format!("{label}, first"), |s| {
            let mut member = changed(&Member::new(s, "a"), change);
            member.join(s)?;
            Member::new(s, "a").describe_group(s)
        });
        s.part(format!("{label}, second"), |s| {
            let mut a = Member::new(s, "a");
            stabilise(s, &mut [&mut a])?;
            changed(&Member::new(s, "b"), change).join(s)?;
            a.heartbeat(s).map(drop)
        });
    }
    s.part("no client id", |s| {
        s.client_id = None;
        let member = Member::new(s, "a");
        s.call("join", &member.join_request())?;
        member.describe_group(s)
    });
    Ok(())
}

fn rebalances(s: &mut Session) -> Result<()> {
    s.part("the most votes win", |s| {
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| Member::new(s, name));
        a.protocols = &["range", "sticky", "roundrobin"];
        b.protocols = &["own", "sticky", "range"];
        c.protocols = &["roundrobin", "sticky", "range"];
        stabilise(s, &mut [&mut a, &mut b, &mut c])?;
        a.describe_group(s)
    });
    s.part("joining again unchanged", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        gather(s, &mut [&mut a, &mut b])?;
        b.join(s)?;
        a.join(s)?;
        a.sync(s)?;
        b.join(s)?;
        a.heartbeat(s)?;
        a.join_and_wait(s)?;
        b.heartbeat(s).map(drop)
    });
    s.part("a follower's new subscription", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        stabilise(s, &mut [&mut a, &mut b])?;
        b.topics.push("another".to_owned());
        let join = b.join_and_wait(s)?;
        a.heartbeat(s)?;
        a.join(s)?;
        b.finish_join(s, join)
    });
    s.part("a newcomer while syncing", |s| {
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| Member::new(s, name));
        gather(s, &mut [&mut a, &mut b])?;
        let mut sync = s.start("b syncs", &b.sync_request())?;
        s.glance(&mut sync);
        c.join_and_wait(s)?;
        s.finish(sync)?;
        a.sync(s)
    });
    s.part("a lone member changes protocol", |s| {
        let mut a = Member::new(s, "a");
        stabilise(s, &mut [&mut a])?;
        a.protocols = &["sticky"];
        a.join(s)?;
        a.protocols = &["range", "sticky"];
        a.join(s)?;
        a.leave(s)?;
        Member { protocol_type: "connect", ..a.restarted() }.join(s)?;
        a.describe_group(s)
    });
    if s.version(ApiKey::JoinGroup) >= 4 {
        s.part("an id handed out holds the join open", |s| {
            let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
            stabilise(s, &mut [&mut a])?;
            b.id = s.call("b asks for an id", &b.join_request())?.member_id;
            b.heartbeat(s)?;
            let join = a.join_and_wait(s)?;
            b.leave(s)?;
            a.finish_join(s, join)
        });
    }
    Ok(())
}

fn timeouts(s: &mut Session) -> Result<()> {
    // Version 0 has no rebalance timeout, and uses the session's.
    let has_rebalance_timeout = s.version(ApiKey::JoinGroup) >= 1;
    s.part("a session ends", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        b.session_timeout_ms = SHORT_MS;
        stabilise(s, &mut [&mut a, &mut b])?;
        a.join(s)?;
        b.heartbeat(s)?;
        a.describe_group(s)
    });
    s.part("the leader does not come back in time", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        (a.rebalance_timeout_ms, b.rebalance_timeout_ms) = (SHORT_MS, SHORT_MS);
        if !has_rebalance_timeout {
            a.session_timeout_ms = SHORT_MS;
        }
        stabilise(s, &mut [&mut a])?;
        b.join(s)?;
        a.heartbeat(s).map(drop)
    });
    if has_rebalance_timeout {
        s.part("the leader never syncs", |s| {
            let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
            (a.rebalance_timeout_ms, b.rebalance_timeout_ms) = (SHORT_MS, SHORT_MS);
            gather(s, &mut [&mut a, &mut b])?;
            b.sync(s)?;
            a.heartbeat(s).map(drop)
        });
    }
    if s.version(ApiKey::JoinGroup) >= 4 {
        s.part("an id handed out expires", |s| {
            let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
            stabilise(s, &mut [&mut a])?;
            b.session_timeout_ms = SHORT_MS / 2;
            b.id = s.call("b asks for an id", &b.join_request())?.member_id;
            a.join(s)?;
            b.join(s)
        });
    }
    if s.version(ApiKey::JoinGroup) >= 5 {
        s.part("a static member misses the rebalance", |s| {
            let (mut a, mut b) = (Member::new_static(s, "a"), Member::new_static(s, "b"));
            (a.rebalance_timeout_ms, b.rebalance_timeout_ms) = (SHORT_MS, SHORT_MS);
            stabilise(s, &mut [&mut a])?;
            b.join(s)?;
            a.heartbeat(s)?;
            a.describe_group(s)
        });
    }
    Ok(())
}

fn static_members(s: &mut Session) -> Result<()> {
    for (who, state) in
        ["leader", "follower"].into_iter().flat_map(|who| [(who, "stable"), (who, "completing")])
    {
        s.part(format!("the {who} restarts while {state}"), |s| {
            let topic = s.topic("t", 1, &[])?;
            let (mut a, mut b) = (Member::new_static(s, "a"), Member::new_static(s, "b"));
            if state == "stable" {
                stabilise(s, &mut [&mut a, &mut b])
            } else {
                gather(s, &mut [&mut a, &mut b])
            }?;
            let (mut old, mut other) = if who == "leader" { (a, b) } else { (b, a) };
            let mut new = old.restarted();
            if state == "stable" {
                new.join(s)?;
                new.sync(s)?;
            } else {
                let join = new.join_and_wait(s)?;
                other.join(s)?;
                new.finish_join(s, join)?;
            }
            other.heartbeat(s)?;
            old.heartbeat(s)?;
            old.sync(s)?;
            old.commit(s, &topic, 1)?;
            old.join(s)?;
            old.leave(s)?;
            new.describe_group(s)
        });
    }
    s.part("a restart ends the old self's wait", |s| {
        let (mut a, mut b) = (Member::new_static(s, "a"), Member::new_static(s, "b"));
        stabilise(s, &mut [&mut a])?;
        let join = b.join_and_wait(s)?;
        b.restarted().join_and_wait(s)?;
        s.finish(join).map(drop)
    });
    let changes: [(&str, Change); 3] = [
        ("a new subscription", |member| member.topics.push("another".to_owned())),
        ("a new favourite protocol", |member| member.protocols = &["sticky", "range"]),
        ("another's instance id", |member| member.instance = Some(text("instance-z"))),
    ];
    for (label, change) in changes {
        s.part(format!("back with {label}"), |s| {
            let mut a = Member::new_static(s, "a");
            stabilise(s, &mut [&mut a])?;
            let mut join = changed(&a.restarted(), change).start_join(s)?;
            s.glance(&mut join);
            a.describe_group(s)
        });
    }
    s.part("half an identity", |s| {
        let mut a = Member::new_static(s, "a");
        stabilise(s, &mut [&mut a])?;
        Member { instance: None, ..a.clone() }.heartbeat(s)?;
        let mut stranger = Member { instance: Some(text("instance-z")), ..a.clone() };
        stranger.heartbeat(s)?;
        stranger.join(s)
    });
    Ok(())
}

fn syncs(s: &mut Session) -> Result<()> {
    in_each_state(s, |s, b| {
        for (label, change) in IMPOSTORS {
            s.call(label, &changed(b, change).sync_request())?;
        }
        let mut sync = s.start("b syncs", &b.sync_request())?;
        s.glance(&mut sync);
        Ok(())
    });
    s.part("assignments missing and spare", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        gather(s, &mut [&mut a, &mut b])?;
        let mut sync = s.start("b syncs", &b.sync_request())?;
        s.glance(&mut sync);
        ensure!(a.followers.len() == 2, "the leader was not told of both members");
        a.followers[1].0 = text("stranger");
        a.sync(s)?;
        s.finish(sync)?;
        a.followers.clear();
        a.sync(s)?;
        a.describe_group(s)
    });
    s.part("naming the protocol", |s| {
        let mut a = Member::new(s, "a");
        a.join(s)?;
        s.call("not at all", &a.sync_request().with_protocol_name(None))?;
        for (kind, name) in [("connect", "range"), ("consumer", "sticky"), ("consumer", "range")] {
            let sync =
                a.sync_request().with_protocol_type(Some(text(kind))).with_protocol_name(Some(text(name)));
            s.call(format!("{kind} {name}"), &sync)?;
        }
        Ok(())
    });
    Ok(())
}

fn heartbeats(s: &mut Session) -> Result<()> {
    in_each_state(s, |s, b| {
        for (label, change) in IMPOSTORS {
            s.call(label, &changed(b, change).heartbeat_request())?;
        }
        b.heartbeat(s).map(drop)
    });
    s.part("keep a session alive, and only they do", |s| {
        let mut a = Member { session_timeout_ms: SHORT_MS, ..Member::new(s, "a") };
        stabilise(s, &mut [&mut a])?;
        for pause_ms in [SHORT_MS / 3; 4].into_iter().chain([SHORT_MS * 3 / 2]) {
            sleep(Duration::from_millis(pause_ms as u64));
            a.heartbeat(s)?;
        }
        a.describe_group(s)
    });
    Ok(())
}

fn leaves(s: &mut Session) -> Result<()> {
    in_each_state(s, |s, b| {
        // A leave names no generation, so the first three would be the member itself.
        IMPOSTORS[3..].iter().try_for_each(|&(_, change)| changed(b, change).leave(s))?;
        b.leave(s)?;
        b.leave(s)
    });
    s.part("while its own join waits", |s| {
        let (mut a, mut b) = (Member::new(s, "a"), Member::new(s, "b"));
        stabilise(s, &mut [&mut a, &mut b])?;
        let join = a.join_and_wait(s)?;
        a.leave(s)?;
        s.finish(join)?;
        b.join(s)
    });
    if s.version(ApiKey::LeaveGroup) >= 3 {
        s.part("several, by instance id", |s| {
            let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| Member::new_static(s, name));
            stabilise(s, &mut [&mut a, &mut b, &mut c])?;
            let request = LeaveGroupRequest::default().with_group_id(text(&a.group));
            s.call("nobody", &request)?;
            let members = vec![
                a.identity().with_member_id(text("stranger")),
                b.identity().with_member_id(text("")),
                c.identity().with_group_instance_id(None),
                c.identity().with_member_id(text("")).with_group_instance_id(Some(text("instance-z"))),
            ];
            s.call("several", &request.with_members(members))?;
            a.describe_group(s)
        });
    }
    Ok(())
}
