//! Kafka's four codecs, with a cap on what they may inflate to.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use crate::Reader;

/// No batch that inflates past this is stored, so readers of stored batches can rely on it.
pub const MAX_INFLATED_BYTES: usize = 128 << 20;

/// Java frames snappy the xerial way; franz-go and librdkafka send one raw block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// The discriminants are the low bits of a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Debug, thiserror::Error)]
pub enum InflateError {
    #[error("the records inflate to more than {0} bytes")]
    TooLarge(usize),
    #[error("the records do not decompress: {0}")]
    Corrupt(#[from] io::Error),
}

thread_local! {
    /// Setting a zstd context up costs more than inflating a small batch.
    static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::new(zstd::zstd_safe::DCtx::create());
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// As Kafka's producers spell it.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    /// Gives `input` inflated, using `scratch` unless it is plain already.
    pub fn inflate<'a>(
        self,
        input: &'a [u8],
        limit: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], InflateError> {
        scratch.clear();
        match self {
            Self::None => return Ok(input),
            Self::Gzip => read_capped(flate2::bufread::MultiGzDecoder::new(input), limit, scratch)?,
            Self::Snappy => inflate_snappy(input, limit, scratch)?,
            Self::Lz4 => inflate_lz4(input, limit, scratch)?,
            Self::Zstd => inflate_zstd(input, limit, scratch)?,
        }
        Ok(scratch)
    }

    /// Appends `input`, compressed, to `out`. Snappy and lz4 have one level only.
    pub fn deflate(self, input: &[u8], level: Option<i32>, out: &mut Vec<u8>) {
        self.try_deflate(input, level, out).expect("compressing from memory to memory cannot fail");
    }

    fn try_deflate(self, input: &[u8], level: Option<i32>, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => {
                let level = level.and_then(|level| u32::try_from(level).ok()).map(flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend(XERIAL_MAGIC.iter().chain(&XERIAL_VERSIONS));
                let mut encoder = snap::raw::Encoder::new();
                for block in input.chunks(XERIAL_BLOCK_BYTES) {
                    let block = encoder.compress_vec(block)?;
                    out.extend((block.len() as u32).to_be_bytes());
                    out.extend(block);
                }
            }
            Self::Lz4 => {
                // Kafka's Java reader takes independent blocks only, which is the default here.
                let info = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, out);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(input, level.unwrap_or(0))?),
        }
        Ok(())
    }
}

fn read_capped(decoder: impl Read, limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    decoder.take(limit as u64 + 1).read_to_end(out)?;
    if out.len() > limit { Err(InflateError::TooLarge(limit)) } else { Ok(()) }
}

fn inflate_zstd(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    const KEPT_CONTEXT_BYTES: usize = 8 << 20;
    ZSTD.with_borrow_mut(|context| {
        let result = read_capped(zstd::stream::read::Decoder::with_context(input, context), limit, out);
        // A failure leaves the context in mid-frame, and a large window would stay allocated.
        if result.is_err() || context.sizeof() > KEPT_CONTEXT_BYTES {
            *context = zstd::zstd_safe::DCtx::create();
        }
        result
    })
}

fn inflate_lz4(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    // The decoder takes a frame that just stops for a whole one, and consumers would not. Given bytes
    // past the end that are no valid block, it fails on such a frame and leaves them unread otherwise.
    const SENTINEL: &[u8] = &[0xff; 8];
    let mut source = input.chain(SENTINEL);
    read_capped(lz4_flex::frame::FrameDecoder::new(&mut source), limit, out)?;
    match source.into_inner() {
        ([], SENTINEL) => Ok(()),
        _ => Err(io::Error::other("the lz4 frame does not end where the batch does").into()),
    }
}

fn inflate_snappy(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    let mut inflate_block = |block: &[u8]| {
        let start = out.len();
        let size = snap::raw::decompress_len(block).map_err(io::Error::from)?;
        if size > limit - start {
            return Err(InflateError::TooLarge(limit));
        }
        out.resize(start + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(io::Error::from)?;
        Ok(())
    };
    let Some(framed) = input.strip_prefix(XERIAL_MAGIC) else {
        return inflate_block(input);
    };
    let mut reader = Reader::new(framed);
    reader.take(XERIAL_VERSIONS.len()).map_err(io::Error::other)?;
    while !reader.rest().is_empty() {
        inflate_block(reader.bytes().map_err(io::Error::other)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deflated(codec: Codec, input: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        codec.deflate(input, None, &mut out);
        out
    }

    #[test]
    fn every_codec_round_trips_and_stops_at_the_cap() {
        let input: Vec<u8> = (0..100_000_u32).map(|n| (n % 251) as u8).collect();
        for codec in &Codec::ALL[1..] {
            let (bytes, scratch) = (deflated(*codec, &input), &mut Vec::new());
            assert!(matches!(codec.inflate(&bytes, 99_999, scratch), Err(InflateError::TooLarge(_))));
            assert_eq!(codec.inflate(&bytes, 100_000, scratch).unwrap(), input, "{codec:?}");
        }
    }

    #[test]
    fn a_stream_that_is_cut_short_never_passes_for_whole() {
        let input = b"the same few words, the same few words";
        for codec in &Codec::ALL[1..] {
            let bytes = deflated(*codec, input);
            for length in 0..bytes.len() {
                let whole =
                    codec.inflate(&bytes[..length], 1000, &mut Vec::new()).is_ok_and(|out| out == input);
                assert!(!whole, "{codec:?} cut at {length}");
            }
        }
    }

    #[test]
    fn snappy_is_read_raw_or_framed_and_written_framed_big_endian() {
        let raw = snap::raw::Encoder::new().compress_vec(b"hello").unwrap();
        assert_eq!(Codec::Snappy.inflate(&raw, 100, &mut Vec::new()).unwrap(), b"hello");
        assert!(deflated(Codec::Snappy, b"hello").starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"));
    }
}
