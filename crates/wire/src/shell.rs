//! Commands that a message suggests, quoted so that they can be pasted into a shell.

/// A line that a shell runs as `tidelog` with exactly these words, whatever they hold.
pub fn command(subcommand: &[&str], operands: &[&str], flags: &[&str]) -> String {
    let words = match operands.iter().any(|operand| operand.starts_with('-')) {
        true => [subcommand, flags, &["--"], operands].concat(),
        false => [subcommand, operands, flags].concat(),
    };
    words.into_iter().fold("tidelog".to_owned(), |line, word| format!("{line} {}", shell_word(word)))
}

/// What a terminal would act on is spelled out in `$'...'`, so that it survives being shown and copied.
fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:,/@+=".contains(c);
    let is_printable = |c: char| "'\"\\".contains(c) || c.escape_debug().len() == 1;
    if word.chars().all(is_plain) && !word.is_empty() && !word.starts_with('=') {
        word.to_owned()
    } else if word.chars().all(is_printable) {
        format!("'{}'", word.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", word.as_bytes().escape_ascii().to_string().replace('!', r"\x21"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_of_a_command() {
        for (name, line) in [
            ("billing", "tidelog pause billing --json"),
            ("é $(id); it's", r"tidelog pause 'é $(id); it'\''s' --json"),
            ("a\x1b[2J\n'\u{202e}", r"tidelog pause $'a\x1b[2J\n\'\xe2\x80\xae' --json"),
            ("--execute", "tidelog pause --json -- --execute"),
            ("", "tidelog pause '' --json"),
        ] {
            assert_eq!(command(&["pause"], &[name], &["--json"]), line);
        }
    }
}
