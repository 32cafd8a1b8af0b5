//! Reading a flag's value.

use std::time::Duration;

use humantime::DurationError;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::model::Time;

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it must be a name, =, and a value")?;
    Ok((name.into(), value.into()))
}

/// An enum, by the name that the API gives it.
pub(super) fn named<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.to_lowercase().into_deserializer())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let read = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|_| "it is not a length of time".into()),
        Err(_) if text.contains(':') => clock_time(text),
        Err(_) => humantime::parse_duration(text).map_err(|error| match error {
            DurationError::InvalidCharacter(place) | DurationError::NumberExpected(place) => {
                format!("it cannot be read from {:?} on", text.get(place..).unwrap_or(text))
            }
            DurationError::UnknownUnit { unit, value, .. } if unit.is_empty() => format!("{value} lacks a unit"),
            DurationError::UnknownUnit { unit, .. } => format!("{unit:?} is not a unit"),
            other => other.to_string(),
        }),
    };
    read.map_err(|problem| format!("{problem}; examples are 90 (seconds), 10m, 1h30m and 01:30:00"))
}

/// A date or a time in UTC, or how long ago it was.
pub(super) fn moment(text: &str) -> Result<Time, &'static str> {
    let in_full = [":00", ":00:00", " 00:00:00", "-01 00:00:00"].map(|rest| format!("{}{rest}", text.trim()));
    let date =
        in_full.iter().map(String::as_str).chain([text.trim()]).find_map(|it| humantime::parse_rfc3339_weak(it).ok());
    // A bare year or day would be taken for seconds.
    let ago = || duration(text).ok().filter(|_| text.trim().parse::<f64>().is_err()).map(Time::ago);
    date.map(Time)
        .or_else(ago)
        .ok_or("it must be a time in UTC, such as 2026-12-01 or 2026-12-01T08:00:00Z, or a length of time before now, such as 7d")
}

/// `HH:MM:SS`, with `DAYS-` before it as Slurm has it.
fn clock_time(text: &str) -> Result<Duration, String> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let [hours, minutes, seconds] = Vec::from_iter(time.split(':'))[..] else {
        return Err(
            "it needs all of HH:MM:SS, since two numbers could be hours and minutes or minutes and seconds".into()
        );
    };
    let mut total = 0.0;
    for (part, unit, end) in [(days, 86_400.0, 1e6), (hours, 3600.0, 1e6), (minutes, 60.0, 60.0), (seconds, 1.0, 60.0)]
    {
        let number = part.parse::<f64>().ok().filter(|number| (0.0..end).contains(number));
        total += unit * number.ok_or_else(|| format!("{part:?} does not fit in HH:MM:SS"))?;
    }
    Ok(Duration::from_secs_f64(total))
}

pub(super) fn amount(text: &str) -> Result<(String, u32), &'static str> {
    let amount = pair(text).ok().and_then(|(name, amount)| Some((name.trim().into(), amount.trim().parse().ok()?)));
    amount.ok_or("it must be a name, =, and a whole number, such as yarn.io/fpga=1")
}

pub(in crate::cli) fn megabytes(text: &str) -> Result<u32, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit {
        "" | "m" | "mb" | "mib" => Some(1.0),
        "g" | "gb" | "gib" => Some(1024.0),
        _ => None,
    };
    let size = scale.zip(number.trim().parse::<f64>().ok()).map(|(scale, number)| (number * scale).ceil() as i64);
    size.and_then(|size| size.try_into().ok()).ok_or("it must be megabytes, or a size such as 512m or 2g")
}
