//! Following a guide of the manual as its reader would.
//!
//! In a `console` block, a line that starts with `$ ` is a command. The lines after it must come in its output, in that
//! order, with `...` for any text. A command must succeed unless the next one is `echo $?`.

use std::process::{Command, Stdio};

use super::pool::{Ran, User};
use super::project_file;

const SHOW_CODE: &str = "echo $?";

struct Step {
    command: String,
    expected: Vec<String>,
}

/// `bash` is the reader's shell. Each pair of `stand_ins` is a text of the guide, and what it stands for here.
#[track_caller]
pub(crate) fn follow(guide: &str, user: &User, mut bash: Command, stand_ins: &[(&str, &str)]) {
    let text = std::fs::read_to_string(project_file(&format!("docs/guides/{guide}.md"))).unwrap();
    let steps = steps_of(&stand_ins.iter().fold(text, |text, (written, meant)| text.replace(written, meant)));
    assert!(steps.len() > 2, "{guide} has no commands");
    user.copy_examples();
    let mut script = String::from("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT; set +e -o pipefail\n");
    for (index, step) in steps.iter().enumerate() {
        script += &format!("{{ {}\n}} >.step-{index} 2>&1", step.command);
        let may_fail = steps.get(index + 1).is_some_and(|next| next.command == SHOW_CODE);
        script += &if may_fail { "\n".into() } else { format!(" || {{ cat .step-{index}; exit 1; }}\n") };
    }
    bash.arg(user.write(".guide", script)).env_remove("MITTEN_CONF_DIR").stdin(Stdio::null());
    Ran::from(bash.output().unwrap()).ok();
    for (index, Step { command, expected }) in steps.iter().enumerate() {
        let output = std::fs::read_to_string(user.path(&format!(".step-{index}"))).unwrap();
        let mut lines = output.lines();
        for pattern in expected {
            assert!(lines.any(|line| matches(pattern, line)), "expected {pattern:?} from {command}:\n{output}");
        }
    }
}

fn steps_of(text: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    let blocks = text.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    for line in blocks.flat_map(str::lines) {
        match (steps.last_mut(), line.strip_prefix("$ ")) {
            (Some(step), _) if step.command.ends_with('\\') => step.command += &format!("\n{line}"),
            (_, Some(command)) => steps.push(Step { command: command.into(), expected: Vec::new() }),
            (step, None) => step.unwrap().expected.push(line.into()),
        }
    }
    steps
}

fn matches(pattern: &str, line: &str) -> bool {
    let parts = Vec::from_iter(pattern.split("...").map(|part| regex_lite::escape(part.trim())));
    regex_lite::Regex::new(&format!("^{}$", parts.join(".*"))).unwrap().is_match(line.trim())
}
