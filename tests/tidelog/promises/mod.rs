//! What a release promises to the next: its interface and its data directory. Also the generated references.

mod data;
mod interface;
mod library;
mod reference;

use std::path::{Path, PathBuf};

use crate::cli::shell::Shell;

/// `cargo xtask docs` sets this, to have the generated files written and not compared.
const REWRITE: &str = "XTASK_REWRITE";

fn in_root(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn is_rewriting() -> bool {
    std::env::var_os(REWRITE).is_some()
}

/// Every command's words after `tidelog`, each followed by a space, with its `--help`.
fn helps() -> Vec<(String, String)> {
    let (mut helps, mut unread) = (Vec::new(), vec![String::new()]);
    while let Some(path) = unread.pop() {
        let help = Shell::aimed_at("localhost").ok(&format!("{path}--help"));
        let listed =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|it| !it.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
        unread.extend(names.iter().rev().map(|name| format!("{path}{name} ")));
        helps.push((path, help));
    }
    helps
}

/// The name, type and meaning of each family in a scrape.
fn metrics(scrape: &str) -> Vec<[&str; 3]> {
    let after = |prefix| scrape.lines().filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '));
    after("# HELP ").zip(after("# TYPE ")).map(|((name, help), (_, kind))| [name, kind, help]).collect()
}
