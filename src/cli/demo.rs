//! `sshgate demo`

use std::sync::Arc;

use super::{Status, audit, print, say, serve};
use crate::config::LOCAL_AGENT;
use crate::demo::{Demo, play};
use crate::error::SetupError;
use crate::plan::load_policy;
use crate::tools::Gateway;

pub async fn run(to_own_client: bool) -> Result<Status, SetupError> {
    let demo = Demo::start().await?;
    if to_own_client {
        return serve::run(&demo.config, LOCAL_AGENT).await;
    }
    let gateway = Arc::new(Gateway::open(load_policy(&demo.config)?)?);
    let as_expected = gateway.run_until(play(&demo, gateway.clone(), print)).await?;
    say!("");
    say!("# Each call was on disk before it acted.");
    let verified = audit::verify(&gateway.gate.policy().config.storage, None, None, false)?;
    Ok(if as_expected { verified } else { Status::Failed })
}
