//! The text of Hadoop's globs: `*`, `?`, `[a-z]`, `[^a-z]`, `{one,two}`, and `\` before a letter that is meant as it is.

use glob::Pattern;

const MAX_ALTERNATIVES: usize = 1000;
/// The most bytes that all of a glob's alternatives may have together.
const MAX_EXPANDED_BYTES: usize = 1 << 20;
const MAX_BRACE_DEPTH: usize = 32;
/// The most bytes between two slashes. The cost of matching is this length times that of each name.
const MAX_PATTERN_BYTES: usize = 1024;

/// The glob that matches this text alone.
pub(crate) fn escape(text: &str) -> String {
    text.chars().flat_map(|letter| r"\*?[]{},".contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

/// Makes an alternative that [`expand_braces`] has returned fit to stand between braces again.
pub(crate) fn escape_separators(alternative: &str) -> String {
    let mut is_escaped = false;
    let letters = alternative.chars().flat_map(|letter| {
        let needs_escape = !is_escaped && ",}".contains(letter);
        is_escaped = !is_escaped && letter == '\\';
        needs_escape.then_some('\\').into_iter().chain([letter])
    });
    letters.collect()
}

/// The globs of Hadoop's list of inputs, which has commas outside braces.
pub(crate) fn split_list(text: &str) -> Vec<&str> {
    let (mut depth, mut is_escaped) = (0_usize, false);
    let parts = text.split(|letter| {
        let is_plain = !std::mem::replace(&mut is_escaped, false);
        match letter {
            '\\' => is_escaped = is_plain,
            '{' if is_plain => depth += 1,
            '}' if is_plain => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_plain && letter == ',' && depth == 0
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// What a glob has between two slashes.
pub(super) enum Step {
    Name(String),
    Pattern(Pattern),
}

impl Step {
    /// Whether a listed name is one that is looked for. If there is no step, everything below a matching folder is.
    pub(super) fn finds(step: Option<&Self>, name: &str) -> bool {
        match step {
            Some(Self::Name(own)) => own == name,
            _ if name.starts_with(['_', '.']) => false,
            Some(Self::Pattern(pattern)) => pattern.matches(name),
            None => true,
        }
    }

    /// Whether a search along these steps comes to a folder.
    pub(super) fn lead_to(steps: &[Self], folder: &str) -> bool {
        let names = folder.split('/').filter(|name| !name.is_empty());
        names.enumerate().all(|(depth, name)| Self::finds(steps.get(depth), name))
    }

    /// The path up to the first pattern.
    pub(super) fn spelt_out(steps: &[Self]) -> String {
        let names = steps.iter().map_while(|step| if let Self::Name(name) = step { Some(&**name) } else { None });
        format!("/{}", Vec::from_iter(names).join("/"))
    }

    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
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

/// This takes one pass over the glob, so its cost is bounded by what it returns.
pub(crate) fn expand_braces(glob: &str) -> Result<Vec<String>, &'static str> {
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
    use super::*;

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
