//! From an application's submission context to a job.
//!
//! Hadoop takes a number or a switch as a string too, and one item in the place of a list. It ignores fields
//! that it does not know, and so does this.

use std::str::FromStr;

use serde_json::Value;

use crate::model::{Command, FieldError, FileSpec, JobId, JobSpec, MAX_RETRIES};

/// What a ResourceManager allows unless it is configured otherwise.
const DEFAULT_ATTEMPTS: u32 = 2;
const MAX_TYPE_LETTERS: usize = 20;
const MAX_VARIABLES: usize = 1000;
const COMMAND: &str = "am-container-spec.commands.command";
const ENVIRONMENT: &str = "am-container-spec.environment";
const RESOURCES: &str = "am-container-spec.local-resources";

/// These fields are refused unless they are empty, or ask for what the pool does anyway.
const UNSUPPORTED: [(&str, &str); 9] = [
    ("unmanaged-AM", "a pool gives out no AM token"),
    ("attempt-failures-validity-interval", "a job's failures never age out"),
    ("app-node-label-expression", "labels belong to the pool's profiles"),
    ("am-container-node-label-expression", "labels belong to the pool's profiles"),
    ("reservation-id", "a pool has no reservations"),
    ("log-aggregation-context", "the pool keeps a job's output itself"),
    ("am-container-spec.credentials", "a job gets no credentials of its own"),
    ("am-container-spec.service-data", "the container is running already"),
    ("am-container-spec.application-acls", "rights come from the queue's ACLs"),
];

/// The fields that have one name in a job and another in YARN's submission context.
const RENAMED: [(&str, &str); 7] = [
    ("command", COMMAND),
    ("env", ENVIRONMENT),
    ("files", RESOURCES),
    ("memory_mb", "resource.memory"),
    ("vcores", "resource.vCores"),
    ("name", "application-name"),
    ("tags", "application-tags"),
];

pub(super) struct Context {
    pub(super) id: JobId,
    pub(super) kind: String,
    /// The job, which has been validated.
    pub(super) spec: JobSpec,
    /// For each of the job's files, the modification time that the file must have.
    pub(super) timestamps: Vec<Option<u64>>,
}

/// A part of a document, with its name for errors.
pub(super) struct Field<'a> {
    name: String,
    value: &'a Value,
}

impl Context {
    pub(super) fn read(document: &Value) -> Result<Self, FieldError> {
        let field = |path| Field::at(document, path);
        if let Some((path, why)) = UNSUPPORTED.into_iter().find(|(path, _)| asks_for_something(field(path).value)) {
            return Err(FieldError::new(path, format!("cannot be honoured, since {why}: leave it out")));
        }
        let id = field("application-id").required()?;
        let id = JobId::of_application(&id)
            .ok_or_else(|| FieldError::new("application-id", format!("{id:?} did not come from this pool")))?;
        let positive =
            |path| Ok(field(path).parse::<i32>()?.and_then(|it| u32::try_from(it).ok()).filter(|it| *it > 0));
        let variables = field(ENVIRONMENT).entries()?;
        if variables.len() > MAX_VARIABLES {
            return Err(FieldError::new(ENVIRONMENT, format!("has more than {MAX_VARIABLES} entries")));
        }
        let (files, timestamps) = field(RESOURCES).entries()?.into_iter().map(file).collect::<Result<_, _>>()?;
        let tag = |tag: Field<'_>| Ok(tag.text()?.unwrap_or_default().to_lowercase());
        let spec = JobSpec {
            command: Command::Shell(field(COMMAND).required()?),
            name: field("application-name").text()?,
            queue: field("queue").text()?,
            priority: field("priority").parse()?,
            tags: field("application-tags").items("tag")?.into_iter().map(tag).collect::<Result<_, _>>()?,
            memory_mb: positive("resource.memory")?,
            vcores: positive("resource.vCores")?,
            retries: Some((positive("max-app-attempts")?.unwrap_or(DEFAULT_ATTEMPTS) - 1).min(MAX_RETRIES)),
            env: variables.into_iter().map(variable).collect::<Result<_, _>>()?,
            files,
            ..JobSpec::default()
        };
        let kind = field("application-type").text()?.unwrap_or_default().chars().take(MAX_TYPE_LETTERS).collect();
        Ok(Self { id, kind, spec: spec.validated().map_err(renamed)?, timestamps })
    }
}

pub(super) fn renamed(error: FieldError) -> FieldError {
    let own = error.field.split(['[', '.']).next().unwrap_or_default();
    let Some((_, theirs)) = RENAMED.into_iter().find(|(name, _)| *name == own) else { return error };
    let within = error.field[own.len()..].replace(".source", ".resource").replace(".name", ".key");
    FieldError::new(format!("{theirs}{within}"), error.problem)
}

fn asks_for_something(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().any(asks_for_something),
        Value::Object(fields) => fields.values().any(asks_for_something),
        Value::String(text) => !["", "false", "0", "-1"].contains(&text.trim()),
        other => asks_for_something(&other.to_string().into()),
    }
}

fn variable((name, value): (String, Field<'_>)) -> Result<(String, String), FieldError> {
    let is_plain =
        name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') && !name.starts_with(char::is_numeric);
    match is_plain {
        true => Ok((name, value.text()?.unwrap_or_default())),
        false => Err(FieldError::new(ENVIRONMENT, format!("{name:?} cannot name a shell's variable"))),
    }
}

fn file((name, resource): (String, Field<'_>)) -> Result<(FileSpec, Option<u64>), FieldError> {
    let kind = resource.child("type");
    let unpack = match &*kind.required()? {
        "FILE" => false,
        "ARCHIVE" => true,
        other => return Err(FieldError::new(kind.name, format!("{other:?} cannot be honoured: use FILE or ARCHIVE"))),
    };
    let source = resource.child("resource").required()?;
    Ok((FileSpec { source, name, unpack }, resource.child("timestamp").parse()?))
}

impl<'a> Field<'a> {
    /// The names in `path` are joined by dots.
    pub(super) fn at(document: &'a Value, path: &str) -> Self {
        Self { name: path.into(), value: path.split('.').fold(document, |value, name| &value[name]) }
    }

    fn child(&self, name: &str) -> Self {
        Self { name: format!("{}.{name}", self.name), value: &self.value[name] }
    }

    pub(super) fn text(&self) -> Result<Option<String>, FieldError> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            Value::Array(_) | Value::Object(_) => Err(FieldError::new(&self.name, "must be a single value")),
            other => Ok(Some(other.to_string())),
        }
    }

    pub(super) fn required(&self) -> Result<String, FieldError> {
        self.text()?.ok_or_else(|| self.missing())
    }

    pub(super) fn missing(&self) -> FieldError {
        FieldError::new(&self.name, "is missing")
    }

    pub(super) fn parse<T: FromStr>(&self) -> Result<Option<T>, FieldError> {
        let wrong = || FieldError::new(&self.name, "must be a whole number, within range");
        let text = self.text()?.filter(|text| !text.trim().is_empty());
        text.map(|text| text.trim().parse().map_err(|_| wrong())).transpose()
    }

    /// Returns the items of a list, which YARN writes as an object that has them all under one name.
    fn items(&self, name: &str) -> Result<Vec<Self>, FieldError> {
        let values = match &self.value[name] {
            Value::Null if asks_for_something(self.value) => {
                return Err(FieldError::new(&self.name, format!(r#"must have the form {{"{name}": [...]}}"#)));
            }
            Value::Null => &[],
            Value::Array(items) => &items[..],
            single => std::slice::from_ref(single),
        };
        Ok((0..).zip(values).map(|(index, value)| Self { name: format!("{}[{index}]", self.name), value }).collect())
    }

    fn entries(&self) -> Result<Vec<(String, Self)>, FieldError> {
        self.items("entry")?.iter().map(|entry| Ok((entry.child("key").required()?, entry.child("value")))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(path: &str, value: Value) -> Result<Context, String> {
        let mut document =
            json!({"application-id": "application_5_0001", "am-container-spec": {"commands": {"command": "true"}}});
        *path.split('.').fold(&mut document, |parent, name| &mut parent[name]) = value;
        Context::read(&document).map_err(|error| error.to_string())
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name_unless_it_asks_for_nothing() {
        for (path, _) in UNSUPPORTED {
            for something in [json!(true), json!(60_000), json!("gpu"), json!({"entry": [{"key": "k"}]})] {
                assert!(read(path, something).err().unwrap().starts_with(&format!("{path}: cannot be honoured")));
            }
            for nothing in [json!(false), json!(-1), json!(""), json!("\n "), json!({"tokens": null, "entry": []})] {
                assert!(read(path, nothing).is_ok(), "{path}");
            }
        }
    }

    #[test]
    fn an_error_names_the_field_as_the_script_wrote_it() {
        let resource = |key, url, kind| json!({"entry": {"key": key, "value": {"resource": url, "type": kind}}});
        for (path, value, start) in [
            (COMMAND, json!(" "), format!("{COMMAND}: is empty")),
            (ENVIRONMENT, json!({"A": "b"}), format!("{ENVIRONMENT}: must have the form")),
            (ENVIRONMENT, json!({"entry": [{"key": "a;b"}]}), format!("{ENVIRONMENT}: \"a;b\" cannot")),
            (RESOURCES, resource("a", "hdfs:///a", "PATTERN"), format!("{RESOURCES}[0].value.type: \"PATTERN\"")),
            (RESOURCES, resource("a", "file:///a", "FILE"), format!("{RESOURCES}[0].resource: must be")),
            (RESOURCES, resource("lib/a", "hdfs:///a", "FILE"), format!("{RESOURCES}[0].key: must be")),
            ("resource.memory", json!("1g"), "resource.memory: must be a whole number".into()),
        ] {
            let error = read(path, value).err().unwrap();
            assert!(error.starts_with(&start), "{error}");
        }
    }

    #[test]
    fn attempts_become_retries_within_their_bound() {
        let retries = [json!(null), json!(0), json!(1), json!("3"), json!(500)]
            .map(|attempts| read("max-app-attempts", attempts).unwrap().spec.retries.unwrap());
        assert_eq!(retries, [1, 1, 0, 2, 100]);
    }
}
