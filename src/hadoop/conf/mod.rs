//! Hadoop's XML configuration, with the meaning that its `Configuration` class gives it.

mod expand;
pub(crate) mod value;
mod xml;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::xml::nests_too_deep_at;

/// Old names that Hadoop treats as the same key as the new one.
const DEPRECATED: [(&str, &str); 11] = [
    ("fs.default.name", "fs.defaultFS"),
    ("dfs.df.interval", "fs.df.interval"),
    ("dfs.umaskmode", "fs.permissions.umask-mode"),
    ("dfs.nfs.exports.allowed.hosts", "nfs.exports.allowed.hosts"),
    ("hadoop.configured.node.mapping", "net.topology.configured.node.mapping"),
    ("dfs.http.address", "dfs.namenode.http-address"),
    ("dfs.https.address", "dfs.namenode.https-address"),
    ("dfs.federation.nameservices", "dfs.nameservices"),
    ("topology.script.file.name", "net.topology.script.file.name"),
    ("topology.script.number.args", "net.topology.script.number.args"),
    ("topology.node.switch.mapping.impl", "net.topology.node.switch.mapping.impl"),
];

/// Where a value, or a mistake, was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A file's path, or the name of a flag.
    pub(crate) source: String,
    pub(crate) line: Option<u32>,
}

impl Origin {
    pub(crate) fn named(source: impl fmt::Display) -> Self {
        Self { source: source.to_string(), line: None }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

/// An error or a warning about the configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{origin}: {message}")]
pub(crate) struct Finding {
    pub(crate) origin: Origin,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Property {
    /// The value before expansion. It is `None` if a final definition with no value pins the key as unset.
    value: Option<String>,
    origin: Origin,
    is_final: bool,
}

/// Properties, each with the place that defined it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Configuration {
    properties: BTreeMap<String, Property>,
}

impl Configuration {
    /// Adds the properties of a file that `accept` lets in. Returns what Hadoop would drop silently.
    pub(crate) fn load(&mut self, path: &Path, accept: impl Fn(&str) -> bool) -> Result<Vec<Finding>, Finding> {
        let xml::Contents { definitions, mut warnings } = xml::read(path)?;
        for (key, mut property) in definitions.into_iter().filter(|(key, _)| accept(key)) {
            let key = current_name(&key);
            let earlier = self.properties.get(key);
            let overridden = earlier.filter(|earlier| property.value.is_some() && earlier.value != property.value);
            let complaint = overridden.and_then(|earlier| match earlier {
                Property { is_final: true, origin, .. } => Some(format!("{key} is ignored: {origin} made it final")),
                Property { origin, .. } if origin.source == property.origin.source => {
                    Some(format!("{key} is set twice; this overrides {origin}"))
                }
                _ => None,
            });
            warnings.extend(complaint.map(|message| Finding { origin: property.origin.clone(), message }));
            match earlier {
                Some(earlier) if earlier.is_final => continue,
                Some(earlier) if property.value.is_none() => {
                    property = Property { is_final: property.is_final, ..earlier.clone() };
                }
                None if property.value.is_none() && !property.is_final => continue,
                _ => {}
            }
            self.properties.insert(key.to_owned(), property);
        }
        Ok(warnings)
    }

    /// Sets a key whatever the files say, `final` included.
    pub(crate) fn set(&mut self, key: &str, value: &str, origin: Origin) {
        let property = Property { value: Some(value.to_owned()), origin, is_final: false };
        self.properties.insert(current_name(key.trim()).to_owned(), property);
    }

    /// Lays other properties over these, apart from those that another place has made final.
    pub(crate) fn extend(&mut self, other: Self) {
        for (key, property) in other.properties {
            if !self.is_final(&key) || self.origin(&key) == Some(&property.origin) {
                self.properties.insert(key, property);
            }
        }
    }

    /// A key's value with its `${...}` references expanded. It is not trimmed.
    pub(crate) fn get(&self, key: &str) -> Result<Option<String>, Finding> {
        let expanded = self.raw(key).map(|raw| expand::expand(raw, |name| self.raw(name), expand::process));
        expanded.transpose().map_err(|problem| self.finding(key, format!("{key} {problem}")))
    }

    /// Like [`Self::get`], but trimmed, and `None` if nothing is left.
    pub(crate) fn get_trimmed(&self, key: &str) -> Result<Option<String>, Finding> {
        Ok(self.get(key)?.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    /// As in Hadoop, a value that is no boolean counts as unset.
    pub(crate) fn get_boolean(&self, key: &str) -> Result<Option<bool>, Finding> {
        Ok(self.get(key)?.and_then(|text| value::boolean(&text)))
    }

    pub(crate) fn origin(&self, key: &str) -> Option<&Origin> {
        self.properties.get(current_name(key)).map(|property| &property.origin)
    }

    pub(crate) fn is_final(&self, key: &str) -> bool {
        self.properties.get(current_name(key)).is_some_and(|property| property.is_final)
    }

    /// A remark placed where `key` was defined.
    pub(crate) fn finding(&self, key: &str, message: String) -> Finding {
        Finding { origin: self.origin(key).cloned().unwrap_or_else(|| Origin::named("configuration")), message }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().filter(|(_, property)| property.value.is_some()).map(|(key, _)| key.as_str())
    }

    /// Each key, its value before expansion, and whether it is final.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = (&str, Option<&str>, bool)> {
        self.properties.iter().map(|(key, property)| (&**key, property.value.as_deref(), property.is_final))
    }

    /// Some of the keys, expanded, so that they mean the same on another machine.
    pub(crate) fn extract(&self, wanted: impl Fn(&str) -> bool) -> Result<Self, Finding> {
        let chosen = self.properties.iter().filter(|(key, _)| wanted(key));
        let properties = chosen.map(|(key, old)| Ok((key.clone(), Property { value: self.get(key)?, ..old.clone() })));
        Ok(Self { properties: properties.collect::<Result<_, _>>()? })
    }

    fn raw(&self, key: &str) -> Option<&str> {
        self.properties.get(current_name(key))?.value.as_deref()
    }
}

fn current_name(key: &str) -> &str {
    DEPRECATED.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new)
}
