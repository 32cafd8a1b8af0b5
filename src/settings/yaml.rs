//! Settings as containers and deployment tools give them: `mitten.yaml`, and `MITTEN__` variables.

use std::path::Path;

use config::{Environment, File, FileFormat, Source, Value, ValueKind};

use crate::hadoop::conf::{Configuration, Finding, Origin};

pub(super) const FILE_NAME: &str = "mitten.yaml";
pub(super) const VARIABLE_PREFIX: &str = "MITTEN__";

pub(super) fn fault(path: &Path, message: String) -> Finding {
    Finding { origin: Origin::named(path.display()), message }
}

pub(super) fn read_text(path: &Path) -> Result<String, Finding> {
    let bytes = std::fs::read(path).map_err(|error| fault(path, format!("cannot be read: {error}")))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, _, true) => Err(fault(path, "is not UTF-8, and has no byte-order mark: save it as UTF-8".into())),
        (text, ..) => Ok(text.into()),
    }
}

/// The file's keys and values. Levels of nesting stand for dots, and a list for its entries between commas.
pub(super) fn read_file(path: &Path) -> Result<Vec<(String, String)>, Finding> {
    let (text, fault) = (read_text(path)?, |message| fault(path, message));
    let top = File::from_str(&text, FileFormat::Yaml).collect().map_err(|error| {
        fault(format!("{error}; an example line is `mitten.pool.max-workers: 8`, and a * needs quotes"))
    })?;
    let (mut pairs, mut unvisited) = (Vec::new(), Vec::from_iter(top));
    while let Some((key, value)) = unvisited.pop() {
        let entries = match value.kind {
            ValueKind::Nil => continue,
            ValueKind::Table(table) => {
                unvisited.extend(table.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)));
                continue;
            }
            ValueKind::Array(entries) => entries,
            single => vec![single.into()],
        };
        // Without quotes, `[memory=4096,vcores=4]` is a list to YAML.
        let is_vector =
            entries.iter().all(|entry| entry.to_string().contains('=') && !entry.to_string().starts_with('['));
        let texts = entries.into_iter().map(Value::into_string).collect::<Result<Vec<_>, _>>();
        let text = texts.map_err(|_| fault(format!("{key} is a list of more than plain values")))?.join(",");
        let needs_brackets = is_vector && (key.ends_with("capacity") || key.ends_with("acl_application_max_priority"));
        pairs.push((key, if needs_brackets && !text.is_empty() { format!("[{text}]") } else { text }));
    }
    pairs.sort();
    match pairs.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1) {
        Some(pair) => Err(fault(format!("{} is set twice, with different values", pair[0].0))),
        None => Ok(pairs),
    }
}

/// The key that a variable sets. `__` stands for a dot, and `_` for a hyphen. A name that has capitals or other
/// signs, as a profile's or a resource's may, is matched against the keys that are set already.
pub(super) fn key_of_variable(name: &str, conf: &Configuration) -> Option<String> {
    let variable = Environment::with_prefix("MITTEN").separator("__").keep_prefix(true);
    let key = variable.source(Some([(name.into(), String::new())].into())).collect().ok()?.into_keys().next()?;
    let blurred = |key: &str| key.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), ".");
    if let Some(known) = conf.keys().find(|known| blurred(known) == blurred(&key)) {
        return Some(known.into());
    }
    Some(key.replace('_', "-").replace(".yarn.io-", ".yarn.io/").replace(".yarn.io.", ".yarn.io/"))
}
