//! Tells people of each new ask.

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Ask, Gate};
use crate::config::{Config, Secret};
use crate::text::{printable, shorten};
use crate::web;

/// The waits before each try.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(5)];
/// Slack takes 3,000 characters in a block.
const SLACK_BYTES: usize = 2900;
const PLAIN_BYTES: usize = 64 * 1024;

impl Gate {
    /// The call does not wait for it.
    pub(super) fn announce(&self, ask: &Ask, config: &Config) {
        // Another party's service gets no more than the log does.
        let mut what = shorten(&self.redactor.narrowly(&ask.what), PLAIN_BYTES).into_owned();
        if what != ask.what {
            what.insert_str(0, "NOT SHOWN here: parts that are redacted or cut; see `sshgate approvals list`\n");
        }
        let ask = Ask { what, ..ask.clone() };
        let forms: [fn(&Ask) -> Value; 2] = [plain, for_slack];
        for (url, form) in [&config.webhook, &config.slack_webhook].into_iter().zip(forms) {
            if let Some(url) = url.clone() {
                self.announcements.spawn(deliver(url, form(&ask)));
            }
        }
    }
}

fn plain(ask: &Ask) -> Value {
    let mut fields = ask.describe();
    (fields["event"], fields["approve"]) = ("approval.pending".into(), command(ask).into());
    fields
}

/// The agent's text stands only in a plain block, where Slack formats and links nothing.
fn for_slack(ask: &Ask) -> Value {
    let block = |text: &str| {
        let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let text = match escaped.len() > SLACK_BYTES {
            true => format!("{} (cut; see `sshgate approvals list`)", shorten(&escaped, SLACK_BYTES)),
            false => escaped,
        };
        json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
    };
    // The reasons come last, so a long ask would push them out of its block.
    let question = ask.question();
    let mut blocks = vec![block(&question)];
    blocks.extend((question.len() > SLACK_BYTES).then(|| block(&printable(&ask.why))));
    blocks.push(block(&format!("Until {:.0}, run: {}", ask.expires, command(ask))));
    json!({
        "text": format!("sshgate: ask {} waits for approval", ask.note.id),
        "blocks": blocks,
        "unfurl_links": false,
        "unfurl_media": false,
    })
}

fn command(ask: &Ask) -> String {
    format!("sshgate approvals approve {}", ask.note.id)
}

async fn deliver(url: Secret, body: Value) {
    let post = async || {
        let url = url.fetch().await?.expose_secret().parse().map_err(|_| "it is no URL")?;
        let response = web::client(&url)?.post(url).json(&body).send().await.map_err(web::explain)?;
        if response.status().is_success() { Ok(()) } else { Err(format!("it answered {}", response.status())) }
    };
    for pause in PAUSES {
        tokio::time::sleep(pause).await;
        match post().await {
            Ok(()) => return,
            Err(why) => tracing::warn!("an approval webhook failed: {why}"),
        }
    }
}
