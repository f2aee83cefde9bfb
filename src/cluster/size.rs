//! Numbers of bytes, as people write and read them.

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

pub fn size(bytes: u64) -> String {
    match (bytes.max(1).ilog(1024) as usize).min(UNITS.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), UNITS[power]),
    }
}

/// Bytes a second.
pub fn rate(text: &str) -> Result<u64, &'static str> {
    const HELP: &str = "give bytes a second, at least 1, such as 500K, 10M or 1.5G";
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_suffix("/s").unwrap_or(&text);
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 1,
        "m" | "mb" | "mi" | "mib" => 2,
        "g" | "gb" | "gi" | "gib" => 3,
        _ => return Err(HELP),
    };
    let bytes = number.parse::<f64>().or(Err(HELP))? * 1024f64.powi(power);
    if (1.0..i64::MAX as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(HELP) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_may_carry_a_unit() {
        let read = ["1", "500k", "10M", "10 MiB/s", "1.5GB"].map(|text| rate(text).unwrap());
        assert_eq!(read, [1, 500 << 10, 10 << 20, 10 << 20, 3 << 29]);
        for text in ["", "0", "0.5", "-1", "M", "10Mbit", "1,5M", "1.2.3", "inf", "99999999999999G", "１"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_size_takes_the_largest_unit_that_fits() {
        assert_eq!([0, 1023, 1536, 1 << 50].map(size), ["0 B", "1023 B", "1.5 KiB", "1024.0 TiB"]);
    }
}
