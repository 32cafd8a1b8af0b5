//! Hadoop's globs: `*`, `?`, `[a-z]`, `[^a-z]`, `{one,two}`, and `\` before a letter that is meant as it is.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use glob::Pattern;

use super::{Entry, Result, Storage, StorageError};

const MAX_ALTERNATIVES: usize = 1000;
/// Of all of a glob's alternatives together.
const MAX_EXPANDED_BYTES: usize = 1 << 20;
const MAX_BRACE_DEPTH: usize = 32;
/// Of what is between two slashes. Matching takes its length times that of each name.
const MAX_PATTERN_BYTES: usize = 1024;
/// Links on a mounted file system can make a folder endless.
const MAX_DEPTH: usize = 64;
/// The entries that one glob may look at, whether or not they match.
const MAX_ENTRIES: usize = 5_000_000;

/// The files that match, and those at any depth in the folders that do, by path. As in Hadoop, a name that starts with
/// `_` or `.` is passed over, unless the glob spells it out. `check` is told how many files and folders are held so
/// far, and its error ends the search.
pub(crate) async fn glob(
    storage: &dyn Storage,
    glob: &str,
    mut check: impl FnMut(usize) -> Result<()>,
) -> Result<BTreeMap<String, Entry>> {
    let refuse = |problem: &str| StorageError::Refused(format!("{:.1000} {problem}", storage.location(glob)));
    let (mut files, mut seen) = (BTreeMap::new(), 0);
    for alternative in expand_braces(glob).map_err(refuse)? {
        let steps = alternative.split('/').filter(|step| !step.is_empty()).map(Step::parse);
        let steps: Vec<_> = steps.collect::<std::result::Result<_, _>>().map_err(refuse)?;
        let mut unvisited = vec![(String::new(), 0, None)];
        while let Some((mut path, depth, entry)) = unvisited.pop() {
            let own = if path.is_empty() { "/" } else { &path };
            let pattern = match (steps.get(depth), entry) {
                (Some(Step::Name(name)), _) => {
                    path.extend(["/", name]);
                    unvisited.push((path, depth + 1, None));
                    continue;
                }
                (None, None) => {
                    seen += 1;
                    unvisited.extend(storage.status(own).await?.map(|entry| (path, depth, Some(entry))));
                    continue;
                }
                (None, Some(entry @ Entry { is_folder: false, .. })) => {
                    files.insert(path, entry);
                    continue;
                }
                (Some(Step::Pattern(pattern)), _) => Some(pattern),
                (None, Some(_)) => None,
            };
            if depth > steps.len() + MAX_DEPTH {
                return Err(refuse(&format!("matches folders over {MAX_DEPTH} deep")));
            }
            let mut pages = storage.list(own);
            while let Some(page) = pages.try_next().await? {
                seen += page.len();
                let matching = page.into_iter().filter(|entry| {
                    !entry.name.starts_with(['_', '.'])
                        && pattern.is_none_or(|pattern| pattern.matches(&entry.name))
                        && (entry.is_folder || depth + 1 >= steps.len())
                });
                unvisited.extend(matching.map(|entry| (format!("{path}/{}", entry.name), depth + 1, Some(entry))));
                check(files.len() + unvisited.len())?;
                if seen > MAX_ENTRIES {
                    return Err(refuse(&format!("has more than {MAX_ENTRIES} names to look through: narrow it")));
                }
            }
        }
    }
    check(files.len()).map(|()| files)
}

/// What a glob has between two slashes.
enum Step {
    Name(String),
    Pattern(Pattern),
}

impl Step {
    fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let (mut name, mut pattern, mut is_plain, mut letters) =
            (String::new(), String::new(), true, text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => {
                    if let Some(letter) = letters.next() {
                        name.push(letter);
                        pattern += &Pattern::escape(&letter.to_string());
                    }
                }
                '*' if letters.peek() == Some(&'*') => {}
                '^' if pattern.ends_with('[') => pattern.push('!'),
                _ => {
                    is_plain &= !"*?[".contains(letter);
                    name.push(letter);
                    pattern.push(letter);
                }
            }
        }
        if is_plain {
            Ok(Self::Name(name))
        } else if pattern.len() > MAX_PATTERN_BYTES {
            Err("has a pattern of more than 1,024 bytes between two slashes")
        } else {
            Pattern::new(&pattern).map(Self::Pattern).map_err(|_| "has a [ with no ]")
        }
    }
}

/// In one pass over the glob, so its cost is bounded by what it returns.
fn expand_braces(glob: &str) -> std::result::Result<Vec<String>, &'static str> {
    let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
    let check = |count: usize, bytes: usize| match count <= MAX_ALTERNATIVES && bytes <= MAX_EXPANDED_BYTES {
        true => Ok(()),
        false => Err("has too many alternatives: the limit is 1,000, and 1 MiB in all"),
    };
    // For each open brace, what came before it and the alternatives that it has so far.
    let mut open: Vec<(Vec<String>, Vec<String>)> = Vec::new();
    let (mut current, mut letters) = (vec![String::new()], glob.chars());
    while let Some(letter) = letters.next() {
        match (letter, open.last_mut()) {
            ('{', _) => open.push((std::mem::replace(&mut current, vec![String::new()]), Vec::new())),
            (',' | '}', Some((before, choices))) => {
                choices.extend(std::mem::replace(&mut current, vec![String::new()]));
                check(before.len() * choices.len(), bytes(before) * choices.len() + bytes(choices) * before.len())?;
                if let Some((before, choices)) = open.pop_if(|_| letter == '}') {
                    current = join_each(before, &choices);
                }
            }
            _ => {
                let escaped = if letter == '\\' { letters.next() } else { None };
                for text in &mut current {
                    text.extend([letter].into_iter().chain(escaped));
                }
                check(current.len(), bytes(&current))?;
            }
        }
        if open.len() > MAX_BRACE_DEPTH {
            return Err("has braces more than 32 deep");
        }
    }
    if open.is_empty() { Ok(current) } else { Err("has a { with no }") }
}

/// Each start with each end. A single end is added in place, so that many such groups copy nothing.
fn join_each(mut starts: Vec<String>, ends: &[String]) -> Vec<String> {
    let Some((last, others)) = ends.split_last() else { return Vec::new() };
    let mut joined = Vec::from_iter(others.iter().flat_map(|end| starts.iter().map(move |start| start.clone() + end)));
    for start in &mut starts {
        start.push_str(last);
    }
    joined.append(&mut starts);
    joined
}

#[cfg(test)]
mod tests {
    use super::super::{FileSystems, Locator};
    use super::*;

    #[tokio::test]
    async fn a_glob_means_what_it_does_in_hadoop() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["a1/x.gz", "a1/_SUCCESS", "a1/.x.crc", "a2/deep/y", "a2/_temporary/z", "b/x.gz", "[c]", "top.gz"] {
            std::fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(file), "").unwrap();
        }
        let systems = FileSystems {
            caller: crate::hadoop::login::Caller { user: "ann".into(), ..Default::default() },
            default: None,
            staging: None,
        };
        let (system, root) = systems.open(folder.path().to_str().unwrap()).unwrap();
        for (pattern, expected) in [
            ("a?", "a1/x.gz a2/deep/y"),
            ("*/*.gz", "a1/x.gz b/x.gz"),
            ("{b,a{1,9}}/x.gz", "a1/x.gz b/x.gz"),
            ("a[^1]/**", "a2/deep/y"),
            ("a1/_SUCCESS", "a1/_SUCCESS"),
            (r"\[c\]", "[c]"),
            ("top.gz/*", ""),
            ("{a", "/{a has a { with no }"),
            ("[a", "/[a has a [ with no ]"),
        ] {
            let found = glob(&*system, &format!("{root}/{pattern}"), |_| Ok(()))
                .await
                .map(|files| Vec::from_iter(files.into_keys()).join(" "));
            let found = found
                .map_or_else(|error| error.to_string().replace(&root, ""), |it| it.replace(&format!("{root}/"), ""));
            assert_eq!(found, expected, "{pattern}");
        }
        let at_most_two = |held| if held > 2 { Err(StorageError::Refused(String::new())) } else { Ok(()) };
        assert!(glob(&*system, &root, at_most_two).await.is_err());
    }

    #[test]
    fn braces_expand_within_their_limits_and_no_further() {
        assert_eq!(expand_braces(r"a,{b,{c,}d}}\{").unwrap(), [r"a,b}\{", r"a,cd}\{", r"a,d}\{"]);
        assert_eq!(expand_braces(&"{0,1,2,3,4,5,6,7,8,9}".repeat(3)).unwrap().len(), 1000);
        assert_eq!(expand_braces(&"{c}".repeat(40_000)).unwrap(), ["c".repeat(40_000)]);
        for glob in ["{a,b}".repeat(40), "{a,b}".repeat(9) + &"{c}".repeat(40_000), format!("{{{}}}", ",".repeat(1000))]
        {
            assert!(expand_braces(&glob).unwrap_err().starts_with("has too many alternatives"));
        }
        assert_eq!(expand_braces(&"{".repeat(100_000)), Err("has braces more than 32 deep"));
    }
}
