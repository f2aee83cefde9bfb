//! Times and durations in arguments.

use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use tidelog_replay::time::{Refusal, before, for_brokers, parse};

use crate::failure::misuse;
use crate::output::{notice, quoted};

/// Reads a time and tells the user which instant it was taken for.
pub fn understand(text: &str) -> Result<Timestamp> {
    echo(text, parse(text, &ZonedDateTime::now()))
}

/// The instant that lies a duration back. A negative duration leads forward, as in Kafka.
pub fn understand_duration(text: &str) -> Result<Timestamp> {
    let instant = text.trim().parse().ok().and_then(|span: Span| {
        before(Timestamp::now(), if text.trim().ends_with("ago") { span.abs() } else { span })
    });
    echo(text, instant.ok_or_else(|| Refusal::new("is not a duration", "write it like P1D, PT1H30M or 90m")))
}

/// A length of time as a flag's value.
pub fn length(text: &str) -> Result<Duration, &'static str> {
    let (text, now) = (text.trim(), Timestamp::now());
    let then = if text == "0" { Some(now) } else { text.parse().ok().and_then(|span| before(now, span)) };
    let ms = then.and_then(|then| u64::try_from(now.as_millisecond() - then.as_millisecond()).ok());
    ms.map(Duration::from_millis).ok_or("write a duration like 30s, 5m, 1h30m or 2d")
}

/// A broker's time as RFC 3339 in UTC. A negative one means that there is none.
pub fn stamp(time_ms: i64) -> Option<String> {
    Timestamp::from_millisecond(time_ms).ok().filter(|_| time_ms >= 0).map(|time| time.to_string())
}

fn echo(text: &str, parsed: Result<Timestamp, Refusal>) -> Result<Timestamp> {
    let refuse = |Refusal { reason, help }| misuse(format!("{} {reason}", quoted(text)), help);
    let instant = parsed.and_then(for_brokers).map_err(refuse)?;
    let local = instant.to_zoned_datetime(TimeZone::system());
    notice(format_args!("{} is {instant} (local time {})", quoted(text), local.strftime("%F %T %Z")));
    Ok(instant)
}
