//! A cursor over untrusted bytes.

/// Bytes that are not what the protocol says they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const SHORT: Malformed = Malformed("a field runs past the end of its data");

/// Reads the protocol's primitive types without copying.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(SHORT)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn i8(&mut self) -> Result<i8, Malformed> {
        self.array().map(i8::from_be_bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    fn base128(&mut self, max_bytes: u32) -> Result<u64, Malformed> {
        let mut value = 0;
        for place in 0..max_bytes {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a variable-length number is too long"))
    }

    #[inline]
    pub fn unsigned_varint(&mut self) -> Result<u32, Malformed> {
        u32::try_from(self.base128(5)?).map_err(|_| Malformed("a variable-length number is too large"))
    }

    #[inline]
    pub fn varint(&mut self) -> Result<i32, Malformed> {
        self.unsigned_varint().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    #[inline]
    pub(crate) fn varlong(&mut self) -> Result<i64, Malformed> {
        self.base128(10).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Takes `length` bytes, where -1 stands for null.
    #[inline]
    pub fn nullable(&mut self, length: i32) -> Result<Option<&'a [u8]>, Malformed> {
        match length {
            -1 => Ok(None),
            0.. => self.take(length as usize).map(Some),
            _ => Err(Malformed("a length is negative")),
        }
    }

    /// A string behind a 16-bit length, or null.
    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        let length = self.i16()?;
        self.nullable(length.into())?.map(utf8).transpose()
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed("a required string is null"))
    }

    /// A string behind its length plus one, as a variable-length number. Null reads as empty.
    pub fn compact_string(&mut self) -> Result<&'a str, Malformed> {
        let length = self.unsigned_varint()?.saturating_sub(1);
        utf8(self.take(length as usize)?)
    }

    /// Bytes behind a 32-bit length. Null reads as empty.
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i32()?;
        Ok(self.nullable(length)?.unwrap_or_default())
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed("a string is not UTF-8"))
}

pub fn put_unsigned_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_varint(out: &mut Vec<u8>, value: i64) {
    put_unsigned_varint(out, ((value << 1) ^ (value >> 63)) as u64);
}
