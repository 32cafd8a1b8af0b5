//! Drives the real binary as a user would. The benchmarks use it too.

pub(crate) mod cluster;
pub(crate) mod faults;
pub(crate) mod gateway;
pub(crate) mod guests;
pub(crate) mod guides;
pub(crate) mod jvm;
pub(crate) mod kubernetes;
pub(crate) mod measure;
pub(crate) mod pool;
pub(crate) mod s3;
pub(crate) mod spark;
pub(crate) mod traffic;
pub(crate) mod upgrade;

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `check` gives something.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// The entries of a JSON array. Hadoop leaves an empty one out.
pub(crate) fn items(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

/// Of two times in a reply.
pub(crate) fn seconds_between(start: &Value, end: &Value) -> f64 {
    let [start, end] = [start, end].map(|time| humantime::parse_rfc3339(&text(time)).unwrap());
    end.duration_since(start).unwrap().as_secs_f64()
}

/// A Hadoop configuration file, from `key=value` words. `~` stands for the scheduler's prefix, and `␣` for a space.
pub(crate) fn xml(settings: &str) -> String {
    let property = |(key, value): (&str, &str)| {
        format!(
            "<property><name>{}</name><value>{}</value></property>\n",
            key.replace('~', "yarn.scheduler.capacity."),
            value.replace('␣', " ")
        )
    };
    let properties: String =
        settings.split_whitespace().filter_map(|pair| pair.split_once('=')).map(property).collect();
    format!("<configuration>\n{properties}</configuration>\n")
}

/// A zombie has ended, whether or not anyone has collected it.
pub(crate) fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

pub(crate) fn signal(pid: u32, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// A number from `/proc/PID/status`, such as `PPid` or `VmRSS`.
pub(crate) fn status_of(pid: u32, field: &str) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.split_whitespace().next()?.parse().ok()
}

pub(crate) fn has_argument(pid: u32, argument: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
        .is_ok_and(|line| line.split('\0').any(|word| word == argument))
}

/// An upgrade gives it another role than the one that it began in.
pub(crate) fn is_master(pid: u32, first_role: &str) -> bool {
    has_argument(pid, first_role) || has_argument(pid, "master-takeover")
}

/// To a hundredth of a second.
pub(crate) fn started_at(pid: u32) -> Instant {
    let field = |file: &str, index| -> f64 {
        let text = std::fs::read_to_string(file).unwrap();
        text.rsplit(')').next().unwrap().split_whitespace().nth(index).unwrap().parse().unwrap()
    };
    let since_boot = field(&format!("/proc/{pid}/stat"), 19) / 100.0;
    Instant::now() - Duration::from_secs_f64(field("/proc/uptime", 0) - since_boot)
}

pub(crate) fn processes() -> impl Iterator<Item = u32> {
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Mitten's processes whose folder has `part` in its path.
pub(crate) fn processes_in(part: &str) -> Vec<u32> {
    let is_there = |pid: &u32| {
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        folder.to_string_lossy().contains(part)
            && std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "mitten\n")
    };
    processes().filter(is_there).collect()
}

pub(crate) fn project_file(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: ureq::http::HeaderMap,
    pub(crate) body: String,
}

impl Reply {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is not JSON: {}", self.status, self.body))
    }
}

/// An HTTP client that keeps its connections, and takes any status as an answer.
pub(crate) struct Http(ureq::Agent);

impl Http {
    pub(crate) fn new() -> Self {
        Self::with_timeout(2 * PATIENCE)
    }

    pub(crate) fn with_timeout(timeout: Duration) -> Self {
        let builder = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // Certificates are checked in the tests that are about them, by curl and by Mitten.
        #[expect(deprecated, reason = "it is the provider that Mitten has")]
        let provider = tokio_rustls::rustls::crypto::ring::default_provider();
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.into())
            .disable_verification(true);
        Self(builder.tls_config(tls.build()).max_redirects(0).timeout_global(Some(timeout)).build().into())
    }

    pub(crate) fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply, ureq::Error> {
        let request =
            headers.iter().fold(ureq::http::Request::builder().method(method).uri(url), |request, (name, value)| {
                request.header(*name, *value)
            });
        let (head, mut body) = self.0.run(request.body(body)?)?.into_parts();
        let body = String::from_utf8_lossy(&body.with_config().limit(u64::MAX).read_to_vec()?).into_owned();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }
}
