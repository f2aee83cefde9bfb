//! Kafka's four codecs, with a cap on what they may inflate to.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use zstd::zstd_safe::{self, DCtx, DParameter};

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
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(zstd_context());
}

/// zstd gives its errors' numbers negated.
const ZSTD_WINDOW_TOO_LARGE: usize = 16_usize.wrapping_neg();
const ZSTD_OUTPUT_TOO_SMALL: usize = 70_usize.wrapping_neg();

/// It streams with a window of up to 8 MiB, which is that of every level up to 19.
fn zstd_context() -> DCtx<'static> {
    let mut context = DCtx::create();
    context.set_parameter(DParameter::WindowLogMax(23)).expect("it is in range");
    context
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
    const DOUBLING_UP_TO: usize = 16 << 20;
    let mut decoder = decoder.take(limit.min(DOUBLING_UP_TO) as u64 + 1);
    decoder.read_to_end(out)?;
    // Doubling on could ask for twice the limit.
    while decoder.limit() == 0 && out.len() <= limit {
        let more = DOUBLING_UP_TO.min(limit + 1 - out.len());
        out.reserve_exact(more + 1);
        decoder.set_limit(more as u64);
        decoder.read_to_end(out)?;
    }
    if out.len() > limit { Err(InflateError::TooLarge(limit)) } else { Ok(()) }
}

fn inflate_zstd(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    const KEPT_CONTEXT_BYTES: usize = 8 << 20;
    ZSTD.with_borrow_mut(|context| {
        let result = read_capped(zstd::stream::read::Decoder::with_context(input, context), limit, out);
        // A failure leaves the context in mid-frame, and a large window would stay allocated.
        if result.is_err() || context.sizeof() > KEPT_CONTEXT_BYTES {
            *context = zstd_context();
        }
        match result {
            Err(InflateError::Corrupt(error))
                if error.to_string() == zstd_safe::get_error_name(ZSTD_WINDOW_TOO_LARGE) =>
            {
                inflate_wide_zstd(input, limit, out)
            }
            other => other,
        }
    })
}

/// Takes the output for the window, so that a few bytes cannot ask for 128 MiB beside it.
fn inflate_wide_zstd(input: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), InflateError> {
    const SINGLE_SEGMENT: u8 = 0x20;
    /// 128 MiB, beyond which consumers refuse a frame.
    const WIDEST_WINDOW: u8 = 17 << 3;
    let corrupt = |code| InflateError::from(io::Error::other(zstd_safe::get_error_name(code)));
    let mut frames = input;
    while !frames.is_empty() {
        if matches!(frames, [0x28, _, _, _, flags, window, ..] if flags & SINGLE_SEGMENT == 0 && *window > WIDEST_WINDOW)
        {
            return Err(corrupt(ZSTD_WINDOW_TOO_LARGE));
        }
        frames = &frames[zstd_safe::find_frame_compressed_size(frames).map_err(corrupt)?..];
    }
    let mut room = limit.min(1 << 20);
    loop {
        out.clear();
        out.reserve_exact(room);
        match zstd_safe::decompress(out, input) {
            Ok(size) if size <= limit => return Ok(()),
            Err(ZSTD_OUTPUT_TOO_SMALL) if room < limit => room = limit.min(room * 4),
            Ok(_) | Err(ZSTD_OUTPUT_TOO_SMALL) => return Err(InflateError::TooLarge(limit)),
            Err(code) => return Err(corrupt(code)),
        }
    }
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

    #[test]
    fn a_zstd_frame_with_a_wide_window_is_held_to_the_limit_and_to_what_consumers_take() {
        // Twenty blocks, each of which repeats a byte for 128 KiB.
        let inflate = |window: u8, limit| {
            let frame =
                [&[0x28, 0xb5, 0x2f, 0xfd, 0, window][..], &[2, 0, 0x10, 7].repeat(19), &[3, 0, 0x10, 7]];
            Codec::Zstd
                .inflate(&frame.concat(), limit, &mut Vec::new())
                .map(|plain| plain == vec![7; 20 << 17])
        };
        assert!(matches!(inflate(17 << 3, 20 << 17), Ok(true)));
        assert!(matches!(inflate(17 << 3, (20 << 17) - 1), Err(InflateError::TooLarge(_))));
        assert!(matches!(inflate(18 << 3, 20 << 17), Err(InflateError::Corrupt(_))));
    }
}
