//! Walks a request before it is decoded.
//!
//! `kafka-protocol` sizes its vectors from the counts that a request declares, so four bytes could ask
//! for gigabytes. A walk that succeeds proves that every declared element is really there.

use crate::{Malformed, Reader};

/// Bounds what one request can make the decoder allocate, at about 100 bytes an element.
const MAX_ELEMENTS: usize = 500_000;
/// The decoder keeps unknown tagged fields in a tree, whose nodes cost as much as several elements.
const TAG_WEIGHT: usize = 8;

#[derive(Debug)]
pub(crate) enum Shape {
    Fixed(usize),
    Text,
    Blob,
    List(&'static Shape),
    Struct(&'static [Shape]),
    /// A struct behind a presence byte.
    Optional(&'static Shape),
    /// A field of the versions from the first to the second only.
    Between(i16, i16, &'static Shape),
    /// A tagged field that the decoder knows. It reads these by their type and ignores their declared
    /// size, so the two must agree or the walk and the decoder would part ways.
    Tagged(u32, &'static Shape),
}

pub(crate) struct Walk<'a> {
    reader: Reader<'a>,
    version: i16,
    flexible: bool,
    elements_left: usize,
}

impl<'a> Walk<'a> {
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { reader: Reader::new(bytes), version, flexible, elements_left: MAX_ELEMENTS }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.reader.rest()
    }

    pub fn over(&mut self, shape: &Shape) -> Result<(), Malformed> {
        match *shape {
            Shape::Fixed(size) => self.reader.take(size).map(drop),
            Shape::Text => {
                let length = self.length(|reader| reader.i16().map(i32::from))?;
                if length > i16::MAX as usize {
                    return Err(Malformed("a string is longer than 32,767 bytes"));
                }
                self.reader.take(length).map(drop)
            }
            Shape::Blob => {
                let length = self.length(Reader::i32)?;
                self.reader.take(length).map(drop)
            }
            Shape::List(element) => {
                let count = self.length(Reader::i32)?;
                self.charge(count)?;
                (0..count).try_for_each(|_| self.over(element))
            }
            Shape::Struct(fields) => {
                fields.iter().try_for_each(|field| self.over(field))?;
                if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
            }
            Shape::Optional(inner) if self.reader.i8()? == 1 => self.over(inner),
            Shape::Between(first, last, field) if (first..=last).contains(&self.version) => self.over(field),
            Shape::Optional(_) | Shape::Between(..) | Shape::Tagged(..) => Ok(()),
        }
    }

    /// Null counts as zero; the decoder knows where it is allowed.
    fn length(&mut self, classic: fn(&mut Reader<'a>) -> Result<i32, Malformed>) -> Result<usize, Malformed> {
        if self.flexible {
            return Ok(self.reader.unsigned_varint()?.saturating_sub(1) as usize);
        }
        match classic(&mut self.reader)? {
            ..-1 => Err(Malformed("a length is negative")),
            length => Ok(length.max(0) as usize),
        }
    }

    fn charge(&mut self, elements: usize) -> Result<(), Malformed> {
        let left = self.elements_left.checked_sub(elements);
        self.elements_left = left.ok_or(Malformed("the request lists more than 500,000 elements"))?;
        Ok(())
    }

    fn tagged_fields(&mut self, fields: &[Shape]) -> Result<(), Malformed> {
        for _ in 0..self.reader.unsigned_varint()? {
            self.charge(TAG_WEIGHT)?;
            let tag = self.reader.unsigned_varint()?;
            let size = self.reader.unsigned_varint()? as usize;
            let known = fields.iter().find_map(|field| match field {
                Shape::Tagged(known, shape) if *known == tag => Some(shape),
                _ => None,
            });
            let before = self.rest().len();
            self.over(known.unwrap_or(&&Shape::Fixed(size)))?;
            if before - self.rest().len() != size {
                return Err(Malformed("a tagged field is not the size that it declares"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::reader::put_unsigned_varint;

    /// Writes some request of the given shape, taking its choices from `choose`.
    pub(crate) struct Generator<F> {
        pub out: Vec<u8>,
        pub version: i16,
        pub flexible: bool,
        pub choose: F,
    }

    impl<F: FnMut() -> u8> Generator<F> {
        pub fn write(&mut self, shape: &Shape) {
            let choice = (self.choose)();
            let count = usize::from(choice % 3);
            match *shape {
                // Zeros and ones survive a round trip through a boolean.
                Shape::Fixed(size) => self.out.extend(vec![choice % 2; size]),
                Shape::Text | Shape::Blob => {
                    self.length(count, if matches!(shape, Shape::Text) { 2 } else { 4 });
                    self.out.extend(vec![b'x'; count]);
                }
                Shape::List(element) => {
                    self.length(count, 4);
                    (0..count).for_each(|_| self.write(element));
                }
                Shape::Struct(fields) => {
                    fields.iter().for_each(|field| self.write(field));
                    self.out.extend(self.flexible.then_some(0));
                }
                Shape::Optional(_) if count == 0 => self.out.push(0xff),
                Shape::Optional(inner) => {
                    self.out.push(1);
                    self.write(inner);
                }
                Shape::Between(first, last, field) if (first..=last).contains(&self.version) => {
                    self.write(field);
                }
                Shape::Between(..) | Shape::Tagged(..) => {}
            }
        }

        fn length(&mut self, length: usize, classic_width: usize) {
            if self.flexible {
                put_unsigned_varint(&mut self.out, length as u64 + 1);
            } else {
                self.out.extend(&(length as u32).to_be_bytes()[4 - classic_width..]);
            }
        }
    }

    #[test]
    fn a_known_tag_cannot_hide_bytes_behind_a_false_size() {
        let shape = Shape::Struct(&[Shape::Tagged(0, &Shape::Fixed(2))]);
        assert!(Walk::new(&[1, 0, 2, 9, 9], 0, true).over(&shape).is_ok());
        assert!(Walk::new(&[1, 0, 3, 9, 9, 9], 0, true).over(&shape).is_err());
        assert!(Walk::new(&[1, 7, 3, 9, 9, 9], 0, true).over(&shape).is_ok());
    }

    #[test]
    fn an_honest_but_huge_list_is_refused() {
        let mut bytes = (MAX_ELEMENTS as i32 + 1).to_be_bytes().to_vec();
        bytes.resize(MAX_ELEMENTS + 5, 0);
        assert!(Walk::new(&bytes, 0, false).over(&Shape::List(&Shape::Fixed(1))).is_err());
    }
}
