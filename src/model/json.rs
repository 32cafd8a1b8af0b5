//! Reading requests from JSON, with errors that name the field.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::spec::MAX_TASKS;
use super::{Command, FieldError, Tasks};

/// A listed task takes many times more memory than its JSON.
pub(crate) const MAX_LISTED_TASKS: usize = 200_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum JsonError {
    #[error("not valid JSON: {0}")]
    Syntax(String),
    #[error(transparent)]
    Field(FieldError),
}

/// Reads a request as people save it, with or without a byte-order mark, and names a wrong field.
pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonError> {
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if has_bad_bytes {
        return Err(JsonError::Syntax("it is not UTF-8".into()));
    }
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| JsonError::Syntax(error.to_string()))?;
    // Serde would take a list for the fields in their order.
    if !text.trim_start().starts_with('{') {
        return Err(JsonError::Field(FieldError::new("the body", "must be a JSON object")));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(|error| {
        let field = if error.path().iter().len() == 0 { "the body".into() } else { error.path().to_string() };
        JsonError::Field(FieldError::new(field, error.into_inner().to_string()))
    })
}

// Derived for an untagged enum, these two would hide which entry of a list is wrong, and why.

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Command;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, script: &str) -> Result<Command, E> {
                Ok(Command::Shell(script.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Command, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(words)).map(Command::Words)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

impl<'de> Deserialize<'de> for Tasks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Tasks;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "a count from 1 to {MAX_TASKS}, or a list of tasks")
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Tasks, E> {
                count.try_into().map(Tasks::Count).map_err(|_| E::invalid_value(de::Unexpected::Unsigned(count), &self))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tasks, A::Error> {
                let mut tasks = Vec::new();
                while let Some(task) = list.next_element()? {
                    if tasks.len() == MAX_LISTED_TASKS {
                        return Err(de::Error::custom(format!("a list has at most {MAX_LISTED_TASKS} tasks")));
                    }
                    tasks.push(task);
                }
                Ok(Tasks::Each(tasks))
            }
        }
        deserializer.deserialize_any(Either)
    }
}
