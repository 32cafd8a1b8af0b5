//! A location as Hadoop's `Path` reads it: a URL whose path is not escaped, or a path on the default file system.

/// The parts of a location, each as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spelling<'a> {
    /// Empty for a plain path.
    pub(crate) scheme: &'a str,
    /// Empty for a plain path, and in `hdfs:///path` and `hdfs:/path`.
    pub(crate) authority: &'a str,
    pub(crate) path: &'a str,
}

impl<'a> Spelling<'a> {
    /// In `12:30` or `run:1/out` the colon is part of a name, as it may be on a mounted file system.
    pub(crate) fn of(location: &'a str) -> Self {
        let is_scheme = |(scheme, rest): &(&str, &str)| {
            let is_word = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter));
            is_word && (rest.starts_with('/') || ["file", "hdfs", "viewfs"].contains(scheme))
        };
        let Some((scheme, rest)) = location.split_once(':').filter(is_scheme) else {
            return Self { scheme: "", authority: "", path: location };
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash)),
            None => ("", rest),
        };
        Self { scheme, authority, path }
    }

    pub(crate) fn is_relative(&self) -> bool {
        !self.path.starts_with('/')
    }

    pub(crate) fn is_file_url(&self) -> bool {
        self.scheme.eq_ignore_ascii_case("file")
    }

    /// Whether it is the URL of anything but a mounted file system.
    pub(crate) fn is_cluster_url(&self) -> bool {
        !self.scheme.is_empty() && !self.is_file_url()
    }

    /// What comes before the path, with two slashes however it was written.
    pub(crate) fn prefix(&self) -> String {
        if self.scheme.is_empty() {
            String::new()
        } else {
            format!("{}://{}", self.scheme.to_lowercase(), self.authority)
        }
    }
}

/// An absolute path without empty parts, `.` and `..`. As in Hadoop, no link is looked at. `None` if it leads above the
/// root.
pub(crate) fn tidy_path(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(format!("/{}", parts.join("/")))
}

/// What is left of a tidy path below a folder, with its first slash. `None` if it is not in or at that folder.
pub(crate) fn path_below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.strip_prefix(folder.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_have_one_slash_or_three_and_a_name_may_have_a_colon() {
        for (location, prefix, path) in [
            ("file:/a", "file://", "/a"),
            ("FILE:///a", "file://", "/a"),
            ("hdfs://nn:8020", "hdfs://nn:8020", "/"),
            ("s3a://b/k://?#%20", "s3a://b", "/k://?#%20"),
            ("hdfs:a", "hdfs://", "a"),
            ("run:1/out", "", "run:1/out"),
            ("/a/b://c", "", "/a/b://c"),
        ] {
            assert_eq!((&*Spelling::of(location).prefix(), Spelling::of(location).path), (prefix, path));
        }
    }

    #[test]
    fn dots_are_resolved_but_not_above_the_root() {
        assert_eq!(["/a//./b/../c/", "/a/..", "/.."].map(tidy_path), [Some("/a/c".into()), Some("/".into()), None]);
        assert_eq!(["/a/b", "/a", "/ab"].map(|path| path_below(path, "/a")), [Some("/b"), Some(""), None]);
    }
}
