//! A job in a JSON or YAML file. Beyond what the API takes, it may have parameters, and files of this machine.

mod document;
mod parameters;

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;

use self::document::Node;
use self::parameters::Parameters;
use super::files::{self, Upload};
use crate::cluster::Home;
use crate::model::{Digest, JobSpec, JsonError, Spelling, from_json};

type Fields = Vec<(String, Node)>;

/// Whether a word that could be a program's name is that of a job file.
pub(super) fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| ["json", "yaml", "yml"].contains(&&*extension.to_lowercase()))
}

pub(super) fn read(path: &Path, given: Vec<(String, String)>, home: &Home) -> Result<(JobSpec, Vec<Upload>)> {
    let bytes = files::read(path).context("cannot read this job file (a command goes after --)")?;
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_bad_bytes && !text.contains('\0'), "it is not UTF-8, and has no byte-order mark: save it as UTF-8");
    let is_json = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "yaml" || extension == "yml" => false,
        Some(extension) if extension == "json" => true,
        _ => text.trim_start().starts_with(['{', '[']),
    };
    if is_json {
        from_json::<IgnoredAny>(text.as_bytes())?;
    }
    let original = if is_json { Node::of_json(&text, 0)? } else { Node::of_yaml(&text)? };
    let Node::Map(mut fields) = original.clone() else { bail!("it must be a map of fields, such as `command: date`") };
    let parameters =
        take(&mut fields, "parameters").map(|declared| Parameters::new(declared, given.clone())).transpose()?;
    ensure!(parameters.is_some() || given.is_empty(), "--set has nothing to fill: the file has no `parameters`");
    let mut job = Node::Map(fields);
    parameters.iter().try_for_each(|parameters| parameters.fill("", &mut job))?;
    spell_out(&mut job);
    let mut spec: JobSpec = if is_json && job == original { from_json(text.as_bytes())? } else { typed(&job)? };
    for (name, value) in parameters.into_iter().flat_map(|parameters| parameters.0) {
        spec.env.entry(name).or_insert(value);
    }
    let uploads = attach_files(&mut spec, path.parent().unwrap_or(path), home)?;
    Ok((spec, uploads))
}

/// An error has no line or column, since those would be of JSON that the user has never seen.
fn typed(job: &Node) -> Result<JobSpec> {
    from_json(job.to_string().as_bytes()).map_err(|error: JsonError| {
        let text = error.to_string();
        match text.rsplit_once(" at line 1 column ") {
            Some((before, after)) => anyhow!("{before}{}", after.trim_start_matches(|it: char| it.is_ascii_digit())),
            None => error.into(),
        }
    })
}

fn take(fields: &mut Fields, name: &str) -> Option<Node> {
    Some(fields.remove(fields.iter().position(|(key, _)| key == name)?).1)
}

/// Writes the short forms of a job and of its stages as the API has them.
fn spell_out(job: &mut Node) {
    let Node::Map(fields) = job else { return };
    let archives = take(fields, "archives");
    if archives.is_some() && fields.iter().all(|(key, _)| key != "files") {
        fields.push(("files".into(), Node::List(Vec::new())));
    }
    for (key, value) in fields {
        match (&**key, &mut *value) {
            ("stages", Node::List(stages)) => {
                for stage in stages {
                    spell_out(stage);
                }
            }
            ("name" | "queue" | "command" | "finally", Node::Literal(text)) => {
                *value = Node::Text(std::mem::take(text))
            }
            ("after" | "tags" | "hosts", _) => *value = Node::List(items_of(value).map(as_text).collect()),
            ("files", _) => {
                let archives = archives.iter().flat_map(items_of).map(|archive| as_file(archive, true));
                *value = Node::List(items_of(value).map(|file| as_file(file, false)).chain(archives).collect());
            }
            _ => {}
        }
    }
}

/// A list of one item may be written as just that item.
fn items_of(node: &Node) -> impl Iterator<Item = Node> {
    if let Node::List(items) = node { items } else { std::slice::from_ref(node) }.iter().cloned()
}

fn as_text(node: Node) -> Node {
    if let Node::Literal(text) = node { Node::Text(text) } else { node }
}

/// Reads a file that is given as `PATH[#NAME]`, or in the API's own form.
fn as_file(file: Node, unpack: bool) -> Node {
    let mut fields = match as_text(file) {
        Node::Text(text) => {
            let (source, name) = text.rsplit_once('#').unwrap_or((&text, ""));
            vec![("source".into(), Node::Text(source.into())), ("name".into(), Node::Text(name.into()))]
        }
        Node::Map(fields) => fields,
        other => return other,
    };
    fields.extend(unpack.then(|| ("unpack".into(), Node::Literal("true".into()))));
    Node::Map(fields)
}

/// Puts the digest of each file of this machine in the place of its path, which starts from `folder`.
fn attach_files(spec: &mut JobSpec, folder: &Path, home: &Home) -> Result<Vec<Upload>> {
    let mut uploads = Vec::new();
    for file in spec.stages.iter_mut().flat_map(|stage| &mut stage.files).chain(&mut spec.files) {
        let spelling = Spelling::of(&file.source);
        if !spelling.is_cluster_url() && !file.source.starts_with(Digest::SCHEME) && !file.source.is_empty() {
            let (attached, upload) = files::attach_local(folder.join(spelling.path), &file.name, file.unpack, home)?;
            *file = attached;
            uploads.push(upload);
        }
    }
    Ok(uploads)
}
