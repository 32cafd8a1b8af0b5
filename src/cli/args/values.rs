//! Reading a flag's value.

use std::time::Duration;

use serde::de::{DeserializeOwned, IntoDeserializer, value};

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
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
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
