//! Reads a small text file in whichever encoding an editor, a shell or a spreadsheet saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::failure::failure;

/// Far above any settings or offsets file, and low enough that a wrong path costs little.
const MAX_BYTES: u64 = 64 << 20;

/// The file's text, with no byte order mark and every line ending in `\n`.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        failure(format!("cannot read {}: {error}", path.display()), "check the path and its permissions")
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        let cause = format!("{} is larger than {} MiB", path.display(), MAX_BYTES >> 20);
        return Err(failure(cause, "check that this is the file you meant"));
    }
    decode(&bytes).ok_or_else(|| {
        failure(format!("{} is not a text file", path.display()), "save it as plain text in UTF-8")
    })
}

fn decode(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0xFF, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=0xFF, ..] => utf16(bytes, u16::from_be_bytes)?,
        // What is not UTF-8 is taken as Latin-1, which is how Java reads properties files.
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => {
                let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
                bytes.iter().copied().map(char::from).collect()
            }
        },
    };
    // Files that were joined with `cat` carry a mark at the start of each part.
    (!text.contains('\0')).then(|| text.replace('\u{FEFF}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        let files: [Vec<u8>; 8] = [
            "a=é\nb\n".into(),
            "\u{FEFF}a=é\r\nb\r\n".into(),
            "a=é\rb\r".into(),
            b"a=\xE9\nb\n".into(),
            utf16("\u{FEFF}a=é\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{FEFF}a=é\r\nb\r\n", u16::to_be_bytes),
            utf16("a=é\nb\n", u16::to_le_bytes),
            utf16("a=é\nb\n", u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(decode(&file).as_deref(), Some("a=é\nb\n"), "{file:?}");
        }
    }

    #[test]
    fn binary_files_are_refused() {
        assert_eq!(decode(b"PK\x03\x04\x14\0\0\0"), None);
        assert_eq!(decode(b"\xFF\xFEa\0b"), None);
    }
}
