//! `ssl.principal.mapping.rules`, which make a user's name of a certificate's subject.

use regex_lite::Regex;

use crate::Principal;

#[derive(Clone, Debug)]
pub struct Naming(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    WholeSubject,
    Replace { pattern: Regex, replacement: String, case: Option<char> },
}

/// Takes what comes before the next slash that is not escaped.
fn until_slash(rest: &mut &str) -> Option<String> {
    let mut is_escaped = false;
    let end = rest.find(|letter| {
        let ends = letter == '/' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        ends
    })?;
    let part = rest[..end].replace("\\/", "/");
    *rest = &rest[end + 1..];
    Some(part)
}

impl Naming {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        let group = Regex::new(r"\$(\d+)").expect("it is valid");
        while !rest.is_empty() {
            let malformed = format!("{rest:?} starts with neither DEFAULT nor RULE:pattern/replacement/");
            if let Some(after) = rest.strip_prefix("DEFAULT") {
                rest = after;
                rules.push(Rule::WholeSubject);
            } else {
                rest = rest.strip_prefix("RULE:").ok_or(&malformed)?;
                let (pattern, replacement) =
                    until_slash(&mut rest).zip(until_slash(&mut rest)).ok_or(malformed)?;
                let case = rest.chars().next().filter(|letter| "LU".contains(*letter));
                rest = &rest[usize::from(case.is_some())..];
                let pattern = Regex::new(&format!("^(?:{pattern})$"))
                    .map_err(|error| format!("the pattern {pattern:?} cannot be used: {error}"))?;
                // Java ends a group's number at the first letter.
                let replacement = group.replace_all(&replacement, "$${$1}").into_owned();
                rules.push(Rule::Replace { pattern, replacement, case });
            }
            rest = rest.trim_start_matches(|letter: char| letter == ',' || letter.is_whitespace());
        }
        Ok(Self(rules))
    }

    /// `None` if no rule fits.
    pub fn principal(&self, subject: &str) -> Option<Principal> {
        let name = self.0.iter().find_map(|rule| {
            let Rule::Replace { pattern, replacement, case } = rule else { return Some(subject.to_owned()) };
            let name = pattern.is_match(subject).then(|| pattern.replace(subject, replacement))?;
            Some(match case {
                Some('L') => name.to_lowercase(),
                Some(_) => name.to_uppercase(),
                None => name.into_owned(),
            })
        });
        name.map(|name| Principal::user(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_the_whole_subject_names_the_user() {
        let rules = r"RULE:^CN=(.*?),OU=(.*?)$/$1_in_$2/L, RULE:CN=(\w+)\/x/$1/U";
        let name =
            |rules: &str, subject| Naming::parse(rules).unwrap().principal(subject).map(|it| it.to_string());
        assert_eq!(name(rules, "CN=Ada,OU=Ops").unwrap(), "User:ada_in_ops");
        assert_eq!(name(rules, "CN=bob/x").unwrap(), "User:BOB");
        assert_eq!(name(rules, "CN=bob/x,O=a"), None);
        assert_eq!(name(&format!("{rules},DEFAULT"), "O=a").unwrap(), "User:O=a");
        assert!(["RULE:a/b", "RULE:(/b/", "default"].iter().all(|text| Naming::parse(text).is_err()));
    }
}
