//! Locations that mean something only on this machine, or under this command's `-D`, written out for the master.

use anyhow::{Context as _, Result};

use super::connect::Context;
use crate::cluster::{Lookup, Site};
use crate::hadoop::namespace::Namespace;
use crate::model::{Input, JobSpec, Spelling};
use crate::storage::{self, FileSystems, pattern};

/// What is put before plain paths.
pub(super) struct Anchor {
    /// What is put before an absolute path.
    root: String,
    /// What is put before a relative path.
    folder: String,
}

/// Turns the job's plain paths into full locations. Where there is no cluster file system, a relative path starts at
/// the current folder.
pub(super) async fn anchor_locations(spec: &mut JobSpec, context: &Context) -> Result<()> {
    let names_default = context
        .pools
        .sources
        .overrides
        .iter()
        .any(|(key, _)| ["fs.defaultFS", "fs.default.name"].contains(&key.trim()));
    let stages = spec.stages.iter_mut().map(|stage| (&mut stage.input, &mut stage.output));
    let mut anchor = None;
    for (input, output) in stages.chain([(&mut spec.input, &mut spec.output)]) {
        let globs = input.iter_mut().flat_map(Input::globs_mut).map(|glob| (glob, true));
        for (location, is_pattern) in globs.chain(output.iter_mut().map(|folder| (folder, false))) {
            if location.is_empty() || (!names_default && location.starts_with('/') && !location.contains(',')) {
                continue;
            }
            let anchor = match &anchor {
                Some(anchor) => anchor,
                None => anchor.insert(Anchor::of(context, names_default).await?),
            };
            if let Some(anchor) = anchor {
                *location =
                    if is_pattern { anchor.input(location).await } else { anchor.before(location, str::to_owned) };
            }
        }
    }
    Ok(())
}

impl Anchor {
    /// Returns `None` if the master would read a plain path in the same way as this machine.
    async fn of(context @ Context { pools, .. }: &Context, names_default: bool) -> Result<Option<Self>> {
        let conf = pools.sources.load()?.0;
        if Site::has_cluster_file_system(&conf) {
            if !names_default {
                return Ok(None);
            }
            let (namespace, user) = (Namespace::read(&conf)?, pools.configured_site().await?.caller.user);
            return Ok(Some(Self { folder: namespace.home_of(&user), root: namespace.default }));
        }
        // This machine may lack the cluster's files, as that of a user with only a token does.
        if !names_default {
            let lookup = context.lookup_patiently().await?;
            let is_to_be_local = matches!(&lookup, Lookup::Missing { site, .. } if site.is_local());
            if !is_to_be_local && context.require(lookup).await?.view.file_system.is_some() {
                return Ok(None);
            }
        }
        Ok(Some(Self { root: if names_default { "file://".into() } else { String::new() }, ..Self::here()? }))
    }

    /// The anchor for paths on this machine.
    pub(super) fn here() -> Result<Self> {
        let folder = std::env::current_dir()?.into_os_string().into_string().ok();
        Ok(Self { root: String::new(), folder: folder.context("the current folder's name is not UTF-8")? })
    }

    pub(super) fn before(&self, location: &str, quote: fn(&str) -> String) -> String {
        match Spelling::of(location) {
            spelling if !spelling.scheme.is_empty() => location.into(),
            spelling if spelling.is_relative() => format!("{}{}/{location}", self.root, quote(&self.folder)),
            _ => format!("{}{location}", self.root),
        }
    }

    /// `a,b` is a list unless it matches as a whole.
    pub(super) async fn input(&self, text: &str) -> String {
        let (whole, parts) = (self.glob(text), pattern::split_list(text));
        let is_here = self.root.is_empty() || self.root == "file://";
        if parts.len() < 2 || (is_here && storage::matches_any(&FileSystems::default(), &whole).await) {
            return whole;
        }
        Vec::from_iter(parts.into_iter().map(|part| self.glob(part))).join(",")
    }

    /// Braces at its start may hold whole paths. Only what the user typed is a pattern, not the folder's name.
    fn glob(&self, text: &str) -> String {
        match pattern::expand_braces(text) {
            Ok(alternatives) if text.starts_with('{') => {
                let each = alternatives.iter().map(|it| self.before(&pattern::escape_separators(it), pattern::escape));
                format!("{{{}}}", Vec::from_iter(each).join(","))
            }
            _ => self.before(text, pattern::escape),
        }
    }
}
