//! `sshgate trust`

use std::io::IsTerminal;
use std::path::Path;

use super::{Status, record, say};
use crate::audit::Event;
use crate::config::{Config, LOCAL_AGENT};
use crate::error::{Code, SetupError};
use crate::platform;
use crate::ssh::{Trusted, fingerprint, offered_key};

pub async fn run(config: &Path, name: &str, expected: Option<&str>, yes: bool) -> Result<Status, SetupError> {
    let config = Config::load(config)?;
    let server = config.server(Some(name), config.agent(LOCAL_AGENT)?)?;
    let trusted = Trusted::load(name, &server.login)?;
    let fail = |problem: SetupError| {
        say!("{problem}");
        Ok(Status::Failed)
    };
    let key = match offered_key(&server.login, &trusted).await {
        Ok(key) => key,
        Err(error) => return fail(error.into()),
    };
    let offered = fingerprint(&key);
    say!("{name} ({}:{}) offers the {} key {offered}", server.login.host, server.login.port, key.algorithm());
    if let Some(expected) = expected.filter(|expected| *expected != offered) {
        return fail(SetupError(format!("that is not {expected}, so it was not trusted")));
    }
    match trusted.check(&key) {
        Ok(()) => say!("it is trusted already"),
        Err(error) if error.code != Code::HostKeyUnknown => return fail(error.into()),
        Err(_) if !yes && expected.is_none() && std::io::stdin().is_terminal() && !confirm()? => {
            return fail(SetupError("not trusted".to_owned()));
        }
        Err(_) => {
            record(
                &config.storage,
                &Event::Trust { server: name.to_owned(), fingerprint: offered, by: platform::operator() },
            )?;
            say!("added it to {}", trusted.add(&server.login, &key)?.display());
        }
    }
    Ok(Status::Fine)
}

fn confirm() -> std::io::Result<bool> {
    eprint!("Is that the host's own fingerprint? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
