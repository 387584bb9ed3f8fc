//! One call on several servers.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::lab::*;

/// Each server has a folder of its own on the one host.
fn fleet(host: &Host, rules: &[&str]) -> Gateway {
    let gateway = Gateway::on(host, "");
    for (n, rules) in rules.iter().enumerate() {
        host.put(&format!("/srv/{n}/keep"), "");
        gateway.add_server(
            &format!("app{n}"),
            &host.login(host.port),
            &format!("tags = ['app']\ncwd = '/srv/{n}'\n{rules}\n"),
        );
    }
    gateway
}

fn groups(reply: &Reply) -> Vec<Value> {
    reply.fields["results"].as_array().unwrap().iter().map(|group| group["servers"].clone()).collect()
}

#[test]
fn fifty_alike_cost_little_more_than_one_and_at_most_eight_log_in_at_once() {
    let host = Host::with(Options { sshd: "MaxStartups 9", ..Options::default() });
    let gateway = fleet(&host, &[""; 50]);
    let mut client = gateway.serve();
    let one = client.run("uname -a");
    let all = client.execute(json!({"command": "uname -a", "targets": ["tag:app", "app1*"]})).ok();
    assert_eq!(groups(&all), [json!((0..50).map(|n| format!("app{n}")).collect::<Vec<_>>())], "{}", all.text);
    assert!(all.text.contains(one.get("stdout").trim()) && all.text.len() < one.text.len() + 450);
    assert_eq!(gateway.records("outcome").iter().filter(|record| record["call"] == all.get("call")).count(), 50);

    let sections = json!(["os", "memory", "disks"]);
    let one = client.call("server-status", json!({"sections": sections}));
    let all = client.call("server-status", json!({"sections": sections, "targets": ["app*"]})).ok();
    assert!(groups(&all).len() == 1 && all.text.len() < 2 * one.text.len() + 450, "{}", all.text);
    assert_eq!(all.fields["results"][0]["os"]["name"], one.fields["os"]["name"]);
    assert!(!host.sshd_log().contains("MaxStartups"));
}

#[test]
fn different_answers_stay_apart_and_a_silent_host_delays_no_other() {
    let (host, silent) = (Host::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let gateway = fleet(&host, &["allowed_remote_paths = ['/srv']"; 3]);
    let login = host.login(silent.local_addr().unwrap().port());
    gateway.edit_config(|config| config.replacen(&host.login(host.port), &login, 1));
    host.put("/srv/1/odd", "");
    let mut client = gateway.serve();
    let call = client.start_call("execute-command", json!({"command": "ls", "targets": ["*"]}));
    eventually("the others to have run", || gateway.records("outcome").len() == 3);
    drop(silent);
    let reply = client.reply(call).ok().says("SSH_CONNECTION_FAILED").says("keep\nodd");
    assert_eq!(groups(&reply), [json!(["web"]), json!(["app0", "app2"]), json!(["app1"])]);
    client.execute(json!({"command": "ls", "targets": ["app0", "tag:none"]})).fails("NOT_FOUND");
    client.execute(json!({"command": "ls", "targets": []})).fails("INVALID_ARGUMENT");
}

#[test]
fn one_denial_runs_nothing_even_if_only_a_host_can_tell() {
    let host = Host::start();
    let writer = "writable_remote_paths = ['/srv']";
    let gateway = fleet(&host, &[writer, writer, ""]);
    host.link("/srv/1/out", "/home/deploy/out");
    let (mut client, before) = (gateway.serve(), host.snapshot());
    for (file, targets, culprit) in [("new", "tag:app", "app2"), ("out", "app[01]", "app1")] {
        let args = json!({"command": format!("touch {file}"), "targets": [targets]});
        client.execute(args).fails("REMOTE_PATH_NOT_ALLOWED").has(json!({"connectionName": culprit}));
    }
    assert_eq!(host.snapshot(), before);
    let case = json!({"tool": "execute-command", "args": {"command": "touch new", "targets": ["tag:app"]}});
    assert_eq!(gateway.eval(&[case])[0]["decision"], "deny");
}

#[test]
fn one_approval_lists_all_and_changes_run_in_order_until_one_fails() {
    let host = Host::start();
    let gateway = fleet(&host, &["writable_remote_paths = ['/srv']\nask = ['^mkdir']"; 4]);
    host.put("/srv/2/made", "");
    let mut client = gateway.serve();
    let args = json!({"command": "mkdir made", "targets": ["tag:app"]});
    let asked = client.execute(args.clone());
    let listed = gateway.cli(&["approvals", "list"]).says("on app0, app1, app2, app3").says("cd /srv/3 && mkdir made");
    assert_eq!(listed.output.matches("expires").count(), 1);
    gateway.approve(asked);
    client.execute(json!({"command": "mkdir made", "targets": ["app0"]})).fails("APPROVAL_PENDING");
    assert!(!host.has("/srv/0/made"));

    let reply = client.execute(args.clone()).ok().says("not run, because it failed on app2");
    assert_eq!(groups(&reply), [json!(["app0", "app1"]), json!(["app2"]), json!(["app3"])]);
    assert!(host.has("/srv/0/made") && host.has("/srv/1/made") && !host.has("/srv/3/made"));

    gateway.approve(client.execute(args.clone()));
    gateway.cli(&["lock", "--server", "app3"]).exits(0);
    gateway.cli(&["unlock"]).exits(0);
    client.execute(args).fails("APPROVAL_PENDING");
}

#[test]
fn a_template_runs_on_targets_and_an_agent_reaches_only_its_own() {
    let host = Host::start();
    let gateway = fleet(&host, &["", ""]);
    let more = "[[template]]\nname = 'hi'\ncommand = 'echo hi'\n[[agent]]\nname = 'one'\nservers = ['app0']\n";
    gateway.edit_config(|config| config + more);
    let mut client = gateway.spawn(&["--as", "one"]).initialize(None);
    assert_eq!(groups(&client.call("run-template", json!({"template": "hi", "targets": ["*"]}))), [json!(["app0"])]);
    client.call("run-template", json!({"template": "hi", "targets": ["app0", "app1"]})).fails("POLICY_DENIED");
    assert_eq!(gateway.records("outcome").len(), 1);
}

#[test]
fn cut_output_is_compared_whole_and_a_running_change_holds_back_the_rest() {
    let host = Host::start();
    let gateway = fleet(&host, &["profile = 'unrestricted'"; 3]);
    for (n, state) in ["GOOD", "FAIL", "GOOD"].iter().enumerate() {
        host.put(&format!("/srv/{n}/f"), format!("{0}{state}{0}", "x\n".repeat(20_000)));
    }
    let mut client = gateway.serve();
    let compared = client.execute(json!({"command": "cat f", "targets": ["tag:app"]}));
    assert_eq!(groups(&compared), [json!(["app0", "app2"]), json!(["app1"])]);
    let change = "touch begun; sleep 771";
    client.execute(json!({"command": change, "targets": ["tag:app"], "background": true})).fails("INVALID_ARGUMENT");
    client.execute(json!({"command": change, "targets": ["tag:app"], "wait": 0.2})).says("still running on app0");
    eventually("the first to begin", || host.has("/srv/0/begun"));
    assert!(!host.has("/srv/1/begun"));
}

#[test]
fn a_refused_call_is_recorded_for_each_of_its_servers() {
    let host = Host::start();
    let (gateway, before) = (fleet(&host, &["profile = 'unrestricted'", "", ""]), host.snapshot());
    let mut client = gateway.serve();
    for args in [
        json!({"command": "touch made", "targets": ["tag:app"]}),
        json!({"command": "echo 'open", "targets": ["tag:app"]}),
        json!({"command": "true", "targets": ["app*", "made-up"]}),
        json!({"command": "true", "targets": ["tag:app"], "madeUp": 1}),
    ] {
        let reply = client.execute(args);
        let records = gateway.records("decision").into_iter().filter(|record| record["call"] == reply.get("call"));
        let servers: Vec<Value> = records.map(|record| record["server"].clone()).collect();
        assert!(
            reply.is_error && ["app0", "app1", "app2"].iter().all(|name| servers.contains(&json!(name))),
            "{servers:?}"
        );
    }
    gateway.cli(&["audit", "log", "--server", "app2"]).says("touch made");
    assert_eq!(host.snapshot(), before);
}
