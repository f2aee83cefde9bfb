//! `tidelog groups --validate-regex`.

use anyhow::Result;
use regex_syntax::Error;
use serde_json::json;

use crate::failure::failure;
use crate::output::{inert, print, print_json};

pub fn run(pattern: &str, json: bool) -> Result<()> {
    let reason = match regex_syntax::parse(&unquoted(pattern)) {
        Ok(_) if json => return print_json(&json!({"regex": pattern, "valid": true})),
        Ok(_) => return print(format_args!("The regular expression `{}` is valid.", inert(pattern))),
        Err(Error::Parse(error)) => error.kind().to_string(),
        Err(Error::Translate(error)) => error.kind().to_string(),
        Err(error) => error.to_string(),
    };
    Err(failure(
        format!("the regular expression `{}` is invalid: {reason}", inert(pattern)),
        "brokers take RE2 syntax, which has no look-around and no backreferences",
    ))
}

/// Rewrites RE2's `\Q...\E`, which Java's `Pattern.quote` emits and the parser lacks.
fn unquoted(pattern: &str) -> String {
    let mut plain = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        if let Some(after) = after.strip_prefix('Q') {
            let (literal, after) = after.split_once(r"\E").unwrap_or((after, ""));
            plain.push_str(&regex_syntax::escape(literal));
            rest = after;
        } else {
            let mut chars = after.chars();
            plain.extend(['\\'].into_iter().chain(chars.next()));
            rest = chars.as_str();
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_becomes_escapes() {
        assert_eq!(unquoted(r"\d\Qa.(\E+\\Q\Q*"), r"\da\.\(+\\Q\*");
    }
}
