//! Hadoop's globs: `*`, `?`, `[a-z]`, `[^a-z]`, `{one,two}`, and `\` before a letter that is meant as it is.

use std::collections::BTreeMap;

use glob::Pattern;

use super::{FileStatus, FileSystem, FsError};

const MAX_ALTERNATIVES: usize = 1000;
/// Links on a mounted file system can make a folder endless.
const MAX_DEPTH: usize = 64;

impl FileSystem {
    /// The files that match, and those at any depth in the folders that do, by path. As in Hadoop, a name that
    /// starts with `_` or `.` is passed over, unless the glob spells it out. More than `limit` is an error.
    pub(crate) async fn glob(&self, glob: &str, limit: usize) -> Result<BTreeMap<String, FileStatus>, FsError> {
        let refuse = |problem: &str| FsError::Refused(format!("{} {problem}", self.location(glob)));
        let mut files = BTreeMap::new();
        for alternative in expand_braces(glob).map_err(refuse)? {
            let steps = alternative.split('/').filter(|step| !step.is_empty()).map(Step::parse);
            let steps: Vec<_> = steps.collect::<Result<_, _>>().map_err(refuse)?;
            let mut unvisited = vec![(String::new(), 0, None)];
            while let Some((path, depth, status)) = unvisited.pop() {
                let own = if path.is_empty() { "/" } else { &path };
                let pattern = match (steps.get(depth), status) {
                    (Some(Step::Name(name)), _) => {
                        unvisited.push((format!("{path}/{name}"), depth + 1, None));
                        continue;
                    }
                    (None, None) => {
                        unvisited.extend(self.status(own).await?.map(|status| (path, depth, Some(status))));
                        continue;
                    }
                    (None, Some(status @ FileStatus { is_folder: false, .. })) => {
                        files.insert(path, status);
                        continue;
                    }
                    (Some(Step::Pattern(pattern)), _) => Some(pattern),
                    (None, Some(_)) => None,
                };
                let entries = self.list(own).await?.into_iter().filter(|entry| {
                    !entry.path_suffix.starts_with(['_', '.'])
                        && pattern.is_none_or(|pattern| pattern.matches(&entry.path_suffix))
                        && (entry.is_folder || depth + 1 >= steps.len())
                });
                unvisited
                    .extend(entries.map(|entry| (format!("{path}/{}", entry.path_suffix), depth + 1, Some(entry))));
                if files.len() + unvisited.len() > limit || depth > steps.len() + MAX_DEPTH {
                    return Err(refuse(&format!("matches more than {limit} files, or folders over {MAX_DEPTH} deep")));
                }
            }
        }
        Ok(files)
    }
}

/// What a glob has between two slashes.
enum Step {
    Name(String),
    Pattern(Pattern),
}

impl Step {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (mut name, mut pattern, mut is_plain, mut letters) =
            (String::new(), String::new(), true, text.chars().peekable());
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => letters.next().into_iter().for_each(|letter| {
                    name.push(letter);
                    pattern += &Pattern::escape(&letter.to_string());
                }),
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
        } else {
            Pattern::new(&pattern).map(Self::Pattern).map_err(|_| "has a [ with no ]")
        }
    }
}

fn expand_braces(glob: &str) -> Result<Vec<String>, &'static str> {
    let (mut done, mut unexpanded) = (Vec::new(), vec![glob.to_owned()]);
    'globs: while let Some(glob) = unexpanded.pop() {
        if done.len() + unexpanded.len() >= MAX_ALTERNATIVES {
            return Err("has too many alternatives");
        }
        // The innermost braces first: the opening one and the commas since.
        let (mut marks, mut letters) = (Vec::new(), glob.char_indices());
        while let Some((place, letter)) = letters.next() {
            match letter {
                '\\' => drop(letters.next()),
                '{' => marks = vec![place],
                ',' if !marks.is_empty() => marks.push(place),
                '}' if !marks.is_empty() => {
                    marks.push(place);
                    let (before, after) = (&glob[..marks[0]], &glob[place + 1..]);
                    unexpanded.extend(marks.windows(2).map(|it| format!("{before}{}{after}", &glob[it[0] + 1..it[1]])));
                    continue 'globs;
                }
                _ => {}
            }
        }
        if !marks.is_empty() {
            return Err("has a { with no }");
        }
        done.push(glob);
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::super::FileSystems;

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
        for (glob, expected) in [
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
            let found = system
                .glob(&format!("{root}/{glob}"), 9)
                .await
                .map(|files| Vec::from_iter(files.into_keys()).join(" "));
            let found = found
                .map_or_else(|error| error.to_string().replace(&root, ""), |it| it.replace(&format!("{root}/"), ""));
            assert_eq!(found, expected, "{glob}");
        }
        assert!(system.glob(&root, 2).await.is_err());
    }
}
