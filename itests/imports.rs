//! Which module may use which, and that the pure ones stay pure.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::project_file;

/// What each module may use beside `model`. `master` alone is its handle.
const ALLOWED: [(&str, &str); 23] = [
    ("model", ""),
    ("hadoop", ""),
    ("storage", "hadoop"),
    ("settings", "hadoop"),
    ("scheduler", "settings"),
    ("history", ""),
    ("staging", "storage hadoop"),
    ("master", "master::core master::io history"),
    ("master::core", "scheduler history settings wire"),
    ("master::io", "master::core scheduler history settings wire cluster staging storage hadoop"),
    ("cluster", "hadoop settings staging storage wire client"),
    ("wire", ""),
    ("task", "storage wire hadoop"),
    ("worker", "task wire staging hadoop"),
    ("api", "master settings storage wire"),
    ("client", ""),
    ("gateway", "client cluster"),
    ("tls", ""),
    ("metrics", ""),
    ("log", ""),
    ("process", ""),
    ("retry", ""),
    ("watched", ""),
];
const MAY_USE_ANY: [&str; 4] = ["cli", "daemon", "lib", "main"];
/// Any module that is not pure may use these.
const PLUMBING: [&str; 6] = ["tls", "metrics", "log", "process", "retry", "watched"];
const PURE: [&str; 3] = ["scheduler", "history", "master::core"];
/// Libraries, files, threads, clocks and chance.
const IMPURE: [&str; 16] = [
    "tokio",
    "tracing",
    "async ",
    "std::fs",
    "std::net",
    "std::env",
    "std::process",
    "std::thread",
    "Mutex",
    "Atomic",
    "::now(",
    ".elapsed(",
    "from_clocks",
    "::generate(",
    "getrandom",
    "fastrand",
];
const ONLY_FOR_TESTS: [&str; 6] = ["fuzz", "tests", "simulator", "conformance", "memory", "minio"];

/// A file without its comments and its tests.
struct Source {
    /// Of its module, from the crate's root.
    path: Vec<String>,
    code: String,
}

fn sources(place: &Path, path: &[String]) -> Vec<Source> {
    let name = place.file_stem().unwrap().to_str().unwrap();
    let path = Vec::from_iter(path.iter().cloned().chain((!["src", "mod"].contains(&name)).then(|| name.into())));
    if ONLY_FOR_TESTS.contains(&name) && path != ["worker", "memory"] {
        return Vec::new();
    }
    if place.is_dir() {
        return fs::read_dir(place).unwrap().flat_map(|entry| sources(&entry.unwrap().path(), &path)).collect();
    }
    let text = if place.extension().is_some_and(|extension| extension == "rs") {
        fs::read_to_string(place).unwrap()
    } else {
        String::new()
    };
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    vec![Source { path, code: lines.filter(|line| !line.trim_start().starts_with("//")).collect() }]
}

fn module_of(path: &[impl AsRef<str>]) -> String {
    match Vec::from_iter(path.iter().map(AsRef::as_ref))[..] {
        ["master", part @ ("core" | "io"), ..] => format!("master::{part}"),
        [first, ..] => first.into(),
        [] => "lib".into(),
    }
}

impl Source {
    fn imports(&self) -> BTreeSet<String> {
        let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
        let mut found = BTreeSet::new();
        for (start, _) in ["crate::", "super::", "self::"].into_iter().flat_map(|root| self.code.match_indices(root)) {
            if self.code[..start].ends_with(is_in_path) {
                continue;
            }
            let rest = &self.code[start..];
            let (written, rest) = rest.split_at(rest.find(|letter| !is_in_path(letter)).unwrap());
            let list = rest.strip_prefix('{').and_then(|rest| rest.split('}').next()).unwrap_or_default();
            for item in list.split(',') {
                let (whole, mut path) = (format!("{written}{}", item.trim()), self.path.clone());
                for part in whole.split("::").filter(|part| !["", "self"].contains(part)) {
                    match part {
                        "crate" => path.clear(),
                        "super" => drop(path.pop()),
                        name => path.push(name.into()),
                    }
                }
                found.insert(module_of(&path));
            }
        }
        found
    }

    fn faults(&self) -> Vec<String> {
        let (module, file) = (module_of(&self.path), self.path.join("::"));
        if MAY_USE_ANY.contains(&&*module) {
            return Vec::new();
        }
        let Some((_, allowed)) = ALLOWED.into_iter().find(|(name, _)| *name == module) else {
            return vec![format!("{module} is not in the list")];
        };
        let is_pure = PURE.contains(&&*module);
        let plumbing = PLUMBING.into_iter().filter(|_| !is_pure && module != "model");
        let allowed = Vec::from_iter(allowed.split(' ').chain(plumbing).chain(["model", &module]));
        let imports = self.imports().into_iter().filter(|other| !allowed.contains(&&**other));
        let impurities = IMPURE.into_iter().filter(|word| is_pure && self.code.contains(word)).map(String::from);
        imports.chain(impurities).map(|used| format!("{file} uses {used}")).collect()
    }
}

#[test]
fn each_module_uses_only_what_it_may() {
    let sources = sources(&project_file("src"), &[]);
    let modules = BTreeSet::from_iter(sources.iter().map(|source| module_of(&source.path)));
    assert_eq!(modules, ALLOWED.into_iter().map(|(name, _)| name).chain(MAY_USE_ANY).map(String::from).collect());
    assert_eq!(Vec::from_iter(sources.iter().flat_map(Source::faults)), [""; 0]);
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for (code, used) in [
        ("use crate::client::Client;", "client"),
        ("use crate::{history, log};", "log"),
        ("use super::super::io::Handle;", "master::io"),
        ("let x = crate::storage::open();", "storage"),
        ("let now = Instant::now();", "::now("),
    ] {
        let source = Source { path: ["master", "core", "a"].map(String::from).into(), code: code.into() };
        assert_eq!(source.faults(), [format!("master::core::a uses {used}")]);
    }
}
