//! The licences of the crates that the binary is made of.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use spdx::{Expression, ParseMode};
use xtask::{process, workspace};

/// None asks more of someone who ships the binary than to pass a notice on.
const ALLOWED: [&str; 7] =
    ["Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unicode-3.0", "Zlib"];
const NOTICE_FILES: [&str; 4] = ["copy", "licence", "license", "notice"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Crate>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    version: String,
    license: Option<String>,
    source: Option<String>,
    manifest_path: PathBuf,
}

fn linked() -> Result<Vec<Crate>> {
    let cargo = |line: &str| process::output(workspace::cargo().args(line.split(' ')).arg("--locked"));
    let tree = cargo("tree --package=tidelog --edges=normal,no-proc-macro --prefix=none")?;
    let used =
        BTreeSet::from_iter(tree.lines().map(|line| Vec::from_iter(line.split(' ').take(2)).join(" ")));
    let Metadata { mut packages } =
        serde_json::from_str(&cargo("metadata --format-version=1 --filter-platform=host-tuple")?)?;
    packages.retain(|it| it.source.is_some() && used.contains(&format!("{} v{}", it.name, it.version)));
    ensure!(!packages.is_empty(), "cargo named no dependency");
    Ok(packages)
}

pub fn check() -> Result<()> {
    for Crate { name, license, .. } in linked()? {
        let license = license.with_context(|| format!("{name} names no licence"))?;
        let is_allowed = Expression::parse_mode(&license, ParseMode::LAX)?
            .evaluate(|term| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name)));
        ensure!(is_allowed, "{name} is under {license}, which none of {ALLOWED:?} satisfies");
    }
    Ok(())
}

/// Each crate's name and licence, and the notices that it comes with.
pub fn notices() -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for Crate { name, version, license, manifest_path, .. } in linked()? {
        text.extend(format!("\n==== {name} {version}: {}\n\n", license.unwrap_or_default()).bytes());
        let files = fs::read_dir(manifest_path.with_file_name(""))?.map(|entry| Ok(entry?.path()));
        for path in files.collect::<Result<BTreeSet<_>>>()? {
            let file = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            if path.is_file() && NOTICE_FILES.iter().any(|start| file.starts_with(start)) {
                text.extend(fs::read(path)?);
            }
        }
    }
    Ok(text)
}
