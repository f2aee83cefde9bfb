//! Splits a written time into its day, its time of day and its zone.

use jiff::civil::{Date, Time};

use super::Refusal;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub struct Written {
    pub day: Option<Day>,
    pub time: Option<Time>,
    pub zone: Option<String>,
}

pub enum Day {
    On(Date),
    Ago(i8),
}

pub fn split(text: &str) -> Result<Written, Refusal> {
    let text = with_t_as_space(text);
    let mut words: Vec<&str> = text.split_whitespace().map(|word| word.trim_end_matches(',')).collect();
    words.retain(|word| !matches!(*word, "at" | "@") && !is_weekday(word));

    let Some(clock) = (0..words.len()).find(|&index| starts_clock(&words[index..])) else {
        if let Some(day) = day(&words)? {
            return Ok(Written { day: Some(day), time: None, zone: None });
        }
        let (zone, words) = words.split_last().ok_or_else(Refusal::not_a_time)?;
        let day = day(words)?.ok_or_else(Refusal::not_a_time)?;
        return Ok(Written { day: Some(day), time: None, zone: Some((*zone).to_owned()) });
    };

    let mut after = words.split_off(clock);
    // `date` and Java print the year last.
    words.extend(after.pop_if(|word| word.len() == 4 && is_digits(word)));
    let after = after.join(" ");
    let (time, zone) = time_of_day(&after).ok_or_else(Refusal::not_a_time)?;
    let day = if words.is_empty() { None } else { Some(day(&words)?.ok_or_else(Refusal::not_a_time)?) };
    Ok(Written { day, time: Some(time), zone: (!zone.is_empty()).then(|| zone.to_owned()) })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_weekday(word: &str) -> bool {
    word.len() >= 3 && WEEKDAYS.iter().any(|name| name.starts_with(&word.to_ascii_lowercase()))
}

/// Rewrites ISO 8601's `T10`, `T1000` and `T100000` with a space and colons.
fn with_t_as_space(text: &str) -> String {
    let split = text.split_once(['T', 't']).filter(|(date, _)| date.ends_with(|c: char| c.is_ascii_digit()));
    let Some((date, clock)) = split else { return text.to_owned() };
    match clock.bytes().take_while(u8::is_ascii_digit).count() {
        0 => text.to_owned(),
        2 if !clock[2..].starts_with(':') => format!("{date} {}:00{}", &clock[..2], &clock[2..]),
        4 => format!("{date} {}:{}", &clock[..2], &clock[2..]),
        6 => format!("{date} {}:{}:{}", &clock[..2], &clock[2..4], &clock[4..]),
        _ => format!("{date} {clock}"),
    }
}

fn starts_clock(words: &[&str]) -> bool {
    let rest = words[0].trim_start_matches(|c: char| c.is_ascii_digit());
    let next = if rest.is_empty() { words.get(1).copied().unwrap_or_default() } else { rest };
    matches!(words[0].len() - rest.len(), 1 | 2) && (rest.starts_with(':') || half_of_day(next).is_some())
}

/// The hours that `am` or `pm` adds.
fn half_of_day(word: &str) -> Option<i8> {
    match word.to_ascii_lowercase().as_str() {
        "am" | "a.m." => Some(0),
        "pm" | "p.m." => Some(12),
        _ => None,
    }
}

/// The time at the start of `text`, and what follows it.
fn time_of_day(text: &str) -> Option<(Time, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len());
    let (clock, rest) = (text[..end].replace(',', "."), text[end..].trim_start());
    let time =
        ["%H:%M:%S%.f", "%H:%M", "%H"].iter().find_map(|format| Time::strptime(format, &clock).ok())?;

    let (word, after_word) = rest.split_once(' ').unwrap_or((rest, ""));
    match half_of_day(word) {
        None => Some((time, rest)),
        Some(_) if !(1..=12).contains(&time.hour()) => None,
        Some(hours) => Some((time.with().hour(time.hour() % 12 + hours).build().ok()?, after_word)),
    }
}

fn day(words: &[&str]) -> Result<Option<Day>, Refusal> {
    let text = words.join(" ").to_ascii_lowercase();
    let parts: Vec<&str> = text.split(['-', '/', '.', ' ']).filter(|part| !part.is_empty()).collect();
    let is_year = |part: &str| part.len() == 4 && is_digits(part);
    let date = match parts[..] {
        ["today"] => return Ok(Some(Day::Ago(0))),
        ["yesterday"] => return Ok(Some(Day::Ago(1))),
        [all] if all.len() == 8 && is_digits(all) => date(&all[..4], &all[4..6], &all[6..]),
        [year, month, day] if is_year(year) => date(year, month, day),
        [first, second, year] if is_year(year) => {
            match (date(year, second, first), date(year, first, second)) {
                (Some(day_first), Some(month_first)) if day_first != month_first => {
                    let [one, other] =
                        [day_first, month_first].map(|date| date.strftime("%-d %B").to_string());
                    let reason = format!("could mean {one} or {other}");
                    return Err(Refusal::new(reason, format!("write {day_first} or {month_first}")));
                }
                (day_first, month_first) => day_first.or(month_first),
            }
        }
        _ => None,
    };
    Ok(date.map(Day::On))
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    let text = format!("{year} {month} {day}");
    let date =
        ["%Y %m %d", "%Y %b %d", "%Y %B %d"].iter().find_map(|format| Date::strptime(format, &text).ok());
    date.filter(|_| !is_digits(month) || month.len() <= 2)
}
