//! The bytes that consumers embed in group requests.

use bytes::BufMut;

use crate::{Malformed, Reader};

/// The protocol type of groups whose member metadata is a consumer's subscription.
pub const PROTOCOL_TYPE: &str = "consumer";

/// The topics of a subscription. Every version starts the same way, so newer ones read too.
pub fn subscribed_topics(subscription: &[u8]) -> Result<Vec<&str>, Malformed> {
    let mut reader = Reader::new(subscription);
    let _version = reader.i16()?;
    let mut topics = Vec::new();
    for _ in 0..reader.i32()? {
        topics.push(reader.string()?);
    }
    Ok(topics)
}

/// A list of topics with their partitions, one pair for each partition.
fn partitions<'a>(reader: &mut Reader<'a>) -> Result<Vec<(&'a str, i32)>, Malformed> {
    let mut partitions = Vec::new();
    for _ in 0..reader.i32()? {
        let topic = reader.string()?;
        for _ in 0..reader.i32()? {
            partitions.push((topic, reader.i32()?));
        }
    }
    Ok(partitions)
}

/// The partitions that a subscription says its member still has. Version 0 does not say.
pub fn claimed(subscription: &[u8]) -> Result<Vec<(&str, i32)>, Malformed> {
    let mut reader = Reader::new(subscription);
    if reader.i16()? < 1 {
        return Ok(Vec::new());
    }
    for _ in 0..reader.i32()? {
        reader.string()?;
    }
    let user_data_length = reader.i32()?;
    reader.nullable(user_data_length)?;
    partitions(&mut reader)
}

pub fn assigned(assignment: &[u8]) -> Result<Vec<(&str, i32)>, Malformed> {
    let mut reader = Reader::new(assignment);
    let _version = reader.i16()?;
    partitions(&mut reader)
}

/// The assignment with some partitions taken out. Its version and user data stay, as clients need both.
pub fn assignment_without(assignment: &[u8], goes: impl Fn(&str, i32) -> bool) -> Result<Vec<u8>, Malformed> {
    let mut reader = Reader::new(assignment);
    let mut out = reader.take(2)?.to_vec();
    let mut kept = partitions(&mut reader)?;
    kept.retain(|(topic, partition)| !goes(topic, *partition));
    let topics = || kept.chunk_by(|a, b| a.0 == b.0);
    out.put_i32(topics().count() as i32);
    for same_topic in topics() {
        let topic = same_topic[0].0;
        out.put_i16(topic.len() as i16);
        out.put_slice(topic.as_bytes());
        out.put_i32(same_topic.len() as i32);
        same_topic.iter().for_each(|(_, partition)| out.put_i32(*partition));
    }
    out.put_slice(reader.rest());
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_assignment_keeps_its_version_and_user_data() {
        let assignment = [0, 3, 0, 0, 0, 1, 0, 1, b't', 0, 0, 0, 2, 0, 0, 0, 4, 0, 0, 0, 5, 0, 0, 0, 1, 9];
        assert_eq!(assignment_without(&assignment, |_, _| false).unwrap(), assignment);
        assert_eq!(
            assigned(&assignment_without(&assignment, |_, index| index == 4).unwrap()),
            Ok(vec![("t", 5)])
        );
        assert_eq!(assignment_without(&assignment, |_, _| true).unwrap(), [0, 3, 0, 0, 0, 0, 0, 0, 0, 1, 9]);
    }

    #[test]
    fn a_false_count_is_an_error_and_allocates_nothing() {
        assert_eq!(subscribed_topics(&[0, 9, 0, 0, 0, 1, 0, 1, b't', 0xff]), Ok(vec!["t"]));
        assert!(subscribed_topics(&[0, 0, 0x7f, 0xff, 0xff, 0xff]).is_err());
    }
}
