//! The value of `sasl.jaas.config`: a login module, a flag, and options, as in
//! `org.example.Module required username="ada" password="secret";`

use std::collections::BTreeMap;

use crate::Secret;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// Without its package.
    pub module: String,
    pub options: BTreeMap<String, Secret>,
}

impl Entry {
    /// Whether it is one of the modules that work with a name and a password.
    pub fn uses_passwords(&self) -> bool {
        matches!(&*self.module, "PlainLoginModule" | "ScramLoginModule")
    }
}

/// Takes a word, or a quoted text, off the front.
fn word(rest: &mut &str) -> Option<String> {
    *rest = rest.trim_start();
    let Some(quote) = rest.chars().next().filter(|first| "\"'".contains(*first)) else {
        let end = rest.find(|it: char| it.is_whitespace() || "=;".contains(it)).unwrap_or(rest.len());
        let (word, after) = rest.split_at(end);
        *rest = after;
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let (mut letters, mut text) = (rest[1..].chars(), String::new());
    loop {
        text.push(match letters.next()? {
            '\\' => match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            letter if letter == quote => break,
            letter => letter,
        });
    }
    *rest = letters.as_str();
    Some(text)
}

/// `None` if it is malformed. No more is said, since any part may be a password.
pub fn parse(mut rest: &str) -> Option<Entry> {
    let module = word(&mut rest)?.rsplit('.').next()?.to_owned();
    let flag = word(&mut rest)?.to_lowercase();
    ["required", "requisite", "sufficient", "optional"].contains(&&*flag).then_some(())?;
    let mut options = BTreeMap::new();
    while !matches!(rest.trim(), "" | ";") {
        let key = word(&mut rest)?;
        rest = rest.trim_start().strip_prefix('=')?;
        options.insert(key, Secret(word(&mut rest)?));
    }
    Some(Entry { module, options })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_bare_or_quoted_either_way() {
        let entry = parse(r#"a.b.PlainLoginModule  required a=ada b = 'x "y' user_c="; =\"\\é";"#).unwrap();
        let options = Vec::from_iter(entry.options.iter().map(|(key, value)| (&**key, &*value.0)));
        assert_eq!(options, [("a", "ada"), ("b", "x \"y"), ("user_c", "; =\"\\é")]);
        assert!(entry.uses_passwords());
    }

    #[test]
    fn what_is_cut_short_is_refused() {
        for text in
            ["", "Module", "Module a=b;", "Module required a", "Module required a=\"b;", "M required; M"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
