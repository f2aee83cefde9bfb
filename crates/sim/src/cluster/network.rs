//! Links between brokers: ordered streams that may stall, repeat a message, or break and lose their tail.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use tidelog_replica::{Message, Outgoing, Received, Shipment};

use super::node::{Place, Run, broker};
use super::{Event, Task, World};
use crate::run::note;

const DIAL_AGAIN_MS: u64 = 100;

pub struct Network {
    links: Vec<Link>,
    /// By sender and receiver: until when nothing gets through.
    pub stalled_until_ms: Vec<Vec<u64>>,
}

struct Link {
    ends: [Run; 2],
    /// What is on its way to each end, with its topic.
    towards: [VecDeque<(usize, Message)>; 2],
    broken: bool,
}

/// What one process believes of its link to another node.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    latest: Option<usize>,
    is_up: bool,
}

struct Brief<'a>(&'a Message);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bare = self.0.clone();
        let size = std::mem::replace(&mut bare.records, Bytes::new()).len();
        let noise =
            ["Message { ", "body: ", "LeaderEpoch", "BrokerEpoch", "Offset", "(", ")", ", records: b\"\" }"];
        let text = noise.into_iter().fold(format!("{bare:?}"), |text, noise| text.replace(noise, ""));
        if size == 0 { f.write_str(&text) } else { write!(f, "{text} and {size} bytes") }
    }
}

impl Network {
    pub fn new(nodes: usize) -> Self {
        Self { links: Vec::new(), stalled_until_ms: vec![vec![0; nodes]; nodes] }
    }

    fn between(&self, a: usize, b: usize) -> Option<usize> {
        let joins = |link: &Link| [[a, b], [b, a]].contains(&link.ends.map(|end| end.node));
        self.links.iter().rposition(joins).filter(|link| !self.links[*link].broken)
    }
}

impl Link {
    fn side_of(&self, run: Run) -> usize {
        usize::from(self.ends[1] == run)
    }

    fn other_than(&self, run: Run) -> Run {
        self.ends[1 - self.side_of(run)]
    }
}

impl World {
    pub(super) fn dial(&mut self, a: usize, b: usize) {
        let hosting =
            |node: usize| self.nodes[node].process.as_ref().filter(|it| it.epoch.is_some()).map(|it| it.run);
        let (Some(first), Some(second)) = (hosting(a), hosting(b)) else { return };
        if a == b || self.network.between(a, b).is_some() {
            return;
        }
        if self.network.stalled_until_ms[a][b].max(self.network.stalled_until_ms[b][a]) > self.now_ms {
            return self.after(DIAL_AGAIN_MS, Event::Dial(a, b));
        }
        let link = self.network.links.len();
        self.network.links.push(Link { ends: [first, second], towards: Default::default(), broken: false });
        [first, second].into_iter().for_each(|end| self.soon(Event::In(end, Task::LinkUp(link))));
    }

    pub(super) fn break_link(&mut self, a: usize, b: usize) {
        let Some(index) = self.network.between(a, b) else { return };
        let link = &mut self.network.links[index];
        link.broken = true;
        link.towards.iter_mut().for_each(|stream| stream.truncate(self.rng.usize(..=stream.len())));
        link.ends.into_iter().for_each(|end| self.soon(Event::In(end, Task::LinkDown(index))));
        self.soon(Event::Dial(a, b));
    }

    pub(super) fn link_up(&mut self, run: Run, link: usize) {
        self.see_link(run, link, true, |peer| peer.latest < Some(link));
    }

    pub(super) fn link_down(&mut self, run: Run, link: usize) {
        self.see_link(run, link, false, |peer| peer.latest <= Some(link));
    }

    fn see_link(&mut self, run: Run, link: usize, is_up: bool, is_news: impl Fn(&Peer) -> bool) {
        let other = self.network.links[link].other_than(run).node;
        let Some(peer) = self.process_mut(run).map(|it| &mut it.peers[other]).filter(|it| is_news(it)) else {
            return;
        };
        *peer = Peer { latest: Some(link), is_up };
        note!(self, "n{} sees its link to n{other} {}", run.node, if is_up { "come up" } else { "break" });
        for place in self.places_on(run.node) {
            self.change(place, |replica| replica.reset_link(broker(other)));
        }
    }

    fn link_to(&self, run: Run, to: usize) -> Option<usize> {
        let peer = self.process(run)?.peers[to];
        peer.latest.filter(|_| peer.is_up)
    }

    /// Without a link the turn is lost.
    pub(super) fn take_turn(&mut self, place: Place, to: usize) {
        if self.link_to(place.run, to).is_none() {
            return;
        }
        let max_bytes = self.weather.shipment_bytes;
        match self.change(place, |replica| replica.outgoing(broker(to), max_bytes)).flatten() {
            Some(Outgoing::Ready(message)) => self.send(place, to, message),
            Some(Outgoing::Records(shipment)) => {
                self.soon(Event::In(place.run, Task::Ship(place, to, shipment)))
            }
            None => {}
        }
    }

    pub(super) fn ship(&mut self, place: Place, to: usize, shipment: Shipment) {
        // Its files may have been cut or deleted meanwhile.
        let Ok(loaded) = shipment.load() else {
            return self.soon(Event::In(place.run, Task::Turn(place, to)));
        };
        if let Some(message) = self.change(place, |replica| replica.ship(broker(to), loaded)).flatten() {
            self.send(place, to, message);
        }
    }

    fn send(&mut self, place: Place, to: usize, message: Message) {
        let Some(index) = self.link_to(place.run, to).filter(|link| !self.network.links[*link].broken) else {
            return;
        };
        let repeat = self.chance(self.weather.repeat_percent).then(|| message.clone());
        for message in repeat.into_iter().chain([message]) {
            let link = &mut self.network.links[index];
            let receiver = link.other_than(place.run);
            link.towards[link.side_of(receiver)].push_back((place.topic, message));
            self.soon(Event::In(receiver, Task::Receive(index)));
        }
    }

    pub(super) fn receive(&mut self, run: Run, index: usize) {
        let from = self.network.links[index].other_than(run).node;
        let stalled_until_ms = self.network.stalled_until_ms[from][run.node];
        if stalled_until_ms > self.now_ms {
            return self.agenda.add(stalled_until_ms, Event::In(run, Task::Receive(index)));
        }
        self.link_up(run, index);
        let link = &mut self.network.links[index];
        let Some((topic, message)) = link.towards[link.side_of(run)].pop_front() else { return };
        let place = self.place_on(run.node, topic).filter(|_| self.link_to(run, from) == Some(index));
        let Some(place) = place else { return };
        note!(self, "n{} gets from n{from} for {}: {}", run.node, self.topics[topic].name, Brief(&message));

        let now = (self.now_ms, self.wall_ms(run.node));
        while let Some(received) = self.change(place, |replica| replica.receive(now, broker(from), &message))
            && self.survive(run, received) == Some(Received::NeedsSegment)
        {
            self.add_segment(place);
        }
    }
}
