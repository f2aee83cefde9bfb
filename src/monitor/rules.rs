//! The monitor's file of alert rules.

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use tidelog_lag::alerts::Rule;

use crate::alerts::RuleArgs;
use crate::failure::failure;
use crate::text_file;

const COMMAND: [&str; 3] = ["tidelog", "alerts", "add"];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Line {
    #[command(flatten)]
    rule: RuleArgs,
}

pub fn read(path: &Path) -> Result<Vec<Rule>> {
    parse(&text_file::read(path)?).map_err(|(number, fault)| {
        let help = "write each rule like: billing-behind --group 'billing*' --lag 1000 --webhook https://example.com/hook";
        failure(format!("{}, line {number}: {fault}", path.display()), help)
    })
}

/// A fault comes with the number of the line on which its rule starts.
fn parse(text: &str) -> Result<Vec<Rule>, (usize, String)> {
    let (mut rules, mut lines) = (Vec::<Rule>::new(), (1..).zip(text.lines().map(str::trim)));
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        while !line.starts_with('#') && line.ends_with('\\') {
            line.pop();
            line.extend([" ", lines.next().map_or("", |(_, next)| next)]);
        }
        let Some(rule) = parse_line(&line).map_err(|fault| (number, fault))? else { continue };
        if rules.iter().any(|earlier| earlier.name == rule.name) {
            return Err((number, format!("an earlier rule is also named {}", rule.name)));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn parse_line(line: &str) -> Result<Option<Rule>, String> {
    // Word processors change quotes and spaces. A pattern that kept them would match no group, in silence.
    let plain = line.chars().map(|c| match c {
        '‘' | '’' => '\'',
        '“' | '”' => '"',
        _ if c.is_whitespace() => ' ',
        _ => c,
    });
    let words = shlex::split(&String::from_iter(plain)).ok_or("a quote is not closed")?;
    let words = if words.iter().take(COMMAND.len()).eq(COMMAND) { &words[COMMAND.len()..] } else { &words };
    if words.is_empty() {
        return Ok(None);
    }
    let parsed = Line::try_parse_from(words).map_err(|error| {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Vec::from_iter(cause.split_whitespace()).join(" ")
    })?;
    parsed.rule.into_rule().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_continuations_pasted_commands_and_curly_quotes_give_the_same_rule() {
        let plain = parse("a --group 'b c*' --age 5m --slack http://s/#x").unwrap();
        assert_eq!(plain[0].group.as_deref(), Some("b c*"));
        for text in [
            "# billing \\\n\n a\t--group \"b c*\" \\ \n --age=300s --slack http://s/#x # why\n",
            "tidelog alerts add a --group\u{a0}‘b c*’ --age PT5M --slack http://s/#x",
        ] {
            assert_eq!(parse(text).as_ref(), Ok(&plain), "{text}");
        }
    }

    #[test]
    fn a_bad_rule_is_named_by_its_line() {
        for (line, words) in [
            ("a --lag 1 --webhook http://h", "also named a"),
            ("b --lag 1", "--webhook"),
            ("b --lag many --webhook http://h", "'many'"),
            ("b --lag 1 --skips --webhook http://h", "cannot be used with"),
            ("b --group 'x --lag 1", "quote"),
            ("b --age 60 --webhook http://h", "like 30s"),
        ] {
            let (number, fault) = parse(&format!("a --skips --webhook http://h\n\n{line}")).unwrap_err();
            assert!(number == 3 && fault.contains(words), "{number}: {fault}");
        }
    }
}
