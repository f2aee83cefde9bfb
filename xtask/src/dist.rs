//! `cargo xtask dist`: a release archive and a Debian package in `target/dist`, each unpacked elsewhere and run.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use xtask::broker::{Broker, Kind};
use xtask::{install, process, workspace};

use crate::{lag, licences};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/tidelog"),
    ("fish", "share/fish/vendor_completions.d/tidelog.fish"),
    ("zsh", "share/zsh/vendor-completions/_tidelog"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Link with this machine's C library. The default on Linux is a static program
    #[arg(long)]
    dynamic: bool,
}

/// A path inside an archive, its permissions and its bytes.
type Entry = (String, u32, Vec<u8>);

pub fn run(args: Args) -> Result<()> {
    let is_static = OS == "linux" && !args.dynamic;
    let target = is_static.then(static_target).transpose()?;
    let mut cargo = workspace::cargo();
    cargo.args(["build", "--locked", "--release", "--bin=tidelog"]);
    process::run(cargo.args(target.iter().map(|target| format!("--target={target}"))))?;
    let binary = workspace::target_dir().join(target.unwrap_or_default()).join("release/tidelog");
    let (files, out) = (files(&binary)?, workspace::target_dir().join("dist"));
    fs::create_dir_all(&out)?;

    let name = format!("tidelog-{VERSION}-{ARCH}-{OS}");
    let (archive, elsewhere) = (out.join(format!("{name}.tar.gz")), tempfile::tempdir()?);
    fs::write(&archive, tarball(&under(&name, &files))?)?;
    tar::Archive::new(GzDecoder::new(File::open(&archive)?)).unpack(&elsewhere)?;
    try_out(&elsewhere.path().join(name).join("bin/tidelog")).context("the archive does not work")?;
    println!("{}", archive.display());

    if OS == "linux" {
        let package = debian_package(&files, is_static, &out)?;
        install::debian_programs(&[("dpkg-deb", "dpkg")])?;
        process::output(Command::new("dpkg-deb").arg("--extract").arg(&package).arg(elsewhere.path()))?;
        try_out(&elsewhere.path().join("usr/bin/tidelog")).context("the package does not work")?;
        println!("{}", package.display());
    }
    Ok(())
}

fn static_target() -> Result<String> {
    let target = format!("{ARCH}-unknown-linux-musl");
    let libraries =
        process::output(Command::new("rustc").args(["--print=target-libdir", "--target", &target]))?;
    let advice = "cannot get the tools for a static program; --dynamic does without";
    if !Path::new(libraries.trim()).exists() {
        process::run(Command::new("rustup").args(["target", "add", &target])).context(advice)?;
    }
    install::debian_programs(&[("musl-gcc", "musl-tools")]).context(advice)?;
    Ok(target)
}

fn source(path: &str) -> Result<Vec<u8>> {
    fs::read(workspace::root().join(path)).with_context(|| format!("cannot read {path}"))
}

/// As they lie under a prefix such as `/usr`.
fn files(binary: &Path) -> Result<Vec<Entry>> {
    let mut files = vec![
        ("bin/tidelog".to_owned(), 0o755, fs::read(binary)?),
        ("lib/systemd/system/tidelog.service".to_owned(), 0o644, source("packaging/tidelog.service")?),
        ("share/doc/tidelog/third-party-licences.gz".to_owned(), 0o644, gzip(&licences::notices()?)?),
    ];
    for (shell, path) in COMPLETIONS {
        files.push((
            path.to_owned(),
            0o644,
            process::output(Command::new(binary).args(["completions", shell]))?.into(),
        ));
    }
    let pages = tempfile::tempdir()?;
    process::run(Command::new(binary).arg("man-pages").arg(pages.path()))?;
    for page in fs::read_dir(&pages)? {
        let page = page?;
        files.push((
            format!("share/man/man1/{}.gz", page.file_name().display()),
            0o644,
            gzip(&fs::read(page.path())?)?,
        ));
    }
    let mut git = Command::new("git");
    git.current_dir(workspace::root()).args([
        "ls-files",
        "*.md",
        "LICENSE",
        "docs",
        "monitoring",
        "packaging",
        ":!packaging/debian",
    ]);
    for path in process::output(&mut git)?.lines() {
        files.push((format!("share/doc/tidelog/{path}"), 0o644, source(path)?));
    }
    Ok(files)
}

fn under(prefix: &str, files: &[Entry]) -> Vec<Entry> {
    files.iter().map(|(path, mode, bytes)| (format!("{prefix}/{path}"), *mode, bytes.clone())).collect()
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// Everything is root's and has the time of the last commit, so the same files give the same archive.
fn tarball(files: &[Entry]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    let time = process::output(git.current_dir(workspace::root()).args(["log", "-1", "--format=%ct"]))?;
    let parents = files.iter().flat_map(|(path, ..)| path.match_indices('/').map(|(end, _)| &path[..=end]));
    let directories = BTreeSet::from_iter(parents).into_iter().map(|path| (path, 0o755, &[][..]));
    let mut entries: Vec<_> = files.iter().map(|(path, mode, bytes)| (&**path, *mode, &**bytes)).collect();
    entries.extend(directories);
    entries.sort();

    let mut archive = tar::Builder::new(Vec::new());
    for (path, mode, bytes) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if path.ends_with('/') {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(time.trim().parse()?);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, bytes)?;
    }
    gzip(&archive.into_inner()?)
}

fn debian_package(files: &[Entry], is_static: bool, out: &Path) -> Result<PathBuf> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("Debian's name for {other} is not known here"),
    };
    let mut data = under("usr", files);
    data.push(("usr/share/doc/tidelog/copyright".into(), 0o644, source("packaging/debian/copyright")?));
    data.push(("etc/tidelog/server.properties".into(), 0o644, source("packaging/server.properties")?));
    let kib = data.iter().map(|(.., bytes)| bytes.len().div_ceil(1024)).sum::<usize>();
    let libraries = if is_static { "" } else { ", libc6, libgcc-s1" };
    let fields = format!(
        "Version: {VERSION}\nArchitecture: {architecture}\nInstalled-Size: {kib}\nDepends: passwd{libraries}\n\
         Recommends: ca-certificates\n"
    );
    let mut control = vec![
        ("control".to_owned(), 0o644, [source("packaging/debian/control")?, fields.into()].concat()),
        ("conffiles".to_owned(), 0o644, "/etc/tidelog/server.properties\n".into()),
    ];
    for script in ["postinst", "prerm", "postrm"] {
        control.push((script.to_owned(), 0o755, source(&format!("packaging/debian/{script}.sh"))?));
    }

    let path = out.join(format!("tidelog_{VERSION}_{architecture}.deb"));
    let mut package = ar::Builder::new(File::create(&path)?);
    for (name, bytes) in [
        ("debian-binary", "2.0\n".into()),
        ("control.tar.gz", tarball(&control)?),
        ("data.tar.gz", tarball(&data)?),
    ] {
        let mut header = ar::Header::new(name.into(), bytes.len() as u64);
        header.set_mode(0o100644);
        package.append(&header, &bytes[..])?;
    }
    Ok(path)
}

/// Loads a broker of this program with this program, and asks it for its console.
fn try_out(program: &Path) -> Result<()> {
    let mut broker = Broker::builder(Kind::Tidelog).program(program).start()?;
    let mut perf = Command::new(program);
    process::output(perf.args([
        "perf",
        "--duration=1s",
        "--rate=1000",
        "-b",
        &broker.address().to_string(),
    ]))?;
    let console = format!("http://{}/", broker.http_address().context("Tidelog serves HTTP")?);
    ensure!(lag::get(&console)?.contains("<html"), "it has no console");
    ensure!(broker.terminate()?.success(), "it did not stop cleanly");
    Ok(())
}
