//! The regular expressions with which consumers subscribe: RE2's syntax, matched against a topic's whole name.
//!
//! Names are ASCII, so the automata are too, which keeps them small.

use std::fmt::Write;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input};
use regex_syntax::ast::{self, Ast, Flag};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

const MAX_AUTOMATON_BYTES: usize = 1 << 20;
/// An expression with no small DFA costs this many steps for each letter of a name, at worst.
const MAX_SIMULATED_STATES: usize = 256;
const MAX_UNICODE_CLASSES: usize = 100;
const TOO_COMPLEX: &str = "it is too complex";

#[derive(Debug)]
pub struct Pattern(Engine);

#[derive(Debug)]
enum Engine {
    Table(Box<dense::DFA<Vec<u32>>>),
    Simulation(PikeVM),
}

impl Pattern {
    /// The error says what is wrong with it.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let plain = rewritten(pattern)?;
        let tree = ast::parse::Parser::new().parse(&plain).map_err(|it| it.kind().to_string())?;
        ast::visit(&tree, OnlyAscii)?;
        let translated = TranslatorBuilder::new().unicode(false).utf8(false).build().translate(&plain, &tree);
        let whole = Hir::concat(vec![translated.map_err(|it| it.kind().to_string())?, Hir::look(Look::End)]);

        let limit = Some(MAX_AUTOMATON_BYTES);
        let small =
            thompson::Config::new().utf8(false).which_captures(WhichCaptures::Implicit).nfa_size_limit(limit);
        let nfa = thompson::Compiler::new().configure(small).build_from_hir(&whole).or(Err(TOO_COMPLEX))?;
        let bounded = dense::Config::new()
            .start_kind(StartKind::Anchored)
            .dfa_size_limit(limit)
            .determinize_size_limit(limit);
        match dense::Builder::new().configure(bounded).build_from_nfa(&nfa) {
            Ok(table) => Ok(Self(Engine::Table(Box::new(table)))),
            Err(_) if nfa.states().len() <= MAX_SIMULATED_STATES => {
                Ok(Self(Engine::Simulation(PikeVM::new_from_nfa(nfa).or(Err(TOO_COMPLEX))?)))
            }
            Err(_) => Err(TOO_COMPLEX.into()),
        }
    }

    pub fn select<'a, T: AsRef<str>>(&'a self, names: &'a [T]) -> impl Iterator<Item = &'a T> {
        let mut cache = None;
        names.iter().filter(move |name| {
            let input = Input::new(name.as_ref()).anchored(Anchored::Yes);
            match &self.0 {
                Engine::Table(table) => table.try_search_fwd(&input).is_ok_and(|found| found.is_some()),
                Engine::Simulation(machine) => {
                    machine.is_match(cache.get_or_insert_with(|| machine.create_cache()), input)
                }
            }
        })
    }

    pub fn size_bytes(&self) -> usize {
        match &self.0 {
            Engine::Table(table) => table.memory_usage(),
            Engine::Simulation(machine) => machine.get_nfa().memory_usage(),
        }
    }
}

/// Refuses the flag that would bring Unicode's large classes back. RE2 lacks it too.
struct OnlyAscii;

impl ast::Visitor for OnlyAscii {
    type Output = ();
    type Err = &'static str;

    fn finish(self) -> Result<(), Self::Err> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Self::Err> {
        let flags = match node {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        flags.and_then(|flags| flags.flag_state(Flag::Unicode)).map_or(Ok(()), |_| Err("unrecognized flag"))
    }
}

/// Spells out `\Q...\E`, which Java's `Pattern.quote` emits and the parser lacks, and classes such as `\pL`.
fn rewritten(pattern: &str) -> Result<String, String> {
    let (mut plain, mut rest, mut classes) = (String::new(), pattern, 0);
    while let Some((before, after)) = rest.split_once('\\') {
        plain.push_str(before);
        let mut length = after.ceil_char_boundary(1);
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal = quoted.split(r"\E").next().unwrap_or_default();
            plain.push_str(&regex_syntax::escape(literal));
            length = after.len().min(literal.len() + 3);
        } else if let Some(name) = after.strip_prefix(['p', 'P']) {
            length += name
                .find('}')
                .filter(|_| name.starts_with('{'))
                .map_or(name.ceil_char_boundary(1), |end| end + 1);
            classes += 1;
            if classes > MAX_UNICODE_CLASSES {
                return Err(TOO_COMPLEX.into());
            }
            plain.push_str(&ascii_part(&after[..length]).ok_or("it names an unknown class of characters")?);
        } else {
            plain.extend(["\\", &after[..length]]);
        }
        rest = &after[length..];
    }
    Ok(plain + rest)
}

fn ascii_part(class: &str) -> Option<String> {
    // No name has a NUL, and a class cannot be empty.
    let mut out = String::from(r"[\x00");
    if let HirKind::Class(Class::Unicode(class)) = regex_syntax::parse(&format!(r"\{class}")).ok()?.kind() {
        for range in class.iter().filter(|range| range.start().is_ascii()) {
            write!(out, r"\x{:02x}-\x{:02x}", u32::from(range.start()), u32::from(range.end()).min(0x7f))
                .ok()?;
        }
    }
    Some(out + "]")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matched(pattern: &str) -> Vec<&'static str> {
        let names = ["orders", "orders-v2", "Orders.eu", "a-12345678901234567890"];
        Pattern::new(pattern).unwrap().select(&names).copied().collect()
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        assert_eq!(matched("orders"), ["orders"]);
        assert_eq!(matched("orders|orders-v2"), ["orders", "orders-v2"]);
        assert_eq!(matched(r"(?i)^\Qorders.\E\w+?\b$"), ["Orders.eu"]);
        assert_eq!(matched(r"\p{Lu}[\pL.]*"), ["Orders.eu"]);
        assert_eq!(matched(".*-.{20}"), ["a-12345678901234567890"]);
        assert_eq!(matched(r"é|\Qé"), [""; 0]);
    }

    #[test]
    fn what_re2_lacks_or_would_cost_too_much_is_refused() {
        for pattern in
            ["(", r"(?=a)", r"(a)\1", "\\", r"\p", r"\p{Nothing}", r"(?u)\w", "(a{1000}){1000}", ".*a.{900}"]
        {
            assert!(Pattern::new(pattern).is_err(), "{pattern}");
        }
    }
}
