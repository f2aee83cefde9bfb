//! Reads the records that a group is to step over, or has skipped.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use tidelog_client::{Client, Fetched, PerPartition, TopicPartition};
use tidelog_wire::Offset;
use tidelog_wire::batch::Record;

use crate::error::{Result, refused};

/// What lies below a log's end comes at once. Only a broker that throttles makes a fetch wait.
const FETCH_WAIT: Duration = Duration::from_millis(500);
const MOST_EMPTY_FETCHES: u32 = 20;

/// One record, with the batch that it came in.
#[derive(Debug)]
pub struct Kept {
    pub partition: TopicPartition,
    pub offset: Offset,
    fetched: Fetched,
}

impl Kept {
    pub fn view<T>(&self, look: impl FnOnce(&Record<'_>) -> T) -> T {
        let (mut look, mut seen) = (Some(look), None);
        let read = self.fetched.read(|record| {
            seen = look.take().map(|look| look(record));
            ControlFlow::Break(())
        });
        read.ok().and(seen).expect("it was read once already")
    }
}

/// The first record in `range`, which must lie within the log.
pub async fn first(
    client: &Client,
    partition: &TopicPartition,
    range: Range<Offset>,
) -> Result<Option<Kept>> {
    let mut found = None;
    let fetched = read(client, partition, range, |record| {
        found = Some(record.offset);
        ControlFlow::Break(())
    });
    let fetched = fetched.await?;
    Ok(found.zip(fetched).map(|(offset, fetched)| Kept { partition: partition.clone(), offset, fetched }))
}

/// The first record in `range` that is not known to be aborted.
pub async fn first_standing(
    client: &Client,
    partition: &TopicPartition,
    range: Range<Offset>,
) -> Result<Option<Kept>> {
    let settled = settled_part(client, partition, range.clone()).await?;
    match first(&client.committed(), partition, settled.clone()).await? {
        None => first(client, partition, settled.end..range.end).await,
        found => Ok(found),
    }
}

/// Which of these records are known to be aborted. The offsets are in order.
pub async fn aborted(
    client: &Client,
    partition: &TopicPartition,
    offsets: &[Offset],
) -> Result<BTreeSet<Offset>> {
    let (Some(first), Some(last)) = (offsets.first(), offsets.last()) else { return Ok(BTreeSet::new()) };
    let settled = settled_part(client, partition, *first..*last + 1).await?;
    let mut left: BTreeSet<_> = offsets.iter().copied().filter(|offset| settled.contains(offset)).collect();
    let strike_out = |record: &Record<'_>| {
        left.remove(&record.offset);
        ControlFlow::Continue(())
    };
    read(&client.committed(), partition, settled, strike_out).await?;
    Ok(left)
}

/// Up to the first transaction that is open.
async fn settled_part(
    client: &Client,
    partition: &TopicPartition,
    range: Range<Offset>,
) -> Result<Range<Offset>> {
    let stable = client.committed().ends(std::slice::from_ref(partition)).await?[partition];
    Ok(range.start..stable.min(range.end).max(range.start))
}

/// Shows `visit` each record in `range`, which must lie within the log. If it breaks, gives the fetch that
/// it broke in.
pub async fn read(
    client: &Client,
    partition: &TopicPartition,
    range: Range<Offset>,
    mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<Option<Fetched>> {
    let (mut position, mut empty_fetches) = (range.start, 0);
    while position < range.end {
        let mut outcomes =
            client.fetch(PerPartition::from([(partition.clone(), position)]), FETCH_WAIT).await;
        let fetched = outcomes.remove(partition).expect("every partition gets an outcome")?;
        let mut broke = false;
        let next = fetched.read(|record| {
            if record.offset >= range.end {
                return ControlFlow::Break(());
            }
            let flow = visit(record);
            broke = flow.is_break();
            flow
        })?;
        if broke {
            return Ok(Some(fetched));
        }
        empty_fetches = if next == position { empty_fetches + 1 } else { 0 };
        if empty_fetches > MOST_EMPTY_FETCHES {
            let cause = format!("the broker gives nothing from offset {position} of {partition}");
            return Err(refused(
                cause,
                "try again; under read_committed, an open transaction holds readers back",
            ));
        }
        position = next;
    }
    Ok(None)
}
