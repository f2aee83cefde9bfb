//! Figures in the units that people read.

/// `1,234,567`.
pub fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 record`, `2,000 records`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count: u64 = count.try_into().unwrap_or(0);
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `0.25`, `2.5`, `1,200`.
pub fn rate(per_second: f32) -> String {
    let digits = match per_second {
        ..1.0 => format!("{:.2}", per_second.max(0.0)),
        ..10.0 => format!("{per_second:.1}"),
        _ => return number(per_second.round() as u64),
    };
    digits.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// The two largest units: `12s`, `3m20s`, `6d23h`. It is one word, and can be typed back.
pub fn duration(seconds: f64) -> String {
    const UNITS: [(u64, char); 4] = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    let seconds = seconds as u64;
    let Some(&[(large, name), (small, next)]) = UNITS.windows(2).find(|pair| seconds >= pair[0].0) else {
        return format!("{seconds}s");
    };
    match seconds % large / small {
        0 => format!("{}{name}", seconds / large),
        rest => format!("{}{name}{rest}{next}", seconds / large),
    }
}

/// `in 3m20s`, or `at any moment`.
pub fn ahead(seconds: f64) -> String {
    if seconds < 1.0 { "at any moment".to_owned() } else { format!("in {}", duration(seconds)) }
}

pub fn duration_ms(ms: i64) -> String {
    duration(ms as f64 / 1000.0)
}

/// `512B`, `1.5KiB`, `20GiB`.
pub fn bytes(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{}{unit}", rate(bytes as f32 / 1024_f32.powi(power as i32)))
}

/// One bar for each value, as high as its share of the largest. What is unknown is a dot.
pub fn sparkline(values: &[Option<u64>]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = values.iter().flatten().copied().fold(1, u64::max);
    let bar = |value: u64| BARS[(u128::from(value) * 7).div_ceil(top.into()) as usize];
    values.iter().map(|value| value.map_or('·', bar)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_have_no_spaces() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 0.254, 2.0, 2.54, 120.4].map(rate), ["0", "0.25", "2", "2.5", "120"]);
        assert_eq!([-1.0, 59.9, 60.0, 200.0, 604_788.0].map(duration), ["0s", "59s", "1m", "3m20s", "6d23h"]);
        assert_eq!([0, 512, 1536, 20 << 30, u64::MAX].map(bytes), ["0B", "512B", "1.5KiB", "20GiB", "16EiB"]);
        assert_eq!(sparkline(&[None, Some(0), Some(1), Some(50), Some(100)]), "·▁▂▅█");
    }
}
