//! The bytes that consumers embed in group requests.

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

pub fn assigned(assignment: &[u8]) -> Result<Vec<(&str, i32)>, Malformed> {
    let mut reader = Reader::new(assignment);
    let _version = reader.i16()?;
    partitions(&mut reader)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_count_is_an_error_and_allocates_nothing() {
        assert_eq!(subscribed_topics(&[0, 9, 0, 0, 0, 1, 0, 1, b't', 0xff]), Ok(vec!["t"]));
        assert!(subscribed_topics(&[0, 0, 0x7f, 0xff, 0xff, 0xff]).is_err());
    }
}
