//! Runs the binary and looks at what it printed.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::support::{Broker, PATIENCE, eventually, tidelog};

/// Runs commands against one address.
pub struct Shell {
    pub address: String,
    _broker: Option<Broker>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// A command in the background. Dropping it kills the process.
pub struct Running {
    child: Child,
    stdout: Receiver<Vec<u8>>,
    stderr: NamedTempFile,
}

impl Shell {
    pub fn with_broker(settings: &[&str]) -> Shell {
        let broker = Broker::start(settings);
        Shell { address: broker.address().to_owned(), _broker: Some(broker) }
    }

    pub fn aimed_at(address: impl ToString) -> Shell {
        Shell { address: address.to_string(), _broker: None }
    }

    /// `line` is split at spaces, so no argument can hold one.
    pub fn command(&self, line: &str) -> Command {
        let mut command = tidelog();
        command.args(line.split(' ')).args(["-b", &self.address]).env("TZ", "UTC").stdin(Stdio::null());
        command.env_remove("COLUMNS");
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    /// `script` as a user's shell would run it, where `tidelog` is the binary with this address.
    pub fn script(&self, script: &str, directory: &std::path::Path) -> Running {
        let mut command = Command::new("bash");
        // With `exec`, ending the shell ends the command.
        let own = r#"tidelog() { case " $* " in *" -b "*) ;; *) set -- -b "$ADDRESS" "$@";; esac; exec "$BINARY" "$@"; }"#;
        command
            .args(["-o", "pipefail", "-c"])
            .arg(format!("{own}\n{script}"))
            .current_dir(directory)
            .stdin(Stdio::null());
        command.env("BINARY", env!("CARGO_BIN_EXE_tidelog")).env("ADDRESS", &self.address);
        command.env("TZ", "UTC").env("USER", "ada").env_remove("SUDO_USER");
        Running::start(command)
    }

    pub fn run(&self, line: &str) -> Ran {
        self.spawn(line).finish()
    }

    /// Runs `line`, which ends in a flag, with a file that holds `contents` as that flag's value.
    pub fn run_with_file(&self, line: &str, contents: impl AsRef<[u8]>) -> Ran {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(contents.as_ref()).unwrap();
        let (line, flag) = line.rsplit_once(' ').unwrap();
        let mut command = self.command(line);
        command.arg(flag).arg(file.path());
        Running::start(command).finish()
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Ran {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        let mut command = self.command(line);
        command.stdin(stdin);
        Running::start(command).finish()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Writes the numbers as records. `target` is a topic and any flags.
    #[track_caller]
    pub fn fill(&self, target: &str, numbers: std::ops::Range<u32>) {
        self.pipe(lines(numbers), &format!("produce {target}")).ok();
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn exits(&self, code: i32, saying: &[&str]) -> &Ran {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for words in saying {
            assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
        }
        self
    }
}

impl Running {
    pub fn start(mut command: Command) -> Running {
        let stderr = NamedTempFile::new().unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let mut pipe = BufReader::new(child.stdout.take().unwrap());
        let (sender, stdout) = mpsc::channel();
        thread::spawn(move || {
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                // The test may have lost interest, but the command must not see a closed pipe.
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
        Running { child, stdout, stderr }
    }

    #[track_caller]
    pub fn next_line(&self) -> String {
        String::from_utf8(self.stdout.recv_timeout(PATIENCE).expect("a line on stdout")).unwrap()
    }

    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        waitid(WaitId::Pid(Pid::from_child(&self.child)), WaitIdOptions::STOPPED).unwrap();
    }

    #[track_caller]
    pub fn expect_lines(&self, numbers: std::ops::Range<u32>) {
        assert_eq!(String::from_iter(numbers.clone().map(|_| self.next_line())), lines(numbers));
    }

    /// Waits for these words on stderr.
    #[track_caller]
    pub fn await_notice(&self, words: &str) {
        eventually(&format!("the command says {words:?}"), || self.notices().contains(words).then_some(()));
    }

    pub fn notices(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn interrupt(self) -> Ran {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.finish()
    }

    pub fn finish(mut self) -> Ran {
        let code = eventually("the command exits", || self.child.try_wait().unwrap()).code();
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Ran { code, stdout: self.stdout.iter().flatten().collect(), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// A table's rows with one space between the cells, and without its heading.
pub fn rows(table: &str) -> Vec<String> {
    table.trim().lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}
