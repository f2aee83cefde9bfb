//! The records inside a batch, as views of its inflated bytes.

use super::BatchHeader;
use crate::{Malformed, Offset, Reader};

/// A header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// What a consumer sees: the broker's time if the batch carries one, else the producer's.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The whole record as encoded, valid in any batch with the same base offset and base timestamp.
    pub encoded: &'a [u8],
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut reader = Reader::new(self.headers);
        std::iter::from_fn(move || read_header(&mut reader).ok())
    }
}

/// Yields as many records as the header counts, and an error if the bytes hold more or fewer.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    reader: Reader<'a>,
    left: i32,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: BatchHeader, plain: &'a [u8]) -> Self {
        Self { header, reader: Reader::new(plain), left: header.record_count }
    }

    #[inline]
    fn read(&mut self) -> Result<Record<'a>, Malformed> {
        if self.left <= 0 {
            return Err(Malformed("a batch holds more than the records that it counts"));
        }
        self.left -= 1;
        let start = self.reader.rest();
        let mut fields = Reader::new(field(&mut self.reader)?.ok_or(Malformed("a record is null"))?);
        let _attributes = fields.i8()?;
        let created = self.header.base_timestamp.wrapping_add(fields.varlong()?);
        let offset = self.header.base_offset + i64::from(fields.varint()?);
        let (key, value) = (field(&mut fields)?, field(&mut fields)?);
        let header_count = u32::try_from(fields.varint()?).map_err(|_| Malformed("a count is negative"))?;
        let headers = fields.rest();
        for _ in 0..header_count {
            read_header(&mut fields)?;
        }
        if !fields.rest().is_empty() {
            return Err(Malformed("a record is longer than its fields"));
        }
        let timestamp = if self.header.has_log_append_time() { self.header.max_timestamp } else { created };
        let encoded = &start[..start.len() - self.reader.rest().len()];
        Ok(Record { offset, timestamp, key, value, encoded, headers })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left <= 0 && self.reader.rest().is_empty() {
            return None;
        }
        let record = self.read();
        if record.is_err() {
            (self.left, self.reader) = (0, Reader::new(&[]));
        }
        Some(record)
    }
}

#[inline]
fn field<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    let length = reader.varint()?;
    reader.nullable(length)
}

fn read_header<'a>(reader: &mut Reader<'a>) -> Result<Header<'a>, Malformed> {
    Ok((field(reader)?.ok_or(Malformed("a header has no name"))?, field(reader)?))
}
