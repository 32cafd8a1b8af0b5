//! Typed values, in the spellings that Hadoop's getters accept. Each parser trims first.

use std::time::Duration;

/// Decimal or `0x` hexadecimal, with an optional sign.
pub(crate) fn integer(text: &str) -> Option<i64> {
    let text = text.trim();
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match digits.strip_prefix("0x").or_else(|| digits.strip_prefix("0X")) {
        Some(hex) => i64::from_str_radix(hex, 16).ok()?.checked_mul(sign),
        None => text.parse().ok(),
    }
}

/// A finite number in Java's syntax, which allows a trailing `f` or `d`.
pub(crate) fn float(text: &str) -> Option<f64> {
    let text = text.trim();
    text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok().filter(|number: &f64| number.is_finite())
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

/// A whole number and one of `ns us ms s m h d`. A bare number counts in `unit`.
pub(crate) fn duration(text: &str, unit: Duration) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (count, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match suffix {
        "" => unit,
        "ns" => Duration::from_nanos(1),
        "us" => Duration::from_micros(1),
        "ms" => Duration::from_millis(1),
        "s" => Duration::from_secs(1),
        "m" => Duration::from_secs(60),
        "h" => Duration::from_secs(3600),
        "d" => Duration::from_secs(24 * 3600),
        _ => return None,
    };
    let nanos = unit.as_nanos().checked_mul(count.parse().ok()?)?;
    nanos.try_into().ok().map(Duration::from_nanos)
}

/// Entries between commas or line breaks, trimmed, without the empty ones.
pub(crate) fn list(text: &str) -> Vec<String> {
    text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_java_reads_them() {
        let integers = [" 010 ", "+7", "0x1F", "-0X10", "1.0", "", "1_0"].map(integer);
        assert_eq!(integers, [Some(10), Some(7), Some(31), Some(-16), None, None, None]);
        let floats = ["1e2", "2f", " .5\n", "50%", "NaN", "1,5"].map(float);
        assert_eq!(floats, [Some(100.0), Some(2.0), Some(0.5), None, None, None]);
    }

    #[test]
    fn a_duration_is_a_whole_number_and_a_unit() {
        let millis = |text| duration(text, Duration::from_millis(1)).map(|duration| duration.as_millis());
        let read = ["250", "3S", "5m", "1d", "1.5s", "10 s", "-1", "s", "99999999999999999d"].map(millis);
        assert_eq!(read, [Some(250), Some(3000), Some(300_000), Some(86_400_000), None, None, None, None, None]);
    }
}
