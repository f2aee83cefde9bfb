//! What a process has cost, by the kernel's count.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

const QUIET_FOR: Duration = Duration::from_millis(250);
/// An idle JVM still runs its timers.
const QUIET_CPU: Duration = Duration::from_millis(10);
const QUIET_WITHIN: Duration = Duration::from_secs(3);

/// User and system time of all threads, those that have ended too.
pub fn cpu(pid: u32) -> Result<Duration> {
    let ticks = cpu_ticks(&fs::read_to_string(format!("/proc/{pid}/stat"))?);
    let ticks = ticks.context("cannot read the broker's CPU time")?;
    Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The program's name may hold spaces and brackets. `utime` and `stime` are 12th and 13th after it.
    let (_, fields) = stat.rsplit_once(')')?;
    fields.split_whitespace().skip(11).take(2).map(|field| field.parse::<u64>().ok()).sum()
}

/// Their CPU time once the processes have stopped working, so that work they put off is counted too.
pub fn cpu_when_quiet(pids: &[u32]) -> Result<Duration> {
    let (start, total) = (Instant::now(), || pids.iter().map(|pid| cpu(*pid)).sum::<Result<Duration>>());
    let mut before = total()?;
    loop {
        thread::sleep(QUIET_FOR);
        let now = total()?;
        if now - before <= QUIET_CPU * pids.len() as u32 || start.elapsed() > QUIET_WITHIN {
            return Ok(now);
        }
        before = now;
    }
}

/// CPU time to the nanosecond, where [`cpu`] counts in hundredths of a second. It misses the last lap of a
/// thread that ends, so it suits a process whose threads end only after they have been idle.
pub struct Stopwatch {
    pid: u32,
    by_thread_ns: HashMap<OsString, u64>,
}

impl Stopwatch {
    pub fn start(pid: u32) -> Result<Stopwatch> {
        let mut stopwatch = Stopwatch { pid, by_thread_ns: HashMap::new() };
        stopwatch.lap().map(|_| stopwatch)
    }

    pub fn lap(&mut self) -> Result<Duration> {
        let mut lap_ns = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten() {
            let Ok(counts) = fs::read_to_string(thread.path().join("schedstat")) else { continue };
            let now_ns: u64 = counts.split(' ').next().unwrap_or_default().parse()?;
            lap_ns +=
                now_ns.saturating_sub(self.by_thread_ns.insert(thread.file_name(), now_ns).unwrap_or(0));
        }
        ensure!(!self.by_thread_ns.is_empty(), "this kernel does not count each thread's CPU time");
        Ok(Duration::from_nanos(lap_ns))
    }
}

pub fn resident_mib(pid: u32) -> Result<f64> {
    memory_mib(pid, "VmRSS:")
}

/// Without the pages of files, such as the program's own, which the kernel can drop and share.
pub fn private_mib(pid: u32) -> Result<f64> {
    memory_mib(pid, "RssAnon:")
}

pub fn peak_mib(pid: u32) -> Result<f64> {
    memory_mib(pid, "VmHWM:")
}

pub fn open_files(pid: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

fn memory_mib(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kib.context("cannot read the broker's memory")?.parse::<f64>()? / 1024.0)
}

/// The line that says where figures came from.
pub fn machine() -> Result<String> {
    let field = |path, name| -> Result<String> {
        let text = fs::read_to_string(path)?;
        let value = text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()));
        Ok(value.unwrap_or("unknown").to_owned())
    };
    let kib: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    Ok(format!(
        "{} cores ({}), {:.0} GiB of memory, Linux {}",
        thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name")?,
        kib / f64::from(1 << 20),
        rustix::system::uname().release().to_string_lossy(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_plus_system_whatever_the_program_is_called() {
        assert_eq!(cpu_ticks("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 120 35 9 9 20 0 4"), Some(155));
    }
}
