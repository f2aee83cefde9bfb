//! A certificate's subject, spelled as Java spells it, so that ACLs written for Kafka name the same users.

use rustls::pki_types::CertificateDer;

/// The attributes that RFC 2253 has a word for. Any other is given by its number, with its value in hex.
const WORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

struct Element<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

/// Splits DER that lies end to end.
fn elements(mut bytes: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let (start, length) = match *bytes {
            [_, length @ ..=0x7f, ..] => (2, usize::from(length)),
            [_, 0x81, length, ..] => (3, usize::from(length)),
            [_, 0x82, high, low, ..] => (4, usize::from(u16::from_be_bytes([high, low]))),
            _ => return None,
        };
        let (whole, rest) = bytes.split_at_checked(start + length)?;
        all.push(Element { tag: whole[0], content: &whole[start..], whole });
        bytes = rest;
    }
    Some(all)
}

fn dotted(id: &[u8]) -> Option<String> {
    let number = |bytes: &[u8]| {
        bytes.iter().try_fold(0_u128, |sum, byte| Some(sum.checked_mul(128)? | u128::from(byte & 0x7f)))
    };
    let mut numbers = id.split_inclusive(|byte| *byte < 0x80).map(number);
    let two = numbers.next()??;
    let first = (two / 40).min(2);
    numbers.try_fold(format!("{first}.{}", two - first * 40), |text, next| Some(format!("{text}.{}", next?)))
}

fn text(value: &Element<'_>) -> Option<String> {
    match value.tag {
        0x0c | 0x13 | 0x16 | 0x1b => String::from_utf8(value.content.to_vec()).ok(),
        0x14 => Some(value.content.iter().map(|byte| char::from(*byte)).collect()),
        0x1e => {
            let units = value.content.as_chunks().0.iter().map(|unit| u16::from_be_bytes(*unit));
            String::from_utf16(&Vec::from_iter(units)).ok()
        }
        _ => None,
    }
}

fn escaped(text: &str) -> String {
    let is_blank = [' ', '\r'];
    let inside = text.len() - text.trim_start_matches(is_blank).len()..text.trim_end_matches(is_blank).len();
    let spell = |(place, letter): (usize, char)| match letter {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inside.contains(&place) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    text.char_indices().map(spell).collect()
}

fn attribute(pair: &Element<'_>) -> Option<String> {
    let [id, value] = &elements(pair.content)?[..] else { return None };
    let id = dotted(id.content)?;
    let word = WORDS.iter().find(|(known, _)| *known == id).map(|(_, word)| *word);
    let hex = || String::from_iter(value.whole.iter().map(|byte| format!("{byte:02x}")));
    Some(match word.zip(text(value)) {
        Some((word, text)) => format!("{word}={}", escaped(&text)),
        None => format!("{}=#{}", word.unwrap_or(&id), hex()),
    })
}

fn spell(name: &[u8]) -> Option<String> {
    let part = |set: &Element<'_>| {
        Some(elements(set.content)?.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"))
    };
    Some(elements(name)?.iter().rev().map(part).collect::<Option<Vec<_>>>()?.join(","))
}

pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<String> {
    spell(webpki::EndEntityCert::try_from(certificate).ok()?.subject())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(id: &[u8], tag: u8, value: &[u8]) -> Vec<u8> {
        let element = |tag, content: &[u8]| [&[tag, content.len() as u8], content].concat();
        element(0x31, &element(0x30, &[element(6, id), element(tag, value)].concat()))
    }

    #[test]
    fn parts_come_last_first_and_a_value_cannot_pose_as_another_part() {
        let email = [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];
        let name = [
            part(&[0x55, 4, 10], 0x0c, b" a,CN=b"),
            part(&[0x55, 4, 3], 0x1e, &[0, 0xe9]),
            part(&email, 0x16, b"a@b"),
        ]
        .concat();
        assert_eq!(spell(&name).unwrap(), r"1.2.840.113549.1.9.1=#1603614062,CN=é,O=\ a\,CN\=b");
        assert_eq!(spell(&name[..name.len() - 1]), None);
    }
}
