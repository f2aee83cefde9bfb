//! The lines that the clients in `compat/go/chaos` print. A partition is written `topic-index`.

use std::fmt;

use anyhow::{Result, bail};

/// Which producer's record this is, and its place among that producer's records in the partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub producer: u32,
    pub sequence: u32,
}

impl fmt::Display for Stamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "record {} of producer {}", self.sequence, self.producer)
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub partition: &'a str,
    pub offset: i64,
    pub stamp: Stamp,
}

#[derive(Clone, Copy)]
pub struct Commit<'a> {
    pub group: &'a str,
    pub partition: &'a str,
    pub offset: i64,
}

pub enum Event<'a> {
    Subscribed {
        group: &'a str,
        partition: &'a str,
    },
    /// The topics exist, and every subscription has been named.
    Started,
    Acknowledged(Record<'a>),
    Read {
        group: &'a str,
        record: Record<'a>,
    },
    /// A member is about to ask where its group stands, and then to commit.
    Asking {
        member: &'a str,
        group: &'a str,
    },
    /// With where the group stood just before, by the word of the broker that acknowledged the commit.
    Committed {
        member: &'a str,
        before: i64,
        commit: Commit<'a>,
    },
    Unanswered(Commit<'a>),
    /// The rest of a line about a transaction, which `transfers.rs` describes.
    Transfer(&'a str),
    /// What a client cannot recover from, or a record that is not what its producer sent.
    Failed(&'a str),
    /// The rest are from the audit, after the load has stopped.
    End {
        partition: &'a str,
        offset: i64,
    },
    Stored(Record<'a>),
    Stands(Commit<'a>),
}

impl<'a> Event<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        let record = |words: &[&'a str]| match *words {
            [partition, offset, producer, sequence] => {
                let stamp = Stamp { producer: producer.parse()?, sequence: sequence.parse()? };
                Ok(Record { partition, offset: offset.parse()?, stamp })
            }
            _ => bail!("{line:?} names no record"),
        };
        let commit =
            |group, partition, offset: &str| offset.parse().map(|offset| Commit { group, partition, offset });
        Ok(match *line.split(' ').collect::<Vec<_>>() {
            ["subscribed", group, partition] => Event::Subscribed { group, partition },
            ["started"] => Event::Started,
            ["acknowledged", ref rest @ ..] => Event::Acknowledged(record(rest)?),
            ["read", group, ref rest @ ..] => Event::Read { group, record: record(rest)? },
            ["asking", member, group] => Event::Asking { member, group },
            ["committed", member, group, partition, before, offset] => Event::Committed {
                member,
                before: before.parse()?,
                commit: commit(group, partition, offset)?,
            },
            ["unanswered", group, partition, offset] => Event::Unanswered(commit(group, partition, offset)?),
            ["transfer", _, ..] => Event::Transfer(&line["transfer ".len()..]),
            ["failed", _, ..] => Event::Failed(&line["failed ".len()..]),
            ["end", partition, offset] => Event::End { partition, offset: offset.parse()? },
            ["stored", ref rest @ ..] => Event::Stored(record(rest)?),
            ["stands", group, partition, offset] => Event::Stands(commit(group, partition, offset)?),
            _ => bail!("{line:?} is no event"),
        })
    }
}
