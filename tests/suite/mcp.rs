//! What MCP clients see.

use serde_json::{Value, json};

use crate::lab::{BINARY, Client, Exit, Gateway, Host, OBSERVER, UNRESTRICTED, browse, eventually, sdk};

pub fn through_sdk(gateway: &Gateway, mode: &str, command: &str) -> Value {
    let calls = json!([["execute-command", {"command": command}]]);
    sdk(mode, &calls, &[BINARY, "serve", "--config", gateway.path("config.toml").to_str().unwrap()])
}

#[test]
fn the_official_sdk_lists_the_tools_and_runs_a_pipeline() {
    let host = Host::start();
    host.put("/var/log/app.log", "ERROR 0\nok\nERROR 1\nok\nERROR 2\nok\n");
    let gateway = Gateway::on(&host, OBSERVER);
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let seen = through_sdk(&gateway, mode, "tail -n 5 /var/log/app.log | grep -c ERROR");
        let tools = "list-servers check-policy execute-command server-status job-status job-control read-file \
                     list-remote search-remote connection";
        assert_eq!(seen["tools"], json!(tools.split(' ').collect::<Vec<_>>()));
        assert_eq!([&seen["revision"], &seen["results"][0]["stdout"]], [revision, "2\n"]);
    }
}

fn assert_flat(schema: &Value) {
    for key in ["$schema", "$ref", "$defs", "anyOf", "oneOf", "allOf", "format", "nullable"] {
        assert!(schema.get(key).is_none(), "{key} in {schema}");
    }
    assert!(schema["type"].is_string() && schema.get("default") != Some(&Value::Null), "{schema}");
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(_, property)| property)
        .chain(schema.get("items"))
        .for_each(assert_flat);
}

#[test]
fn the_tool_list_is_flat_annotated_and_the_same_for_any_number_of_servers() {
    let gateway = Gateway::offline(
        "writable_remote_paths = ['/srv']\nallowed_local_paths = ['data']\nallowed_forwards = ['db:5432']\n\
         manageable_hosts = ['*']\n[[template]]\nname = 't'\ncommand = 'uptime'\n",
    );
    let tools = gateway.serve().tools();
    assert_eq!(tools.len(), sshgate::plan::TOOLS.len());
    for tool in &tools {
        assert_flat(&tool["inputSchema"]);
        assert_eq!(
            tool["annotations"]["readOnlyHint"],
            [
                "list-servers",
                "check-policy",
                "server-status",
                "job-status",
                "read-file",
                "list-remote",
                "search-remote"
            ]
            .contains(&tool["name"].as_str().unwrap())
        );
    }
    let size = |tools: &[Value]| -> usize {
        tools.iter().map(|tool| json!([tool["name"], tool["description"], tool["inputSchema"]]).to_string().len()).sum()
    };
    assert!(size(&tools) < 16_000 && size(&Gateway::offline("").serve().tools()) < 8000);
    gateway.edit_config(|config| {
        (0..100).fold(config, |config, n| config + &format!("[[server]]\nname = 'h{n}'\nhost = 'h'\nusername = 'u'\n"))
    });
    assert_eq!(gateway.serve().tools(), tools);
}

#[test]
fn a_hidden_tool_is_still_judged() {
    let gateway = Gateway::offline("whitelist = []\nallowed_remote_paths = []");
    let mut client = gateway.serve();
    assert_eq!(client.tools().len(), 4);
    client.run("uptime").fails("COMMAND_VALIDATION_FAILED");
    client.call("read-file", json!({"remotePath": "/var/log/syslog"})).fails("REMOTE_PATH_NOT_ALLOWED");
}

#[test]
fn arguments_are_read_leniently_and_mistakes_are_named() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    assert_eq!(
        client
            .execute(
                json!({"cmdString": "pwd", "directory": "/var/log", "timeout": "1m30s", "sudo": "false", "stdin": null})
            )
            .stdout(),
        "/var/log\n"
    );
    client.execute(json!({"command": "pwd", "timout": 5})).fails("INVALID_ARGUMENT").says("did you mean `timeout`");
    client.execute(json!({"command": "pwd", "approved": true})).fails("INVALID_ARGUMENT");
    client.execute(json!({"cmd": "pwd"})).fails("INVALID_ARGUMENT").says("`cmd`, and `command` is missing");
    client.execute(json!({"command": 5})).fails("INVALID_ARGUMENT").says("`command`");
    client.execute(json!({})).fails("INVALID_ARGUMENT").says("`command`");
    for timeout in [json!(-1), json!(1e300), json!("soon")] {
        client.execute(json!({"command": "pwd", "timeout": timeout})).fails("INVALID_ARGUMENT").says("`timeout`");
    }
    client.execute(json!({"command": "pwd", "connectionName": "wbe"})).fails("NOT_FOUND");
}

#[test]
fn an_oversized_message_is_refused_and_the_connection_goes_on() {
    let gateway = Gateway::offline(OBSERVER);
    let mut client = gateway.serve();
    let id = client.start_call("execute-command", json!({"command": "cat", "stdin": "x".repeat(17 << 20)}));
    assert!(client.response(id)["error"].is_object());
    client.call("list-servers", json!({})).ok();
}

#[test]
fn calls_beyond_the_limit_are_busy_at_once() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let gateway = Gateway::with_server(&format!(
        "host = '127.0.0.1'\nport = {}\nusername = 'u'",
        silent.local_addr().unwrap().port()
    ));
    let mut client = gateway.serve();
    (0..1024).for_each(|_| _ = client.start_run("uname"));
    eventually("them to be admitted", || gateway.log_text().matches("\"permit\"").count() == 1024);
    client.run("uname").fails("BUSY");
}

#[test]
fn listing_and_checking_never_dial_or_show_a_secret() {
    let host = Host::start();
    let gateway = Gateway::on(
        &host,
        &format!(
            "{OBSERVER}password = 'hunter22'\ntags = ['prod']\n[[server]]\nname = 'web-2'\nhost = 'x'\nusername = 'u'"
        ),
    );
    let mut client = gateway.serve();
    let listed = client.call("list-servers", json!({})).ok().says("web-2").says("/srv/app");
    assert_eq!(
        [&listed.fields["servers"][0]["connected"], &listed.fields["servers"][0]["tags"]],
        [&json!(false), &json!(["prod"])]
    );
    assert!(!listed.text.contains("hunter22"));
    gateway.cli(&["call", "list-servers"]).exits(0).says("web-2");
    gateway.cli(&["policy", "check"]).exits(0).says("web, web-2");

    assert_eq!(
        client.call("check-policy", json!({"command": "cat *.log"})).ok().says("could still deny").get("decision"),
        "allow"
    );
    let denied = client.call("check-policy", json!({"tool": "read-file", "args": {"remotePath": "/etc/passwd"}})).ok();
    assert_eq!((denied.get("decision"), &denied.fields["rules"]), ("deny", &json!(["allowed_remote_paths"])));
    assert!(!host.sshd_log().contains("deploy"));
    client.run("true").stdout();
    assert_eq!(client.call("list-servers", json!({})).fields["servers"][0]["connected"], true);
}

#[test]
fn closing_stdin_ends_the_commands_and_seals_the_log() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    client.start_run("sleep 36");
    eventually("the command to start", || host.runs("sleep 36"));
    client.close();
    assert!(!host.runs("sleep 36") && gateway.read("stderr.log").contains("DEBUG"));
    assert_eq!(gateway.records("outcome")[0]["status"], "CANCELLED");
    gateway.cli(&["audit", "verify"]).exits(0).says("0 unsigned");
}

#[test]
fn call_goes_through_the_gate_and_keeps_a_hosts_text_from_the_terminal() {
    let host = Host::start();
    host.put("/srv/app/evil", "\u{1b}[2Jgone\r");
    let gateway = Gateway::on(&host, OBSERVER);
    gateway.cli(&["call", "execute-command", r#"{"command": "cat evil"}"#]).exits(0).says(r"\u{1b}[2Jgone\r");
    let refused = gateway.cli(&["call", "--json", "execute-command", r#"{"command": "rm evil"}"#]).exits(1);
    assert_eq!(serde_json::from_str::<Value>(&refused.output).unwrap()["code"], "REMOTE_PATH_NOT_ALLOWED");
    gateway.cli(&["call", "execute-command", "not json"]).exits(2);
    assert!(host.has("/srv/app/evil") && gateway.records("decision").len() == 2);
}

#[test]
fn the_demo_needs_nothing_and_leaves_only_its_report() {
    let folder = tempfile::tempdir().unwrap();
    let demo = |args: &[&str]| {
        let mut command = std::process::Command::new(BINARY);
        command.args(args).env_clear().env("HOME", folder.path()).env("TMPDIR", folder.path());
        command
    };
    let played =
        Exit::of(&mut demo(&["demo"])).exits(0).says("pool_size = 10").says("REFUSED").says("the audit log verifies");
    assert!(!played.output.contains("tr0ub4dor"));

    let mut client = Client::spawn(demo(&["demo", "--serve"])).initialize(None);
    assert!(client.run("cat app.conf").stdout().contains("workers"));
    client.call("list-remote", json!({"remotePath": "."})).ok().says("export.csv");
    client.run("cat /etc/passwd").fails("REMOTE_PATH_NOT_ALLOWED");
    client.close();
    let left: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(left.len() == 1 && played.output.contains(left[0].to_str().unwrap()));
    assert!(browse(&left[0], &[])["text"].as_str().unwrap().contains("cat .env"));
}

#[test]
fn an_unknown_tool_and_a_bad_cursor_are_errors_of_the_protocol() {
    let gateway = Gateway::offline(OBSERVER);
    let mut client = gateway.serve();
    for (method, params) in [("tools/call", json!({"name": "made-up"})), ("tools/list", json!({"cursor": "made up"}))] {
        let id = client.start(method, params);
        assert_eq!(client.response(id)["error"]["code"], -32602, "{method}");
    }
    assert_eq!(gateway.records("decision").len(), 1);
}
