//! An application's command, run as a NodeManager would run it.
//!
//! That puts each variable's value, and then the command, between double quotes in a Bash script, with
//! nothing escaped. Scripts written for YARN count on it: `$PWD` in a value is expanded, and `\"` is a quote.

use std::collections::BTreeSet;

use crate::model::{Command, FieldError, StageSpec, check_word};

const MARKERS: [(&str, &str); 5] = [
    ("<LOG_DIR>", "${mitten_logs}"),
    ("<CPS>", ":"),
    (
        "<ADD_OPENS>",
        "--add-opens=java.base/java.lang=ALL-UNNAMED --add-exports=java.base/sun.net.dns=ALL-UNNAMED \
         --add-exports=java.base/sun.net.util=ALL-UNNAMED",
    ),
    ("{{", "$"),
    ("}}", ""),
];

/// It gets the script, and then the names of the log files that are the job's own two streams. It outlives
/// a SIGTERM, so that the command has its grace, and prints the other log files once that has ended.
const WRAPPER: &str = r#"mitten_logs=$PWD/.logs mitten_script=$1
export LOG_DIRS=$mitten_logs LOCAL_DIRS=$PWD
shift
exec 8>&1 9>&2
mkdir "$mitten_logs" || exit 125
for name; do
  case $name in *out) stream=8;; *) stream=9;; esac
  ln -s "/proc/$$/fd/$stream" "$mitten_logs/$name" || exit 125
done
trap : TERM
(set -o pipefail -e; eval "$mitten_script")
code=$?
for file in "$mitten_logs"/*; do
  [[ -f $file ]] && echo "==> ${file##*/} <==" >&2 && cat "$file" >&2
done
exit $code"#;

pub(super) fn argv(spec: &StageSpec) -> Vec<String> {
    let command = if let Command::Shell(command) = &spec.command { command } else { "" };
    let (mut script, mut done) = (String::new(), BTreeSet::new());
    for name in spec.env.keys() {
        export(name, spec, &mut done, &mut script);
    }
    script += &format!("exec /bin/bash -c \"{}\"", expand(command));
    let named =
        command.split("<LOG_DIR>/").skip(1).map(|rest| leading(rest, |it| it.is_alphanumeric() || "._-".contains(it)));
    let is_stream = |name: &&str| ["stdout", "stderr"].iter().any(|end| name.ends_with(end));
    let streams = BTreeSet::from_iter(named.filter(is_stream).chain(["stdout", "stderr"]));
    ["/bin/bash", "-c", WRAPPER, "bash", &script].into_iter().chain(streams).map(String::from).collect()
}

/// The variables and the command are one argument together.
pub(super) fn check(spec: &StageSpec) -> Result<(), FieldError> {
    argv(spec).iter().try_for_each(|word| check_word("am-container-spec", word))
}

/// Exports a variable, after the variables that its value refers to.
fn export<'a>(name: &str, spec: &'a StageSpec, done: &mut BTreeSet<&'a str>, script: &mut String) {
    let Some((name, value)) = spec.env.get_key_value(name).filter(|(name, _)| done.insert(name)) else { return };
    let value = expand(value);
    for reference in value.split('$').skip(1) {
        export(
            leading(reference.trim_start_matches(['{', '#']), |it| it.is_ascii_alphanumeric() || it == '_'),
            spec,
            done,
            script,
        );
    }
    *script += &format!("export {name}=\"{value}\"\n");
}

fn expand(text: &str) -> String {
    MARKERS.iter().fold(text.into(), |text, (marker, meaning)| text.replace(marker, meaning))
}

fn leading(text: &str, belongs: impl Fn(char) -> bool) -> &str {
    text.split(|letter| !belongs(letter)).next().unwrap_or_default()
}
