//! Reading requests from JSON as people and their programs write it, with errors that name the place.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::spec::MAX_TASKS;
use super::{Command, FieldError, Tasks};

/// The list is bounded, since a listed task takes many times more memory than its JSON.
pub(crate) const MAX_LISTED_TASKS: usize = 200_000;

const EXAMPLE: &str = r#"{"command": ["echo", "hello"], "tasks": 2}"#;
/// Fields, and a value that suits them.
const EXAMPLES: [(&str, &str); 11] = [
    ("tasks retries priority vcores max_parallel reducers gpus", "2"),
    ("memory_mb split_mb", "1024"),
    ("timeout_s lease_s for_s", "90"),
    ("strict keep_going speculative unpack", "true"),
    ("command args", r#"["echo", "hello"]"#),
    ("tags hosts racks after", r#"["a", "b"]"#),
    ("name queue profile finally input output source mapper combiner reducer", r#""text""#),
    ("env", r#"{"DAY": "2026-12-01"}"#),
    ("resources", r#"{"yarn.io/gpu": 1}"#),
    ("files", r#"[{"source": "hdfs:///apps/env.tar.gz", "name": "env", "unpack": true}]"#),
    ("stages", r#"[{"name": "a", "command": "date"}]"#),
];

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
    if let Err(error) = serde_json::from_str::<IgnoredAny>(&text) {
        return Err(JsonError::Syntax(format!("{error}{}; an example is {EXAMPLE}", slip_at(&text, &error))));
    }
    // Serde would take a list for the fields in their order.
    if !text.trim_start().starts_with('{') {
        return Err(JsonError::Field(FieldError::new("the body", format!("must be a JSON object, such as {EXAMPLE}"))));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(|error| {
        let field = if error.path().iter().len() == 0 { "the body".into() } else { error.path().to_string() };
        let example = field.rsplit(['.', '[']).find_map(|name| {
            let (_, value) = EXAMPLES.iter().find(|(names, _)| names.split(' ').any(|known| known == name))?;
            Some(format!("; an example is \"{name}\": {value}"))
        });
        let problem = error.into_inner().to_string();
        let example = example.filter(|_| problem.starts_with("invalid")).unwrap_or_default();
        JsonError::Field(FieldError::new(field, problem + &example))
    })
}

/// The usual mistakes, by what is at the place of a syntax error. The text itself is not quoted, since it may be secret.
fn slip_at(text: &str, error: &serde_json::Error) -> &'static str {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    match line.get(error.column().saturating_sub(1)..).and_then(|rest| rest.chars().next()) {
        Some('\'' | '‘' | '’' | '“' | '”') => " (strings take straight double quotes)",
        Some('/' | '#') => " (JSON has no comments)",
        Some('}' | ']') if error.is_syntax() => " (no comma may follow the last entry)",
        Some('T' | 'F' | 'N') => " (write true, false and null)",
        _ => "",
    }
}

/// Reads an integer, which programs that have only one kind of number write as `2.0`.
pub(super) fn whole<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64> + Deserialize<'de>,
{
    // Some of these types also go to workers, in a format that does not describe its values.
    if !deserializer.is_human_readable() {
        return Option::deserialize(deserializer);
    }
    Option::<serde_json::Number>::deserialize(deserializer)?.map(|number| to_whole(&number)).transpose()
}

pub(super) fn whole_by_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, u32>, D::Error> {
    let numbers = BTreeMap::<String, serde_json::Number>::deserialize(deserializer)?;
    numbers.into_iter().map(|(name, number)| Ok((name, to_whole(&number)?))).collect()
}

fn to_whole<T: TryFrom<i64>, E: de::Error>(number: &serde_json::Number) -> Result<T, E> {
    let whole =
        number.as_f64().filter(|number| number.fract() == 0.0).and_then(|number| T::try_from(number as i64).ok());
    whole.ok_or_else(|| E::invalid_value(de::Unexpected::Other(&number.to_string()), &"a whole number in its range"))
}

/// A variable's value or an argument. A number or a boolean stands for the very text that it has in the JSON.
pub(super) struct Word(pub(super) String);

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let unfit = |what| Err(de::Error::invalid_type(de::Unexpected::Other(what), &"a string or a number"));
        match raw.get().as_bytes().first() {
            Some(b'"') => serde_json::from_str(raw.get()).map(Self).map_err(de::Error::custom),
            Some(b'[') => unfit("a list"),
            Some(b'{') => unfit("an object"),
            Some(b'n') => unfit("null"),
            _ => Ok(Self(raw.get().into())),
        }
    }
}

pub(super) fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|Word(word)| word).collect())
}

pub(super) fn variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(BTreeMap::deserialize(deserializer)?.into_iter().map(|(name, Word(value))| (name, value)).collect())
}

/// How the OpenAPI document describes a [`Word`].
#[derive(utoipa::ToSchema, serde::Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum Scalar {
    Text(String),
    Number(f64),
    Boolean(bool),
}

// The two traits below are written by hand. If they were derived for an untagged enum, errors would not say which entry
// of a list is wrong, or why.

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

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Command, A::Error> {
                words(SeqAccessDeserializer::new(list)).map(Command::Words)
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

            fn visit_f64<E: de::Error>(self, count: f64) -> Result<Tasks, E> {
                match count.fract() == 0.0 && count >= 0.0 {
                    true => self.visit_u64(count as u64),
                    false => Err(E::invalid_value(de::Unexpected::Float(count), &self)),
                }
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
