//! The bytes that consumers put into group requests, and what their leader makes of them.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use tidelog_coordinator::JoinedMember;
use tidelog_wire::consumer;

use super::TOPIC;

fn put_topic(out: &mut Vec<u8>) {
    out.put_i32(1);
    out.put_i16(TOPIC.len() as i16);
    out.put_slice(TOPIC.as_bytes());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &[usize]) {
    put_topic(out);
    out.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|index| out.put_i32(*index as i32));
}

pub fn subscription(claimed: &[usize]) -> Bytes {
    let mut out = vec![0, 1];
    put_topic(&mut out);
    out.put_i32(-1);
    put_partitions(&mut out, claimed);
    out.into()
}

/// A partition stays with the member that claims it. If several do, nobody gets it this time.
pub fn assign(members: &[JoinedMember], partitions: usize, turn: usize) -> BTreeMap<String, Vec<u8>> {
    let claims = |member: &JoinedMember, index: usize| {
        consumer::claimed(&member.metadata).expect("it was made here").contains(&(TOPIC, index as i32))
    };
    let gets = |place: usize, index: usize| match members.iter().filter(|it| claims(it, index)).count() {
        0 => (index + turn) % members.len() == place,
        1 => claims(&members[place], index),
        _ => false,
    };
    let assignment = |(place, member): (usize, &JoinedMember)| {
        let mut out = vec![0, 1];
        put_partitions(&mut out, &Vec::from_iter((0..partitions).filter(|index| gets(place, *index))));
        out.put_i32(-1);
        (member.id.clone(), out)
    };
    members.iter().enumerate().map(assignment).collect()
}
