//! Starting an SFTP server on a channel: the login's own, or one under sudo.

use russh::client::Msg;
use russh::{Channel, ChannelMsg};
use secrecy::{ExposeSecret, SecretString};

use super::Session;
use crate::error::{Code, Result};
use crate::ssh::capture::Capture;
use crate::ssh::frames::Frames;
use crate::ssh::links::Slot;
use crate::ssh::script;
use crate::text::random_hex;

impl Session {
    /// Nothing if the host has no room for another channel.
    pub async fn start(mut slot: Slot) -> Result<Option<Self>> {
        let Some(mut channel) = slot.open().await? else { return Ok(None) };
        let _ = channel.request_subsystem(true, "sftp").await;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Success) => break,
                None | Some(ChannelMsg::Failure | ChannelMsg::Close) => {
                    let _ = channel.close().await;
                    return Err(Code::SftpError
                        .error("the host offers no SFTP")
                        .hint("Use execute-command with cat or ls."));
                }
                Some(_) => {}
            }
        }
        let session = Self::over(channel, slot).await.ok_or_else(|| {
            Code::SftpError
                .error("SFTP did not start; most often the login's rc file (such as ~/.bashrc) prints something")
                .hint("The owner should make the rc file silent for shells that are not interactive. Commands still work.")
        });
        session.map(Some)
    }

    pub async fn start_with_sudo(mut slot: Slot, user: &str, password: Option<&SecretString>) -> Result<Option<Self>> {
        let Some(mut channel) = slot.open().await? else { return Ok(None) };
        let marker = random_hex(16);
        let _ = channel.exec(true, script::START_SH).await;
        let _ = channel.data_bytes(script::sudo_sftp(&marker, user, password.is_some())).await;
        let session = match await_server(&mut channel, &marker, password).await {
            Some(()) => Self::over(channel, slot).await,
            None => channel.close().await.ok().and(None),
        };
        let refusal = || {
            Code::SudoRefused
                .error("sudo did not start sftp-server, which file tools need under sudo")
                .hint("The host's sudoers has to allow sftp-server, with NOPASSWD or a correct sudo_password. That equals root.")
        };
        session.ok_or_else(refusal).map(Some)
    }
}

/// Waits until all that is sent next goes to the server: past any rc file's output and sudo's prompt.
async fn await_server(channel: &mut Channel<Msg>, marker: &str, password: Option<&SecretString>) -> Option<()> {
    let (mut stdout, mut stderr, mut noise) = (Frames::new(marker), Frames::new(marker), Capture::new(0));
    let (mut has_begun, mut is_answered) = (false, false);
    while !(has_begun && is_answered) {
        match channel.wait().await? {
            ChannelMsg::Data { data } => stdout.feed(&data),
            ChannelMsg::ExtendedData { data, .. } => stderr.feed(&data),
            ChannelMsg::Close | ChannelMsg::Failure => return None,
            _ => {}
        }
        while let Some(report) = stdout.next_report(&mut noise).or_else(|| stderr.next_report(&mut noise)) {
            if report == "prompt" {
                channel.data_bytes(format!("{}\n", password?.expose_secret())).await.ok()?;
            }
            has_begun |= report != "prompt";
            is_answered |= report != "will-prompt";
        }
    }
    Some(())
}
