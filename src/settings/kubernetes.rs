//! The `mitten.kubernetes.*` keys, and the Pod templates that they name.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reader::Reader;
use super::yaml;
use crate::hadoop::conf::{Configuration, Finding};
use crate::model::ProviderKind;

pub(crate) const PREFIX: &str = "mitten.kubernetes.";
const TEMPLATE: &str = "pod-template";
/// The fields of a template's container that Mitten overrides.
const OVERRIDDEN: [&str; 4] = ["image", "command", "args", "workingDir"];

/// Which cluster a pool is on, and where in it. What is unset is taken from the kubeconfig.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) context: Option<String>,
    pub(crate) namespace: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Kubernetes {
    pub(crate) target: Target,
    pub(crate) service_account: Option<String>,
    pub(crate) env_secrets: Vec<String>,
    pub(crate) master: PodSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodSettings {
    pub(crate) image: Option<String>,
    /// A Pod's `metadata` and `spec`.
    pub(crate) template: Option<Value>,
}

impl Target {
    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        let key = format!("{PREFIX}namespace");
        let namespace = reader.get::<String>(&key);
        let is_fit = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
        if let Some(name) = namespace.as_ref().filter(|name| !name.chars().all(is_fit)) {
            reader.error(&key, format!("{key} is {name:?}, but a namespace has only lower-case letters, digits and -"));
        }
        Self { context: reader.get(&format!("{PREFIX}context")), namespace }
    }

    /// Whether a pool at `other` may be the one that is meant.
    pub(crate) fn allows(&self, other: &Self) -> bool {
        let agree = |own: &Option<String>, theirs: &Option<String>| own.is_none() || own == theirs;
        agree(&self.context, &other.context) && agree(&self.namespace, &other.namespace)
    }
}

impl Kubernetes {
    pub(super) fn read(reader: &mut Reader<'_>, provider: ProviderKind) -> Self {
        let template = template(reader, &format!("{PREFIX}master.{TEMPLATE}"), provider);
        Self {
            target: Target::read(reader),
            service_account: reader.get(&format!("{PREFIX}service-account")),
            env_secrets: reader.get(&format!("{PREFIX}env-secrets")).unwrap_or_default(),
            master: PodSettings { image: reader.get(&format!("{PREFIX}image")), template },
        }
    }
}

impl PodSettings {
    /// Reads the keys that begin with `prefix`. What they leave unset stays as it is here.
    pub(super) fn refined(&self, reader: &mut Reader<'_>, prefix: &str, provider: ProviderKind) -> Self {
        Self {
            image: reader.get(&format!("{prefix}image")).or(self.image.clone()),
            template: template(reader, &format!("{prefix}{TEMPLATE}"), provider).or(self.template.clone()),
        }
    }
}

/// Puts each template in the place of its file's name, so that the configuration means the same on the cluster. A
/// relative name in a file is taken from that file's folder.
pub(crate) fn inline_templates(conf: &mut Configuration) -> Result<(), Finding> {
    let is_template =
        |key: &&str| key.starts_with("mitten.") && key.contains(".kubernetes.") && key.ends_with(TEMPLATE);
    for key in Vec::from_iter(conf.keys().filter(is_template).map(String::from)) {
        let Some((name, origin)) = conf.get_trimmed(&key)?.zip(conf.origin(&key).cloned()) else { continue };
        if name.starts_with('{') {
            continue;
        }
        let path = Path::new(&origin.source).with_file_name(&name);
        let text = yaml::read_text(&path)?;
        let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options)
            .map_err(|error| yaml::fault(&path, format!("{error}")))?;
        let [document] = &documents[..] else {
            return Err(yaml::fault(&path, format!("has {} documents, but a template is one Pod", documents.len())));
        };
        let pod = as_template(document).map_err(|problem| yaml::fault(&path, problem))?;
        // A dollar sign is escaped, so that it is not taken for a reference to another key.
        conf.set(&key, &pod.to_string().replace('$', "\\u0024"), origin);
    }
    Ok(())
}

fn template(reader: &mut Reader<'_>, key: &str, provider: ProviderKind) -> Option<Value> {
    let text = reader.get::<String>(key).filter(|_| provider == ProviderKind::Kubernetes)?;
    let pod = serde_json::from_str(&text).map_err(|error| error.to_string()).and_then(|json| as_template(&json));
    let pod = pod.map_err(|problem| reader.error(key, format!("{key} {problem}"))).ok()?;
    for field in OVERRIDDEN.iter().filter(|field| !pod["spec"]["containers"][0][field].is_null()) {
        reader.warn(key, format!("{key} sets its first container's {field}, which Mitten replaces"));
    }
    Some(pod)
}

/// From a Pod, a PodTemplate, or the `template` of a workload. Kubernetes itself checks what is within.
fn as_template(document: &Value) -> Result<Value, String> {
    let pod = match document["kind"].as_str() {
        Some("PodTemplate") => &document["template"],
        Some("Pod") | None => document,
        Some(other) => return Err(format!("is a {other}, but a template is a Pod")),
    };
    let fields = pod.as_object().ok_or("is not a Pod: it needs `spec:` or `metadata:` at its top")?;
    if let Some(stray) =
        fields.keys().find(|name| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&&***name))
    {
        return Err(format!("has `{stray}` at its top, where a Pod has `metadata` and `spec`"));
    }
    let containers = &pod["spec"]["containers"];
    let shapes = [
        (pod["metadata"].is_object() || pod["metadata"].is_null(), "metadata"),
        (pod["spec"].is_object() || pod["spec"].is_null(), "spec"),
        (
            containers.is_null() || containers.as_array().is_some_and(|all| all.iter().all(Value::is_object)),
            "containers",
        ),
    ];
    if let Some((_, field)) = shapes.iter().find(|(is_right, _)| !is_right) {
        return Err(format!("has `{field}` in another shape than a Pod's"));
    }
    let metadata = json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]});
    Ok(json!({"metadata": metadata, "spec": pod["spec"]}))
}
