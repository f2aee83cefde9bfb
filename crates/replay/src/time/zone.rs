//! Time zones by offset, name or abbreviation, and the local times that they skip or repeat.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

use super::Refusal;

/// Abbreviations with one common meaning: their hours from UTC, and a place that uses them.
const ABBREVIATIONS: [(&str, i8, &str); 13] = [
    ("PST", -8, "America/Los_Angeles"),
    ("PDT", -7, "America/Los_Angeles"),
    ("MST", -7, "America/Denver"),
    ("MDT", -6, "America/Denver"),
    ("CDT", -5, "America/Chicago"),
    ("EST", -5, "America/New_York"),
    ("EDT", -4, "America/New_York"),
    ("CET", 1, "Europe/Paris"),
    ("CEST", 2, "Europe/Paris"),
    ("EET", 2, "Europe/Athens"),
    ("EEST", 3, "Europe/Athens"),
    ("JST", 9, "Asia/Tokyo"),
    ("KST", 9, "Asia/Seoul"),
];
const SHARED_ABBREVIATIONS: [&str; 4] = ["AST", "BST", "CST", "IST"];
const NAME_A_ZONE: &str = "give an offset such as +02:00, or a name such as Europe/Paris";

pub struct Zone {
    rules: TimeZone,
    /// An abbreviation and its place. People write PST in July too, and are then an hour out.
    abbreviation: Option<(&'static str, &'static str)>,
}

impl Zone {
    pub const UTC: Zone = Zone { rules: TimeZone::UTC, abbreviation: None };

    pub fn named(text: &str, local: &TimeZone) -> Result<Zone, Refusal> {
        // In `+01:00[Europe/Paris]` and `+0100 CET` the offset says it all.
        let name = match text.split_once(['[', ' ']) {
            Some((first, _)) if offset(first).is_some() => first,
            _ => text.trim_matches(['[', ']']),
        };
        let upper = name.to_ascii_uppercase();
        if let Some(&(short, hours, place)) = ABBREVIATIONS.iter().find(|(short, ..)| *short == upper) {
            return Ok(Zone {
                rules: Offset::constant(hours).to_time_zone(),
                abbreviation: Some((short, place)),
            });
        }
        if SHARED_ABBREVIATIONS.contains(&upper.as_str()) {
            return Err(Refusal::new(format!("is ambiguous: {upper} stands for several zones"), NAME_A_ZONE));
        }
        let rules = match offset(name) {
            Some(offset) => offset.to_time_zone(),
            None if upper == "LOCAL" => local.clone(),
            None => TimeZone::get(name)
                .map_err(|_| Refusal::new(format!("names an unknown zone, {name}"), NAME_A_ZONE))?,
        };
        Ok(Zone { rules, abbreviation: None })
    }

    /// The zone of a time with no date. Kafka's habit says UTC and the wall clock says local time,
    /// so they have to agree.
    pub fn implied(now: &ZonedDateTime) -> Result<Zone, Refusal> {
        if now.offset() == Offset::UTC && now.time_zone().following(now.timestamp()).next().is_none() {
            return Ok(Zone::UTC);
        }
        Err(Refusal::new(
            "needs a zone, because this machine's is not UTC",
            "add UTC, local or a name such as Europe/Paris after it",
        ))
    }

    pub fn date_at(&self, instant: Timestamp) -> Date {
        self.rules.to_datetime(instant).date()
    }

    pub fn earliest_instant(&self, time: DateTime) -> Option<Timestamp> {
        self.rules.to_ambiguous_timestamp(time).earlier().ok()
    }

    pub fn instant(&self, time: DateTime) -> Result<Timestamp, Refusal> {
        let offset = match self.rules.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Fold { before, after } => {
                let help = format!("write {time}{before} for the first or {time}{after} for the second");
                return Err(Refusal::new("occurs twice, because the clocks go back then", help));
            }
            AmbiguousOffset::Gap { .. } => {
                return Err(Refusal::new(
                    "never occurs, because the clocks go forward then",
                    "give it in UTC",
                ));
            }
        };
        let instant = offset.to_timestamp(time).map_err(|_| Refusal::not_a_time())?;
        if let Some((short, place)) = self.abbreviation
            && TimeZone::get(place).is_ok_and(|rules| rules.to_offset(instant) != offset)
        {
            let help = format!("write {place} for the clocks there, or {offset} for {short}");
            return Err(Refusal::new(format!("is ambiguous: {place} is not on {short} then"), help));
        }
        Ok(instant)
    }
}

/// `Z`, `UTC`, `+2`, `-0530` or `GMT+02:00`.
fn offset(text: &str) -> Option<Offset> {
    let upper = text.to_ascii_uppercase();
    if matches!(upper.as_str(), "Z" | "UTC" | "GMT") {
        return Some(Offset::UTC);
    }
    let signed = upper.strip_prefix("UTC").or_else(|| upper.strip_prefix("GMT")).unwrap_or(&upper);
    let digits = signed.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let hours = hours.parse::<u8>().ok().filter(|hours| *hours <= 18)?;
    let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    Offset::from_seconds(if signed.starts_with('-') { -seconds } else { seconds }).ok()
}
