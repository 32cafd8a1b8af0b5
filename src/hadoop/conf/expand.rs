//! `${...}` references in values.

use std::ops::Range;

/// Hadoop gives up at the twentieth substitution, however they nest.
const MAX_SUBSTITUTIONS: usize = 19;
const MAX_BYTES: usize = 1 << 20;

/// Expands `text`, innermost reference first. `outside` answers for `env.NAME` and for Java's
/// system properties, and wins over `property`. The first unknown name ends the expansion.
pub(super) fn expand<'a>(
    text: &str,
    property: impl Fn(&str) -> Option<&'a str>,
    outside: impl Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let mut current = text.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let Some(span) = first_reference(&current) else { return Ok(current) };
        let reference = &current[span.clone()];
        let name = &reference[2..reference.len() - 1];
        let Some(value) = with_fallback(name, &outside).or_else(|| property(name).map(String::from)) else {
            return Ok(current);
        };
        if value.contains(reference) {
            return Ok(text.to_owned());
        }
        current.replace_range(span, &value);
        if current.len() > MAX_BYTES {
            return Err("expands to more than 1 MiB".into());
        }
    }
    Err(format!("needs more than {MAX_SUBSTITUTIONS} substitutions of ${{...}}; do two keys refer to each other?"))
}

/// The value that a JVM on this machine would have for a property or a variable.
pub(super) fn process(name: &str) -> Option<String> {
    match name {
        "user.name" => Some(crate::hadoop::cluster::os_user()),
        "user.home" => std::env::var("HOME").ok(),
        "user.dir" => Some(std::env::current_dir().ok()?.to_string_lossy().into_owned()),
        "java.io.tmpdir" => Some("/tmp".into()),
        _ => std::env::var(name.strip_prefix("env.")?).ok(),
    }
}

/// `env.X:-d` falls back when X is unset or empty, `env.X-d` only when it is unset.
fn with_fallback(name: &str, outside: impl Fn(&str) -> Option<String>) -> Option<String> {
    let Some((variable, fallback)) = name.split_once('-').filter(|_| name.starts_with("env.")) else {
        return outside(name);
    };
    let value = match variable.strip_suffix(':') {
        Some(variable) => outside(variable).filter(|value| !value.is_empty()),
        None => outside(variable),
    };
    Some(value.unwrap_or_else(|| fallback.to_owned()))
}

/// The first `${name}` whose name is not empty and holds no space or `$`.
fn first_reference(text: &str) -> Option<Range<usize>> {
    text.match_indices("${").find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let length = rest.find(['}', '$', ' '])?;
        (length > 0 && rest[length..].starts_with('}')).then_some(start..start + length + 3)
    })
}
