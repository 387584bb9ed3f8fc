//! `tests/run --bench [PART…]`: the figures of docs/performance.md. Every timed result is also checked.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../suite/lab/mod.rs"]
mod lab;

mod audit;
mod bounds;
mod cold;
mod fleet;
mod large;
mod policy;
mod small;
mod team;

use std::fmt::Display;
use std::process::Command;
use std::time::{Duration, Instant};

const PARTS: [(&str, fn()); 15] = [
    ("tools", small::tools),
    ("subcommands", small::subcommands),
    ("cold", cold::run),
    ("fleet", fleet::run),
    ("team", team::run),
    ("files", large::files),
    ("trees", large::trees),
    ("logs", large::logs),
    ("configs", large::configs),
    ("endurance", large::endurance),
    ("audit", audit::run),
    ("policy", policy::run),
    ("lines", bounds::lines),
    ("memory", bounds::memory),
    ("redaction", bounds::redaction),
];
const ROUND_TRIPS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(40)];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, run) in PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| part == name)) {
        println!("\n# {name}");
        run();
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// After one run that is not counted.
fn median<T>(runs: usize, mut work: impl FnMut() -> T) -> Duration {
    work();
    let mut times: Vec<Duration> = (0..runs).map(|_| timed(&mut work)).collect();
    times.sort();
    times[runs / 2]
}

fn row(what: impl Display, time: Duration, beside: Option<(&str, Duration)>) {
    let milliseconds = |time: Duration| format!("{:>10.2} ms", time.as_secs_f64() * 1000.0);
    let beside = beside.map_or_else(String::new, |(name, time)| format!("{} {name}", milliseconds(time)));
    println!("{:<62}{}{beside}", what.to_string(), milliseconds(time));
}

/// The options of an OpenSSH program that logs in to `host` through `port`.
fn ssh_options(host: &lab::Host, port: u16) -> Vec<String> {
    let known = host.path("known_hosts");
    std::fs::write(&known, format!("lab {}\n", host.public_key("host"))).unwrap();
    let (key, known) = (host.key().display().to_string(), known.display());
    let options = [
        format!("Port={port}"),
        format!("IdentityFile={key}"),
        format!("UserKnownHostsFile={known}"),
        "HostKeyAlias=lab".to_owned(),
        "User=deploy".to_owned(),
        "BatchMode=yes".to_owned(),
    ];
    ["-Fnone".to_owned()].into_iter().chain(options.map(|option| format!("-o{option}"))).collect()
}

fn ssh(host: &lab::Host, port: u16) -> Command {
    let mut command = Command::new("ssh");
    command.args(ssh_options(host, port)).arg("127.0.0.1").stdin(std::process::Stdio::null());
    command
}
