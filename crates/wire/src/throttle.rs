//! Tells a client, in a reply that is already encoded, how long it is being held back.

use kafka_protocol::messages::ApiKey::{self, *};

use crate::frame::SIZE_BYTES;

const CORRELATION_ID_BYTES: usize = 4;

/// How far into a reply's body the time is, if it has a fixed place there.
fn place(key: ApiKey, version: i16) -> Option<usize> {
    let first_version = match key {
        Produce | ApiVersions | SaslHandshake | SaslAuthenticate | DescribeQuorum | WriteTxnMarkers => {
            return None;
        }
        OffsetDelete => return Some(2),
        Metadata | OffsetCommit | OffsetFetch => 3,
        ListOffsets | JoinGroup | CreateTopics | OffsetForLeaderEpoch => 2,
        Fetch | FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups
        | DeleteTopics => 1,
        _ => 0,
    };
    (version >= first_version).then_some(0)
}

/// `frame` starts with its size. A reply that has no such field is left as it is.
pub fn set(frame: &mut [u8], key: ApiKey, version: i16, time_ms: i32) {
    let body = SIZE_BYTES + CORRELATION_ID_BYTES + usize::from(key.response_header_version(version) >= 1);
    if let Some(field) =
        place(key, version).and_then(|place| frame.get_mut(body + place..)?.first_chunk_mut())
    {
        *field = time_ms.to_be_bytes();
    }
}
