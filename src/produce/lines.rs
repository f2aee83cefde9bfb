//! Reads stdin in runs of whole lines: long runs from a file, and each line at once from a slow writer.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::sync::mpsc::{self, Receiver};

use crate::failure::failure;

const BUFFER_BYTES: usize = 1 << 20;
/// Bounds the memory that a run of very short lines takes.
const MAX_RUN_LINES: usize = 20_000;
/// Far above what brokers accept by default, and a stop for input that has no line ends.
const MAX_LINE_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A thread reads one run ahead, so that reading and sending overlap.
pub fn read_stdin() -> Receiver<Result<Vec<Bytes>>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || Runs::new(io::stdin()).try_for_each(|run| sender.blocking_send(run)).is_ok());
    receiver
}

struct Runs<R> {
    input: BufReader<R>,
    at_start: bool,
}

impl<R: Read> Runs<R> {
    fn new(input: R) -> Runs<R> {
        Runs { input: BufReader::with_capacity(BUFFER_BYTES, input), at_start: true }
    }

    fn run(&mut self) -> Result<Vec<Bytes>> {
        let mut lines = Vec::from_iter(self.line()?);
        while lines.len() < MAX_RUN_LINES && self.input.buffer().contains(&b'\n') {
            lines.extend(self.line()?);
        }
        Ok(lines)
    }

    fn line(&mut self) -> Result<Option<Bytes>> {
        let mut line = Vec::new();
        let mut input = (&mut self.input).take(MAX_LINE_BYTES as u64 + 1);
        if input.read_until(b'\n', &mut line).context("cannot read stdin")? > MAX_LINE_BYTES {
            let cause = format!("the line is longer than {} MiB", MAX_LINE_BYTES >> 20);
            return Err(failure(cause, "put each record on a line of its own"));
        }
        if std::mem::take(&mut self.at_start) && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if line.is_empty() {
            return Ok(None);
        }
        if line.pop_if(|byte| *byte == b'\n').is_some() {
            line.pop_if(|byte| *byte == b'\r');
        }
        Ok(Some(line.into()))
    }
}

impl<R: Read> Iterator for Runs<R> {
    type Item = Result<Vec<Bytes>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.run().map(|lines| (!lines.is_empty()).then_some(lines)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_and_a_leading_mark_are_dropped_and_all_else_is_kept() {
        let input = &b"\xEF\xBB\xBFa\r\n\n b\r\xFF \nlast"[..];
        let lines: Vec<Bytes> = Runs::new(input).flat_map(Result::unwrap).collect();
        assert_eq!(lines, [&b"a"[..], b"", b" b\r\xFF ", b"last"]);
    }

    #[test]
    fn a_whole_line_does_not_wait_for_the_rest_of_the_next() {
        let mut runs = Runs::new(b"one\ntw".chain(&b"o\n"[..])).map(Result::unwrap);
        assert_eq!(runs.next().unwrap(), ["one"]);
        assert_eq!(runs.next().unwrap(), ["two"]);
    }

    #[test]
    fn input_with_no_line_end_is_refused() {
        assert!(Runs::new(io::repeat(b'x')).next().unwrap().is_err());
    }
}
