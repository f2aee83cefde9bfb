//! What the broker has promised about one partition, by acknowledging records or by serving them.

use std::collections::HashMap;
use std::fmt;

use super::record::Stamp;

/// A broken promise, as against a fault in the test.
#[derive(Debug)]
pub struct Violation(pub String);

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

#[derive(Default)]
pub struct Ledger {
    /// By offset. A gap is a record whose acknowledgement the crash swallowed.
    promised: Vec<Option<Stamp>>,
}

impl Ledger {
    /// The offset that the log must reach.
    pub fn end(&self) -> i64 {
        self.promised.len() as i64
    }

    pub fn promise(&mut self, offset: i64, stamp: Stamp) -> Result<(), Violation> {
        let place = usize::try_from(offset).map_err(|_| Violation(format!("{stamp} got offset {offset}")))?;
        self.promised.resize(self.promised.len().max(place + 1), None);
        match self.promised[place].replace(stamp) {
            Some(earlier) if earlier != stamp => {
                Err(Violation(format!("offset {offset} was {earlier} and is now {stamp}")))
            }
            _ => Ok(()),
        }
    }
}

/// One pass over a partition, from its start.
#[derive(Clone, Default)]
pub struct Scan {
    pub next: i64,
    latest: HashMap<u8, i32>,
}

impl Scan {
    pub fn see(&mut self, offset: i64, value: &[u8], ledger: &mut Ledger) -> Result<(), Violation> {
        if offset != self.next {
            return Err(Violation(format!("offset {offset} stands where {} should", self.next)));
        }
        let stamp =
            Stamp::of_intact(value).ok_or_else(|| Violation(format!("offset {offset} is damaged")))?;
        if self.latest.insert(stamp.writer, stamp.sequence).is_some_and(|latest| latest >= stamp.sequence) {
            return Err(Violation(format!("{stamp} at offset {offset} is a duplicate or out of order")));
        }
        self.next += 1;
        ledger.promise(offset, stamp)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::crash::record::batch;

    fn value(sequence: i32) -> Vec<u8> {
        let mut batch = batch(0, sequence..sequence + 1, None, 0).unwrap();
        RecordBatchDecoder::decode(&mut batch).unwrap().records[0].value.as_ref().unwrap().to_vec()
    }

    #[test]
    fn each_kind_of_harm_is_found() {
        let verdict = |offset, second: &[u8]| {
            let (mut ledger, mut scan) = (Ledger::default(), Scan::default());
            ledger.promise(1, Stamp { writer: 0, sequence: 1 }).unwrap();
            scan.see(0, &value(0), &mut ledger).unwrap();
            scan.see(offset, second, &mut ledger).map_or_else(|Violation(why)| why, |()| "sound".to_owned())
        };
        assert_eq!(verdict(1, &value(1)), "sound");
        assert!(verdict(1, &value(0)).contains("duplicate"));
        assert!(verdict(1, &value(2)).contains("was record 1"));
        assert!(verdict(2, &value(1)).contains("where 1 should"));
        assert!(verdict(1, &[value(1), vec![0]].concat()).contains("damaged"));
    }
}
