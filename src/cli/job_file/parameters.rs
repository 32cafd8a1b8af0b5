//! Filling a job file's parameters.
//!
//! Each is a variable of every task, and stands for `${NAME}` in the file's texts. A shell script is left as it is: its
//! shell reads the variable, and so never takes a value for commands.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};

use super::document::Node;

const SCRIPT_FIELDS: [&str; 4] = ["command", "mapper", "combiner", "reducer"];
const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"];
/// These programs hand the words after them to a shell of their own.
const SHELL_STARTERS: [&str; 5] = ["ssh", "su", "eval", "watch", "parallel"];
/// The fields whose values are numbers or booleans.
const LITERAL_FIELDS: &str = "tasks priority memory_mb vcores retries timeout_s max_parallel strict keep_going \
    speculative unpack reducers split_mb lease_s for_s resources";

pub(super) struct Parameters(pub(super) BTreeMap<String, String>);

impl Parameters {
    /// Takes the parameters that the file declares, each with its default or null, and the values from `--set`.
    pub(super) fn new(declared: Node, given: Vec<(String, String)>) -> Result<Self> {
        let Node::Map(declared) = declared else { bail!("parameters: must be a map of names to their defaults") };
        let names = Vec::from_iter(declared.iter().map(|(name, _)| &**name)).join(", ");
        let (mut given, mut values) = (BTreeMap::from_iter(given), BTreeMap::new());
        for (name, default) in declared {
            ensure!(is_name(&name), "parameters: {name:?} cannot name a variable of a shell");
            let value = match (given.remove(&name), default) {
                (Some(value), _) | (None, Node::Text(value) | Node::Literal(value)) => value,
                (None, Node::Null) => bail!("the parameter {name} has no default: give --set {name}=VALUE"),
                (None, _) => bail!("parameters.{name}: must be a text or a number"),
            };
            values.insert(name, value);
        }
        match given.into_keys().next() {
            Some(name) => bail!("--set {name}: the file has no such parameter, only {names}"),
            None => Ok(Self(values)),
        }
    }

    /// Fills in the parameters below `node`, which is the value of `field` or a part of that value.
    pub(super) fn fill(&self, field: &str, node: &mut Node) -> Result<()> {
        match node {
            Node::Text(_) if SCRIPT_FIELDS.contains(&field) => {}
            Node::Text(text) => {
                let filled = self.substitute(text).with_context(|| field.to_owned())?;
                let is_literal = filled != *text && LITERAL_FIELDS.split(' ').any(|name| name == field);
                *node = if is_literal { Node::plain(filled) } else { Node::Text(filled) };
            }
            Node::List(words) if field == "command" => self.fill_words(words).context("command")?,
            Node::List(items) => items.iter_mut().try_for_each(|item| self.fill(field, item))?,
            Node::Map(entries) => {
                // The keys inside these fields are the user's own names, not fields of a job.
                let has_fields = !["env", "resources", "conf"].contains(&field);
                entries
                    .iter_mut()
                    .try_for_each(|(key, value)| self.fill(if has_fields { key } else { field }, value))?;
            }
            Node::Null | Node::Literal(_) => {}
        }
        Ok(())
    }

    fn fill_words(&self, words: &mut [Node]) -> Result<()> {
        let (mut is_after_shell, mut is_for_other_shell, mut is_script) = (false, false, false);
        for word in words {
            let Node::Text(text) = word else { continue };
            let (program, is_option) = (text.rsplit('/').next().unwrap_or_default(), text.starts_with(['-', '+']));
            if is_after_shell && is_script && !is_option {
                (is_after_shell, is_script) = (false, false);
                continue;
            }
            let filled = self.substitute(text)?;
            let is_code = is_for_other_shell || (is_script && !(text.starts_with("${") && text.ends_with('}')));
            ensure!(
                filled == *text || !is_code,
                "{text:.100?} may be run as code, so no parameter is put in it: have it read the variable of that name"
            );
            is_script = match is_after_shell {
                true => is_script || (is_option && !text.starts_with("--") && text.contains('c')),
                false => ["-c", "-e"].contains(&&**text),
            };
            is_after_shell |= SHELLS.contains(&program);
            is_for_other_shell |= SHELL_STARTERS.contains(&program);
            *text = filled;
        }
        Ok(())
    }

    /// `$${` stands for `${`.
    fn substitute(&self, text: &str) -> Result<String> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            let known = after.split_once('}').and_then(|(name, after)| Some((self.0.get(name)?, after)));
            let name = after.split('}').next().unwrap_or_default();
            let (value, after) = known.with_context(|| {
                format!("${{{name:.100}}} is not a parameter of the file; write $${{ for a plain ${{")
            })?;
            filled.extend([before, value]);
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(yaml: &str) -> Result<String> {
        let (mut job, value) = (Node::of_yaml(yaml)?, [("V".into(), "1; ${V}".into()), ("N".into(), "3".into())]);
        Parameters(value.into()).fill("", &mut job).map(|()| job.to_string())
    }

    #[test]
    fn a_value_is_put_in_texts_and_words_but_never_in_a_script() {
        for (yaml, json) in [
            ("input: /a/${V}/$${V}", r#"{"input":"/a/1; ${V}/${V}"}"#),
            (
                "{tasks: '${N}', name: '${N}', env: {command: '${N}'}}",
                r#"{"tasks":3,"name":"3","env":{"command":"3"}}"#,
            ),
            ("command: echo ${V} ${HOME}", r#"{"command":"echo ${V} ${HOME}"}"#),
            ("command: [head, -c, '${N}', 'a ${V}']", r#"{"command":["head","-c","3","a 1; ${V}"]}"#),
            ("command: [/bin/bash, -ec, -x, '${V}', '${N}']", r#"{"command":["/bin/bash","-ec","-x","${V}","3"]}"#),
            ("command: [sh, run.sh, '${N}']", r#"{"command":["sh","run.sh","3"]}"#),
        ] {
            assert_eq!(filled(yaml).unwrap(), json);
        }
        for yaml in ["output: ${W}", "command: [python, -c, 'print(${V})']", "command: [ssh, host, ls, '${V}']"] {
            assert!(filled(yaml).is_err(), "{yaml}");
        }
    }
}
