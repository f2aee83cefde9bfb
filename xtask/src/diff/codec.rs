//! The compression formats of record batches, as clients write them.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail};

const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    Plain,
    Gzip,
    /// Snappy in blocks behind a header, as the Java client writes it.
    Xerial,
    /// Snappy as one bare block, as librdkafka and franz-go write it.
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 6] =
        [Codec::Plain, Codec::Gzip, Codec::Xerial, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    /// The low three bits of a batch's attributes.
    pub fn bits(self) -> i16 {
        match self {
            Codec::Plain => 0,
            Codec::Gzip => 1,
            Codec::Xerial | Codec::Snappy => 2,
            Codec::Lz4 => 3,
            Codec::Zstd => 4,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        self.try_compress(plain).expect("writing to memory cannot fail")
    }

    fn try_compress(self, plain: &[u8]) -> Result<Vec<u8>> {
        Ok(match self {
            Codec::Plain => plain.to_vec(),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Codec::Xerial => {
                let mut framed = XERIAL_HEADER.to_vec();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = Codec::Snappy.try_compress(block)?;
                    framed.extend((block.len() as u32).to_be_bytes());
                    framed.extend(block);
                }
                framed
            }
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(plain)?,
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            Codec::Zstd => zstd::encode_all(plain, 1)?,
        })
    }
}

pub fn decompress(bits: i16, packed: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    match (bits, packed.strip_prefix(XERIAL_HEADER)) {
        (0, _) => plain.extend(packed),
        (1, _) => _ = flate2::read::MultiGzDecoder::new(packed).read_to_end(&mut plain)?,
        (2, None) => plain = snap::raw::Decoder::new().decompress_vec(packed)?,
        (2, Some(mut blocks)) => {
            while let Some((length, rest)) = blocks.split_first_chunk() {
                let length = u32::from_be_bytes(*length) as usize;
                let (block, rest) = rest.split_at_checked(length).context("a snappy block is cut short")?;
                plain.extend(snap::raw::Decoder::new().decompress_vec(block)?);
                blocks = rest;
            }
        }
        (3, _) => _ = lz4_flex::frame::FrameDecoder::new(packed).read_to_end(&mut plain)?,
        (4, _) => plain = zstd::decode_all(packed)?,
        _ => bail!("no codec has the number {bits}"),
    }
    Ok(plain)
}
