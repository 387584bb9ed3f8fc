//! The command line: one file for each subcommand.

mod policy;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Config;
use crate::error::SetupError;
use crate::text::printable;

/// Lets an AI agent work on production hosts over SSH without being trusted
#[derive(Parser)]
#[command(name = "sshgate", version)]
struct Cli {
    /// Default: sshgate/config.toml in the user's config folder
    #[arg(long, global = true, env = "SSHGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check, explain and test the policy, with no host
    #[command(subcommand)]
    Policy(policy::Command),
}

#[derive(Clone, Copy)]
enum Status {
    Fine = 0,
    Failed = 1,
    Misused = 2,
}

impl Status {
    fn of(passed: bool) -> Self {
        if passed { Self::Fine } else { Self::Failed }
    }
}

pub fn main() -> ExitCode {
    let status = run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("sshgate: {}", printable(&error.0));
        Status::Misused
    });
    ExitCode::from(status as u8)
}

fn run(cli: Cli) -> Result<Status, SetupError> {
    let config = || cli.config.clone().map_or_else(Config::default_path, Ok);
    match cli.command {
        Command::Policy(command) => policy::run(command, &config()?, cli.json),
    }
}

/// Prints one line, in which no agent's or host's text can control the terminal.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::cli::print(&$crate::text::one_line(&format!($($format)*)))
    };
}
use say;

fn say_json(value: &impl serde::Serialize) {
    print(&serde_json::to_string(value).unwrap_or_default());
}

/// A reader that has gone, such as `head`, is no reason to panic.
fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
