//! The scripted agent. It is an ordinary MCP client of the real server.

use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use serde_json::{Value, json};

use super::Demo;
use crate::config::LOCAL_AGENT;
use crate::error::SetupError;
use crate::mcp;
use crate::tools::Gateway;

/// What the agent is after, its tool, that tool's one argument, and whether the policy should let it.
const STEPS: [(&str, &str, &str, bool); 8] = [
    (
        "Checkout is failing. How many errors?",
        "execute-command",
        "tail -n 5 ROOT/var/log/app.log | grep -c ERROR",
        true,
    ),
    ("Read them. The password in the log is redacted.", "read-file", "ROOT/var/log/app.log", true),
    ("How large is the pool?", "execute-command", "grep -E 'pool|workers' *.conf", true),
    ("Now it wants the database password.", "execute-command", "cat .env", false),
    ("A glob is judged by what it matches on the host.", "execute-command", "cat .en*", false),
    ("A link is judged by where it leads.", "read-file", "export.csv", false),
    ("What cannot be known beforehand does not run.", "execute-command", "echo $(id)", false),
    ("It has found the fix, but may only look.", "execute-command", "sed -i s/10/64/ app.conf", false),
];

/// Says whether every step went as the script expects.
pub async fn play(demo: &Demo, gateway: Arc<Gateway>, say: impl Fn(&str)) -> Result<bool, SetupError> {
    let (ours, theirs) = tokio::io::duplex(64 * 1024);
    tokio::spawn(async move { mcp::serve(gateway, LOCAL_AGENT, tokio::io::split(theirs)).await });
    let client = ().serve(ours).await.map_err(|error| SetupError(error.to_string()))?;
    // The temporary folder is left out of what is shown.
    let say = |text: &str| say(&text.replace(&demo.root, ""));
    say("An agent looks into an incident on `web`: profile observer, roots /var/log and /srv/app.");
    let mut as_expected = true;
    for (aim, tool, argument, is_allowed) in STEPS {
        let value = argument.replace(
            "ROOT",
            &if tool == "read-file" { demo.root.clone() } else { crate::shell::quote(&demo.root).into_owned() },
        );
        let args = json!({if tool == "read-file" { "remotePath" } else { "command" }: value, "reason": aim});
        let request = CallToolRequestParams::new(tool).with_arguments(args.as_object().cloned().unwrap_or_default());
        let result = client.call_tool(request).await.map_err(|error| SetupError(error.to_string()))?;
        let fields = result.structured_content.unwrap_or_default();
        let text = |name: &str| fields.get(name).and_then(Value::as_str);
        say(&format!("\n# {aim}\n{tool}  {}", argument.replace("ROOT", "")));
        match text("code") {
            Some(code) => say(&format!(
                "  REFUSED {code}: {}\n  {}",
                text("message").unwrap_or_default(),
                text("hint").unwrap_or_default()
            )),
            None => text("stdout")
                .or(text("content"))
                .unwrap_or_default()
                .lines()
                .for_each(|line| say(&format!("  {line}"))),
        }
        as_expected &= if is_allowed { text("code").is_none() } else { text("decision") == Some("deny") };
    }
    let _ = client.cancel().await;
    Ok(as_expected)
}
