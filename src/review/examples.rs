//! Runs a catalogue entry's own examples.

use crate::config::{Config, LOCAL_AGENT};
use crate::effect::Decision;
use crate::error::SetupError;
use crate::plan::{StandIns, Subject, assess};
use crate::policy::Policy;
use crate::shell::catalogue::{Catalogue, Program};
use crate::source::Source;

const CONFIG: &str = r#"
state_dir = "unused"

[defaults]
host = "example.invalid"
username = "deploy"
cwd = "/srv/app"
allowed_remote_paths = ["/srv", "/var/log", "/opt", "/tmp", "/etc/nginx"]

[[server]]
name = "read-only"

[[server]]
name = "writable"
writable_remote_paths = ["/srv", "/var/log", "/opt", "/tmp", "/etc/nginx"]
"#;

/// One line for each example that is not decided as its entry says.
pub fn failures(catalogue: &Catalogue, programs: &[&Program]) -> Result<Vec<String>, SetupError> {
    let config = Config::parse(&Source { path: "examples.toml".into(), text: CONFIG.to_owned() })?;
    let policy = Policy::plain(config, catalogue.clone());
    let mut failures = Vec::new();
    for program in programs {
        let examples = program.examples();
        let expectations = [
            (&examples.reads, "read-only", Decision::Allow),
            (&examples.writes, "read-only", Decision::Deny),
            (&examples.writes, "writable", Decision::Allow),
            (&examples.refused, "writable", Decision::Deny),
        ];
        for (lines, server, expected) in expectations {
            for line in lines {
                let found = assess(&policy, &Subject::command(line), &StandIns::new(LOCAL_AGENT, Some(server)))?;
                if found.verdict.decision != expected {
                    failures.push(format!(
                        "{}: `{line}` with {server} roots: expected {expected}, but {}",
                        program.name,
                        found.reason()
                    ));
                }
            }
        }
    }
    Ok(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_entry_has_examples_and_decides_them_as_it_says() {
        let programs = Catalogue::built_in_programs();
        let bare: Vec<_> =
            programs.iter().filter(|program| program.examples().is_empty()).map(|program| &program.name).collect();
        assert_eq!(bare, Vec::<&String>::new());
        programs.iter().for_each(|program| drop(program.read(&[])));
        assert_eq!(failures(&Catalogue::default(), &programs).unwrap(), Vec::<String>::new());
    }
}
