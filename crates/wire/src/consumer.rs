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
    from_claims(subscription, 1)?.map_or(Ok(Vec::new()), |mut reader| partitions(&mut reader))
}

pub fn rack(subscription: &[u8]) -> Result<Option<&str>, Malformed> {
    let Some(mut reader) = from_claims(subscription, 3)? else { return Ok(None) };
    partitions(&mut reader)?;
    let _generation = reader.i32()?;
    Ok(reader.nullable_string()?.filter(|rack| !rack.is_empty()))
}

/// What follows the topics and the user data, in a subscription of at least this version.
fn from_claims(subscription: &[u8], version: i16) -> Result<Option<Reader<'_>>, Malformed> {
    let mut reader = Reader::new(subscription);
    if reader.i16()? < version {
        return Ok(None);
    }
    for _ in 0..reader.i32()? {
        reader.string()?;
    }
    reader.bytes()?;
    Ok(Some(reader))
}

pub fn has_user_data(assignment: &[u8]) -> Result<bool, Malformed> {
    let mut reader = Reader::new(assignment);
    let _version = reader.i16()?;
    partitions(&mut reader)?;
    Ok(!reader.bytes()?.is_empty())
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
    put_partitions(&mut out, &kept);
    out.put_slice(reader.rest());
    Ok(out)
}

/// An assignment without user data, in a version that the subscriber reads.
pub fn assignment_for(subscription: &[u8], partitions: &[(&str, i32)]) -> Vec<u8> {
    let mut out = Reader::new(subscription).i16().unwrap_or(0).clamp(0, 3).to_be_bytes().to_vec();
    put_partitions(&mut out, partitions);
    out.put_i32(-1);
    out
}

fn put_partitions(out: &mut Vec<u8>, partitions: &[(&str, i32)]) {
    let topics = || partitions.chunk_by(|a, b| a.0 == b.0);
    out.put_i32(topics().count() as i32);
    for same_topic in topics() {
        let topic = same_topic[0].0;
        out.put_i16(topic.len() as i16);
        out.put_slice(topic.as_bytes());
        out.put_i32(same_topic.len() as i32);
        same_topic.iter().for_each(|(_, partition)| out.put_i32(*partition));
    }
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
