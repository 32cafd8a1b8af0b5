//! Finding the files that a glob matches.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;

use super::pattern::{self, Step};
use super::{Entry, Locator, Result, Storage, StorageError};
use crate::model::path_below;

/// Links on a mounted file system can make a folder endless.
const MAX_DEPTH: usize = 64;
/// The entries that one glob may look at, whether or not they match.
const MAX_ENTRIES: usize = 5_000_000;
const MAX_LIST_ENTRIES: usize = 1000;

/// A file that matches.
pub(crate) struct Match {
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) path: String,
    pub(crate) entry: Entry,
}

/// The files that any of the globs match, and those at any depth in the folders that do, by location. As in Hadoop, a name that starts
/// with `_` or `.` is passed over, unless the glob spells it out. If nothing matches `a,b` as a whole, it is a list, of
/// which each part must match something.
///
/// `check` is told how many files and folders are held so far, and its error ends the search.
pub(crate) async fn glob(
    systems: &dyn Locator,
    texts: &[String],
    check: &mut (dyn FnMut(usize) -> Result<()> + Send),
) -> Result<BTreeMap<String, Match>> {
    Search::new(systems, true, check).run(texts).await
}

/// The files and the folders that match, as `ls -d` has them.
pub(crate) async fn glob_names(systems: &dyn Locator, texts: &[String]) -> Result<BTreeMap<String, Match>> {
    Search::new(systems, false, &mut |_| Ok(())).run(texts).await
}

pub(crate) async fn matches_any(systems: &dyn Locator, text: &str) -> bool {
    Search::new(systems, true, &mut |_| Ok(())).add_glob(text).await.is_ok()
}

struct Search<'a> {
    systems: &'a dyn Locator,
    /// Whether a folder that matches stands for the files in it.
    descends: bool,
    files: BTreeMap<String, Match>,
    /// The number of matches, which also counts a file that had matched before.
    matches: usize,
    seen: usize,
    check: &'a mut (dyn FnMut(usize) -> Result<()> + Send),
}

impl<'a> Search<'a> {
    fn new(systems: &'a dyn Locator, descends: bool, check: &'a mut (dyn FnMut(usize) -> Result<()> + Send)) -> Self {
        Self { systems, descends, files: BTreeMap::new(), matches: 0, seen: 0, check }
    }

    async fn run(mut self, texts: &[String]) -> Result<BTreeMap<String, Match>> {
        for text in texts {
            let (before, list) = (self.matches, pattern::split_list(text));
            match self.add_glob(text).await {
                Err(StorageError::Refused(_))
                    if self.matches == before && (2..=MAX_LIST_ENTRIES).contains(&list.len()) =>
                {
                    for part in list {
                        self.add_glob(part).await?;
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(self.files)
    }

    async fn add_glob(&mut self, text: &str) -> Result<()> {
        let (before, mut shown) = (self.matches, text.to_owned());
        let alternatives = pattern::expand_braces(text).map_err(|problem| refusal(text, problem))?;
        for alternative in &alternatives {
            let (prefix, path) = self.systems.qualify(alternative, pattern::escape)?;
            if alternatives.len() == 1 {
                shown = format!("{prefix}{path}");
            }
            self.add_alternative(&prefix, &path, &shown).await?;
        }
        (self.check)(self.files.len())?;
        if self.matches == before { Err(refusal(&shown, "matches no file")) } else { Ok(()) }
    }

    /// Under a mount table, a glob may match in several file systems.
    async fn add_alternative(&mut self, prefix: &str, path: &str, shown: &str) -> Result<()> {
        let steps = path.split('/').filter(|step| !step.is_empty()).map(Step::parse);
        let steps: Vec<_> = steps.collect::<std::result::Result<_, _>>().map_err(|problem| refusal(shown, problem))?;
        let (points, start) = (self.systems.mount_points(prefix), Step::spelt_out(&steps));
        let home = points.iter().filter(|point| path_below(&start, point).is_some()).max_by_key(|point| point.len());
        let below = points.iter().filter(|point| Some(*point) != home && path_below(point, &start).is_some());
        let below = Vec::from_iter(below.filter(|point| Step::lead_to(&steps, point)));
        let is_in_a_storage = home.is_some() || below.is_empty();
        for point in is_in_a_storage.then_some(&start).into_iter().chain(below.iter().copied()) {
            let (storage, root) = self.systems.open(&format!("{prefix}{point}"))?;
            let deeper = points.iter().filter_map(|other| path_below(other, point).filter(|rest| rest.len() > 1));
            let root = root.trim_end_matches('/');
            let hidden = Vec::from_iter(deeper.map(|rest| format!("{root}{rest}")));
            let depth = point.split('/').filter(|name| !name.is_empty()).count();
            self.add_tree(&storage, root, steps.get(depth..).unwrap_or_default(), (&hidden, shown)).await?;
        }
        Ok(())
    }

    /// `hidden` are the paths over which another file system is mounted.
    async fn add_tree(
        &mut self,
        storage: &Arc<dyn Storage>,
        root: &str,
        steps: &[Step],
        (hidden, shown): (&[String], &str),
    ) -> Result<()> {
        let mut unvisited = vec![(root.to_owned(), 0, None)];
        while let Some((mut path, depth, entry)) = unvisited.pop() {
            let own = if path.is_empty() { "/" } else { &path };
            let step = match (steps.get(depth), entry) {
                _ if hidden.contains(&path) => continue,
                (Some(Step::Name(name)), _) => {
                    path.extend(["/", name]);
                    unvisited.push((path, depth + 1, None));
                    continue;
                }
                (None, None) => {
                    self.seen += 1;
                    unvisited.extend(storage.status(own).await?.map(|entry| (path, depth, Some(entry))));
                    continue;
                }
                (None, Some(entry)) if !entry.is_folder || !self.descends => {
                    self.matches += 1;
                    self.files.insert(storage.location(&path), Match { storage: storage.clone(), path, entry });
                    continue;
                }
                (step, _) => step,
            };
            if depth > steps.len() + MAX_DEPTH {
                return Err(refusal(shown, &format!("matches folders over {MAX_DEPTH} deep")));
            }
            let mut pages = storage.list(own);
            while let Some(page) = pages.try_next().await? {
                self.seen += page.len();
                for entry in page {
                    if Step::finds(step, &entry.name) && (entry.is_folder || depth + 1 >= steps.len()) {
                        let path = format!("{path}/{}", entry.name);
                        if entry.name.contains(char::REPLACEMENT_CHARACTER) && storage.status(&path).await?.is_none() {
                            return Err(refusal(&storage.location(&path), "has a name that is not UTF-8: rename it"));
                        }
                        unvisited.push((path, depth + 1, Some(entry)));
                    }
                }
                (self.check)(self.files.len() + unvisited.len())?;
                if self.seen > MAX_ENTRIES {
                    return Err(refusal(
                        shown,
                        &format!("has more than {MAX_ENTRIES} names to look through: narrow it"),
                    ));
                }
            }
        }
        Ok(())
    }
}

fn refusal(glob: &str, problem: &str) -> StorageError {
    StorageError::Refused(format!("{glob:.1000} {problem}"))
}

#[cfg(test)]
mod tests {
    use super::super::FileSystems;
    use super::*;
    use crate::hadoop::conf::{Configuration, Origin};
    use crate::hadoop::namespace::Namespace;

    fn folder_of(files: &[&str]) -> (tempfile::TempDir, String) {
        let folder = tempfile::tempdir().unwrap();
        for file in files {
            std::fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(file), "").unwrap();
        }
        let root = folder.path().display().to_string();
        (folder, root)
    }

    /// `@` stands for the root.
    async fn found(systems: &FileSystems, root: &str, pattern: &str) -> String {
        let files = glob(systems, &[pattern.replace('@', root)], &mut |_| Ok(())).await;
        let text = files.map_or_else(|error| error.to_string(), |files| Vec::from_iter(files.into_keys()).join(" "));
        text.replace(&format!("{root}/"), "").replace("file://", "")
    }

    #[tokio::test]
    async fn a_glob_means_what_it_does_in_hadoop() {
        let files =
            ["a1/x.gz", "a1/_SUCCESS", "a1/.x.crc", "a2/deep/y", "a2/_temporary/z", "b/x.gz", "[c]", "top.gz", "p,q"];
        let ((_folder, root), systems) = (folder_of(&files), FileSystems::default());
        for (pattern, expected) in [
            ("@/a?", "a1/x.gz a2/deep/y"),
            ("@/*/*.gz", "a1/x.gz b/x.gz"),
            ("@/{b,a{1,9}}/x.gz", "a1/x.gz b/x.gz"),
            ("{@/b,file:@/top.gz}", "b/x.gz top.gz"),
            ("@/b,@/a{1,9}", "a1/x.gz b/x.gz"),
            ("@/b,@/none", "none matches no file"),
            ("@/p,q", "p,q"),
            ("@/a[^1]/**", "a2/deep/y"),
            ("@/b/../a1/_SUCCESS", "a1/_SUCCESS"),
            (r"@/\[c\]", "[c]"),
            ("@/top.gz/*", "top.gz/* matches no file"),
            ("@/{a", "{a has a { with no }"),
            ("@/[a", "[a has a [ with no ]"),
        ] {
            assert_eq!(found(&systems, &root, pattern).await, expected, "{pattern}");
        }
        let mut at_most_two = |held| if held > 2 { Err(StorageError::Refused(String::new())) } else { Ok(()) };
        assert!(glob(&systems, &[root], &mut at_most_two).await.is_err());
    }

    #[tokio::test]
    async fn a_glob_crosses_mount_points_and_never_sees_what_one_hides() {
        let (_folder, root) = folder_of(&["one[1]/f", "two/f", "rest/logs/a/hidden", "rest/logs/c/f", "rest/f"]);
        let mut conf = Configuration::default();
        conf.set("fs.defaultFS", "viewfs://fed", Origin::named("test"));
        for (link, target) in [("link./logs/a", "one[1]"), ("link./logs/b", "two"), ("linkFallback", "rest")] {
            conf.set(
                &format!("fs.viewfs.mounttable.fed.{link}"),
                &format!("file://{root}/{target}"),
                Origin::named("test"),
            );
        }
        let systems = FileSystems { namespace: Namespace::read(&conf).unwrap(), ..FileSystems::default() };
        for (pattern, expected) in [
            ("/logs/a", "one[1]/f"),
            ("/logs", "one[1]/f rest/logs/c/f two/f"),
            ("viewfs://fed/*/[ac]/*", "one[1]/f rest/logs/c/f"),
            ("viewfs:/f", "rest/f"),
        ] {
            assert_eq!(found(&systems, &root, pattern).await, expected, "{pattern}");
        }
    }
}
