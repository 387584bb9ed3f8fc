//! `sshgate policy …`

use std::io::BufRead;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::{Status, say, say_json};
use crate::config::{LOCAL_AGENT, Origin};
use crate::effect::Decision;
use crate::error::SetupError;
use crate::plan::{StandIns, Subject, assess, load_policy};
use crate::policy::{Policy, Scene};
use crate::review::cases::{Case, CaseFile};
use crate::review::history::{Filter, Reader, suggest};
use crate::review::{diff, examples, lint, stricter, suite};

#[derive(Subcommand)]
pub enum Command {
    /// Validate the config, and warn of rules that allow more than they seem to or can never match
    Check {
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        server: Box<super::flags::ServerFlags>,
    },
    /// Show each effect of a command, its decision and the rule
    Explain {
        #[arg(long)]
        server: Option<String>,
        #[arg(long, default_value = LOCAL_AGENT)]
        agent: String,
        #[arg(long)]
        cwd: Option<String>,
        #[arg(required = true)]
        command: Vec<String>,
    },
    /// Decide each line of JSON on standard input
    Eval,
    /// Run test cases
    Test {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Write JUnit XML to this file
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
        /// Fail if the cases exercise fewer of the rules
        #[arg(long, value_name = "PERCENT", default_value_t = 0.0)]
        min_coverage: f64,
    },
    /// Show what the config newly allows or denies, compared with an older one
    Diff {
        old_config: PathBuf,
        /// Test cases to compare on; default: cases made from the rules and the catalogue
        paths: Vec<PathBuf>,
    },
    /// Draw the narrowest rules from repeated refusals in the audit log, for a person to review
    Suggest {
        /// How often a refusal has to recur
        #[arg(long, default_value_t = 2, value_name = "TIMES")]
        min: u64,
        /// Read the log in this folder
        #[arg(long)]
        dir: Option<PathBuf>,
        #[command(flatten)]
        filter: Box<Filter>,
    },
}

pub fn run(command: Command, config: &Origin, json: bool) -> Result<Status, SetupError> {
    let policy = load_policy(config)?;
    match command {
        Command::Check { strict, .. } => check(&policy, strict, json),
        Command::Explain { server, agent, cwd, command } => {
            let line = if let [whole] = command.as_slice() { whole.clone() } else { crate::shell::join(&command) };
            explain(
                &policy,
                &Subject::new(Some(&line), cwd.as_deref(), None, None)?,
                &StandIns::new(&agent, server.as_deref()),
                json,
            )
        }
        Command::Eval => eval(&policy),
        Command::Test { paths, junit, min_coverage } => test(&policy, &paths, junit.as_deref(), min_coverage, json),
        Command::Diff { old_config, paths } => compare(&load_policy(&Origin::file(old_config))?, &policy, &paths, json),
        Command::Suggest { min, dir, filter } => {
            let source = super::audit::Source::new(config, dir.as_deref())?;
            suggest_rules(&policy, source.reader(filter.only_refusals())?, min, json)
        }
    }
}

fn suggest_rules(policy: &Policy, mut reader: Reader, times: u64, json: bool) -> Result<Status, SetupError> {
    let mut suggestions = suggest::Suggestions::default();
    while let Some(entry) = reader.next_call()? {
        suggestions.add(policy, &entry);
    }
    let firm = std::mem::take(&mut suggestions.firm);
    let repeated = suggestions.repeated(times);
    if json {
        say_json(&json!({"suggestions": repeated, "firm": firm}));
        return Ok(Status::Fine);
    }
    match repeated.is_empty() {
        true => say!("# No refusal that a rule could lift came {times} times or more."),
        false => say!(
            "# An agent chose what to ask for, so review each entry. A path covers all below it. These keys replace the server's own."
        ),
    }
    for of_server in repeated.chunk_by(|a, b| a.server == b.server) {
        if let Some(server) = policy.config.named(&of_server[0].server) {
            super::print(&format!("\n{}", suggest::as_config(server, of_server)));
        }
    }
    firm.iter().for_each(|(rule, count)| say!("# No entry is suggested for {count} calls: {rule}"));
    Ok(Status::Fine)
}

fn check(policy: &Policy, strict: bool, json: bool) -> Result<Status, SetupError> {
    let (warnings, notes) = (lint::warnings(policy), stricter::notes(&policy.config));
    let errors = examples::failures(&policy.catalogue, &policy.catalogue.own_programs())?;
    let servers: Vec<&str> = policy.config.servers.iter().map(|server| server.name.as_str()).collect();
    if json {
        say_json(
            &json!({"servers": servers, "warnings": warnings, "errors": errors, "notes": notes, "policy": policy.hash}),
        );
    } else {
        notes.iter().for_each(|note| say!("stricter than ssh-mcp: {note}"));
        if !notes.is_empty() {
            say!("Those notes are for a config that comes from ssh-mcp. Naming a `profile` ends them.");
        }
        warnings.iter().for_each(|warning| say!("warning: {warning}"));
        errors.iter().for_each(|error| say!("error: catalogue example of {error}"));
        let state = if errors.is_empty() { "is valid" } else { "has failing examples" };
        say!(
            "{} {state}; servers: {}",
            policy.config.origin.path.display(),
            crate::text::shorten(&servers.join(", "), 1000)
        );
    }
    Ok(Status::of(errors.is_empty() && (warnings.is_empty() || !strict)))
}

fn explain(policy: &Policy, subject: &Subject, stand_ins: &StandIns, json: bool) -> Result<Status, SetupError> {
    let found = assess(policy, subject, stand_ins)?;
    let agent = policy.config.agent(stand_ins.agent)?;
    let server = policy.config.server(Some(&found.server), agent)?;
    let scene = Scene { agent, server, tool: &subject.tool, facts: &found.facts, now: stand_ins.now, locked: false };
    let each = found.effects.iter().map(|effect| (effect, policy.judge(std::slice::from_ref(effect), &scene)));
    let hint = found.verdict.refusal.as_ref().and_then(|refusal| refusal.detail("hint"));
    if json {
        let effects: Vec<_> = each
            .map(|(effect, verdict)| json!({"effect": effect, "decision": verdict.decision, "rules": verdict.rules}))
            .collect();
        say_json(
            &json!({"decision": found.verdict.decision, "rules": found.verdict.rules, "reason": found.reason(), "hint": hint, "effects": effects}),
        );
    } else {
        each.for_each(|(effect, verdict)| {
            say!("  {:<5}  {effect}  [{}]", verdict.decision.to_string(), verdict.rules.join(", "))
        });
        say!("{} on {}: {}", found.verdict.decision, found.server, found.reason());
        hint.inspect(|hint| say!("{hint}"));
    }
    Ok(Status::Fine)
}

/// One line out for each line in, so that a script can pair them even when one is wrong.
fn eval(policy: &Policy) -> Result<Status, SetupError> {
    let mut status = Status::Fine;
    for (index, bytes) in std::io::stdin().lock().split(b'\n').enumerate() {
        let line = String::from_utf8(bytes?).map_err(|_| "this is not UTF-8 text".to_owned());
        let line = line.map(|line| line.trim_start_matches('\u{feff}').trim().to_owned());
        if line.as_deref() == Ok("") {
            continue;
        }
        match line
            .and_then(|line| Case::from_json(&line))
            .and_then(|case| case.assess(policy).map_err(|error| error.message))
        {
            Ok(found) => say_json(
                &json!({"decision": found.verdict.decision, "rules": found.verdict.rules, "reason": found.reason()}),
            ),
            Err(problem) => {
                say_json(
                    &json!({"decision": Decision::Deny, "rules": [], "reason": format!("line {}: {problem}", index + 1), "error": true}),
                );
                status = Status::Misused;
            }
        }
    }
    Ok(status)
}

/// A folder of tests may hold the configs and catalogue files too.
fn find_cases(paths: &[PathBuf], policies: &[&Policy]) -> Result<Vec<CaseFile>, SetupError> {
    let others = policies.iter().flat_map(|policy| policy.config.catalogue.iter().chain([&policy.config.origin.path]));
    CaseFile::find(paths, &others.cloned().collect::<Vec<_>>())
}

fn test(
    policy: &Policy,
    paths: &[PathBuf],
    junit: Option<&Path>,
    min_coverage: f64,
    json: bool,
) -> Result<Status, SetupError> {
    let results = suite::run(policy, &find_cases(paths, &[policy])?);
    if let Some(path) = junit {
        let report = results.junit().map_err(|error| SetupError::in_file(path, error))?;
        std::fs::write(path, report).map_err(|error| SetupError::in_file(path, error))?;
    }
    let failures: Vec<&str> = results.failures().collect();
    let (passed, coverage) = (results.outcomes.len() - failures.len(), results.coverage());
    if json {
        say_json(
            &json!({"passed": passed, "failed": failures.len(), "failures": failures, "coverage": coverage, "unexercised": results.unexercised}),
        );
    } else {
        failures.iter().for_each(|failure| say!("FAIL {failure}"));
        results.unexercised.iter().for_each(|rule| say!("no case exercises {rule}"));
        let shortfall =
            if coverage < min_coverage { format!(", below the minimum of {min_coverage}%") } else { String::new() };
        say!("coverage: {:.0}% of {} rules{shortfall}", coverage.floor(), results.rule_count);
        match results.outcomes.len() {
            0 => say!("no test cases were found"),
            _ => say!("{passed} passed, {} failed", failures.len()),
        }
    }
    Ok(Status::of(passed > 0 && failures.is_empty() && coverage >= min_coverage))
}

fn compare(old: &Policy, new: &Policy, paths: &[PathBuf], json: bool) -> Result<Status, SetupError> {
    let files = find_cases(paths, &[old, new])?;
    if !paths.is_empty() && files.iter().all(|file| file.cases.is_empty()) {
        return Err(SetupError("no test cases were found".to_owned()));
    }
    let difference = diff::compare(old, new, &files);
    if json {
        say_json(&difference);
        return Ok(Status::of(difference.is_empty()));
    }
    for (sign, settings) in [('+', &difference.added), ('-', &difference.removed)] {
        for (owner, settings) in settings {
            settings.iter().for_each(|setting| say!("{sign} {owner}: {setting}"));
        }
    }
    for change in &difference.changes {
        let what = match change.new {
            Decision::Allow => "newly allowed",
            Decision::Ask => "newly asks",
            Decision::Deny => "newly denied",
        };
        say!(
            "{what} on {} ({} -> {}): {}  [{}]",
            change.server,
            change.old,
            change.new,
            change.case,
            change.rules.join(", ")
        );
    }
    say!("{} decisions changed", difference.changes.len());
    Ok(Status::of(difference.is_empty()))
}
