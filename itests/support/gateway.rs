//! `mitten gateway`, and users who have nothing but its address and a token.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use super::pool::User;
use super::text;

pub(crate) struct Gateway {
    pub(crate) url: String,
    process: Child,
}

impl Gateway {
    pub(crate) fn start(owner: &User, flags: &str) -> Self {
        let log = std::fs::File::options().append(true).create(true).open(owner.path("gateways.log")).unwrap();
        let mut command = owner.command(&format!("--json gateway --listen 127.0.0.1:0 {flags}"));
        let (mut process, mut line) = (command.stdout(Stdio::piped()).stderr(log).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { url: text(&serde_json::from_str::<Value>(&line).unwrap()["url"]), process }
    }

    pub(crate) fn user(&self, token: &str) -> User {
        User::of_token(&self.url, token)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
    }
}
