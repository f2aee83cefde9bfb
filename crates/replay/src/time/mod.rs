//! Times as people type them. What could mean two instants is refused, never guessed.

mod calendar;
mod zone;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use self::zone::Zone;

/// Why a time was refused: the end of a sentence that starts with the time, and a remedy.
#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub help: String,
}

impl Refusal {
    pub fn new(reason: impl Into<String>, help: impl Into<String>) -> Refusal {
        Refusal { reason: reason.into(), help: help.into() }
    }

    fn not_a_time() -> Refusal {
        Refusal::new(
            "is not a time",
            "write it like 2026-01-05T10:00:00Z, '2026-01-05 10:00 Europe/Paris', '2h ago' or P1D",
        )
    }
}

/// Whole milliseconds since 1970. Negative times are the protocol's codes for the start and the end of a log.
pub fn for_brokers(instant: Timestamp) -> Result<Timestamp, Refusal> {
    let whole = Timestamp::from_millisecond(instant.as_millisecond()).ok();
    whole
        .filter(|it| *it >= Timestamp::UNIX_EPOCH)
        .ok_or_else(|| Refusal::new("is before 1970", "give a later time"))
}

/// `now` is in the machine's zone.
pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp, Refusal> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(now.timestamp());
    }
    if let Some(instant) = epoch(text) {
        return instant;
    }
    if let Ok(span) = text.parse::<Span>() {
        // `2h`, `-2h` and `2h ago` all look back; only `+2h` looks ahead.
        let back = if text.starts_with('+') { -span } else { span.abs() };
        return before(now.timestamp(), back).ok_or_else(Refusal::not_a_time);
    }

    let written = calendar::split(text)?;
    let zone = written.zone.as_deref().map(|name| Zone::named(name, now.time_zone())).transpose()?;
    let Some(day) = written.day else {
        let time = written.time.ok_or_else(Refusal::not_a_time)?;
        return latest_occurrence(time, &zone.map_or_else(|| Zone::implied(now), Ok)?, now.timestamp());
    };
    let (date, zone) = match day {
        calendar::Day::On(date) => (date, zone.unwrap_or(Zone::UTC)),
        calendar::Day::Ago(days) => {
            let zone = zone.map_or_else(|| Zone::implied(now), Ok)?;
            (days_before(zone.date_at(now.timestamp()), days), zone)
        }
    };
    zone.instant(date.to_datetime(written.time.unwrap_or_default()))
}

pub fn before(now: Timestamp, span: Span) -> Option<Timestamp> {
    Some(now.to_zoned_datetime(TimeZone::UTC).checked_sub(span).ok()?.timestamp())
}

fn days_before(date: Date, days: i8) -> Date {
    date.saturating_sub(Span::new().days(days))
}

fn latest_occurrence(time: Time, zone: &Zone, now: Timestamp) -> Result<Timestamp, Refusal> {
    let today = zone.date_at(now);
    let has_come = zone.earliest_instant(today.to_datetime(time)).is_some_and(|instant| instant <= now);
    zone.instant(days_before(today, if has_come { 0 } else { 1 }).to_datetime(time))
}

/// Seconds or milliseconds since 1970, told apart by size: from 1973 to 5138 the two never overlap.
fn epoch(text: &str) -> Option<Result<Timestamp, Refusal>> {
    let number = text.strip_prefix('@').unwrap_or(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_marked = number.len() < text.len();
    let is_number =
        !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    // Eight digits are a date such as 20260105.
    if !is_number || (number.len() == 8 && !is_marked) {
        return None;
    }
    let milliseconds = match whole.len() {
        digits @ ..=11 if digits >= 9 || is_marked || number == "0" => format!("{whole}{fraction:0<3.3}"),
        12 | 13 => whole.to_owned(),
        _ => {
            return Some(Err(Refusal::new(
                "is neither epoch seconds (10 digits) nor milliseconds (13 digits)",
                "give one of those, or a date such as 2026-01-05",
            )));
        }
    };
    let instant = milliseconds.parse().ok().and_then(|count| Timestamp::from_millisecond(count).ok());
    Some(instant.ok_or_else(Refusal::not_a_time))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: &str = "2026-01-06T09:00:00Z";

    fn parse_in(zone: &str, text: &str) -> Result<String, String> {
        let now = NOW.parse::<Timestamp>().unwrap().in_tz(zone).unwrap();
        parse(text, &now).map(|instant| instant.to_string()).map_err(|refusal| refusal.reason)
    }

    #[test]
    fn many_spellings_name_one_instant() {
        for text in [
            "2026-01-05T10:00:00Z",
            "2026-01-05t10:00:00z",
            "2026-01-05T10:00:00.000",
            "2026-01-05T11:00:00.000+01",
            "2026-01-05T11:00:00.000+0100",
            "2026-01-05T04:30:00-05:30",
            "2026-01-05T11:00:00+01:00[Europe/Paris]",
            "2026-01-05T11:00[Europe/Paris]",
            "20260105T100000Z",
            "2026-01-05T10",
            " 2026-01-05  10:00 ",
            "2026-01-05 10:00:00,000",
            "2026/1/5 10:00 UTC",
            "2026-01-05 12:00 UTC+2",
            "2026-01-05 11:00 europe/paris",
            "2026-01-05 11:00:00 +0100 CET",
            "2026-01-05 2:00 AM PST",
            "2026-01-05 7pm local",
            "5 Jan 2026 10:00",
            "Mon, 05 Jan 2026 10:00:00 GMT",
            "Mon Jan  5 10:00:00 UTC 2026",
            "January 5, 2026 at 10am",
            "Jan 5, 2026 @ 10:00:00.000",
            "yesterday 10:00 UTC",
            "10:00Z",
            "1767607200",
            "1767607200.0",
            "@1767607200",
            "1767607200000",
            "23h ago",
            "23 hours ago",
            "-23h",
            "PT23H",
        ] {
            assert_eq!(parse_in("Asia/Tokyo", text).as_deref(), Ok("2026-01-05T10:00:00Z"), "{text}");
        }
    }

    #[test]
    fn a_date_alone_is_its_midnight() {
        for text in ["2026-01-25", "20260125", "25/01/2026", "1/25/2026", "25.01.2026", "25-Jan-2026"] {
            assert_eq!(parse_in("Asia/Tokyo", text).as_deref(), Ok("2026-01-25T00:00:00Z"), "{text}");
        }
        assert_eq!(parse_in("UTC", "2026-01-25 Asia/Tokyo").unwrap(), "2026-01-24T15:00:00Z");
    }

    #[test]
    fn a_time_of_day_is_its_latest_occurrence() {
        assert_eq!(parse_in("UTC", "08:30").unwrap(), "2026-01-06T08:30:00Z");
        assert_eq!(parse_in("UTC", "09:30").unwrap(), "2026-01-05T09:30:00Z");
        assert_eq!(parse_in("UTC", "12:15am").unwrap(), "2026-01-06T00:15:00Z");
        assert_eq!(parse_in("UTC", "09:30 Europe/Paris").unwrap(), "2026-01-06T08:30:00Z");
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_the_reason() {
        for (text, reason) in [
            ("03/04/2026", "3 April or 4 March"),
            ("03/04/26", "is not a time"),
            ("2026-10-25 02:30 Europe/Paris", "occurs twice"),
            ("2026-03-29 02:30 Europe/Paris", "never occurs"),
            ("2026-07-01 10:00 PST", "not on PST"),
            ("2026-01-05 10:00 IST", "several zones"),
            ("2026-01-05 10:00 Mars/Olympus", "unknown zone"),
            ("10:30", "needs a zone"),
            ("yesterday", "needs a zone"),
            ("2026", "neither epoch seconds"),
            ("20260105100000", "neither epoch seconds"),
            ("2026-02-30", "is not a time"),
            ("2026-01-05 25:00", "is not a time"),
            ("2026-01-05 13:00 pm", "is not a time"),
            ("", "is not a time"),
        ] {
            // London is at UTC in January, but it is not UTC.
            let refusal = parse_in("Europe/London", text).unwrap_err();
            assert!(refusal.contains(reason), "{text}: {refusal}");
        }
    }

    #[test]
    fn an_abbreviation_settles_a_time_that_occurs_twice() {
        assert_eq!(parse_in("UTC", "2026-10-25 02:30 CEST").unwrap(), "2026-10-25T00:30:00Z");
        assert_eq!(parse_in("UTC", "2026-10-25 02:30 CET").unwrap(), "2026-10-25T01:30:00Z");
    }

    proptest::proptest! {
        #[test]
        fn no_text_panics(text in "([0-9]{1,5}|[-+:./ ,@TZé\\[\\]]|am|Jan|UTC|ago|P|D){0,12}") {
            if let Err(reason) = parse_in("UTC", &text) {
                assert!(!reason.is_empty());
            }
        }
    }
}
