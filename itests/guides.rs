//! The guides that need no cluster, and the links of the whole manual.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::guides::follow;
use crate::support::pool::User;
use crate::support::project_file;

#[test]
fn a_reader_can_follow_the_guides_on_one_machine() {
    let python = format!("$ {} ", project_file("target/tools/bin/python").display());
    for guide in ["python", "streaming", "trouble"] {
        let user = User::new(None);
        follow(guide, &user, user.with_python_package("bash"), &[("$ python ", &python)]);
    }
}

#[test]
fn a_reader_can_follow_the_guide_for_a_team() {
    // No other test has this address, so the port stays free.
    let address = TcpListener::bind("127.0.87.1:0").unwrap().local_addr().unwrap().to_string();
    let user = User::new(None);
    follow("team", &user, user.program("bash"), &[("0.0.0.0:8700", &address), ("gateway.example.com:8700", &address)]);
}

#[test]
fn every_link_of_the_manual_leads_to_a_file_and_a_heading() {
    let pages = ["README.md", "docker/*.md", "docs/**/*.md"].map(|pages| project_file(pages).display().to_string());
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages.iter().flat_map(|pages| glob::glob(pages).unwrap().flatten()) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target: PathBuf = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            if !target.exists() || found.get(2).is_some_and(|anchor| !has_heading(&target, anchor.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "");
        kept.replace(' ', "-").to_lowercase()
    };
    std::fs::read_to_string(page).unwrap().lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}
