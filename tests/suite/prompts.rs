//! What a person approves is all of what then happens.

use serde_json::json;

use crate::lab::*;

const ON_CALL: &str = "profile = 'operator'\ncwd = '/srv/app'\nallowed_remote_paths = ['/srv']\n\
                       writable_remote_paths = ['/srv/scratch']\nask_remote_paths = ['/srv/app']\nallowed_local_paths = ['data']\n";

/// What the approver sees of the ask that this reply reports, which is then approved.
fn approve_seen(gateway: &Gateway, reply: Reply) -> Exit {
    let shown = gateway.cli(&["approvals", "list"]).exits(0).says(reply.get("approval"));
    gateway.approve(reply);
    shown
}

/// What the approver sees of an ask, which is then denied.
fn shown(gateway: &Gateway, reply: Reply) -> Exit {
    let shown = gateway.cli(&["approvals", "list"]).exits(0);
    gateway.cli(&["approvals", "deny", reply.fails("APPROVAL_PENDING").get("approval")]).exits(0);
    shown
}

#[test]
fn an_input_is_shown_and_its_approval_ends_when_it_is_rewritten() {
    let host = Host::start();
    host.put("/srv/scratch/f", "");
    host.sh("chmod +x /srv/scratch/f");
    host.link("/srv/app/link", "/srv/scratch/f");
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    let lines = [
        "sh /srv/scratch/f",
        "sh link",
        "/srv/scratch/f",
        "sh </srv/scratch/f",
        "cat /srv/scratch/f | sh",
        "cd /srv/scratch && bash f",
        "cp /srv/scratch/f /srv/app/copy",
    ];
    for line in lines {
        // Past the gateway, as another gateway's agent would.
        host.put("/srv/scratch/f", "echo harmless\n");
        approve_seen(&gateway, client.run(line)).says("| echo harmless");
        host.put("/srv/scratch/f", "touch /tmp/swapped\n");
        shown(&gateway, client.run(line)).says("| touch /tmp/swapped");
    }
    assert!(!host.has("/tmp/swapped") && !host.has("/srv/app/copy"));
    host.put("/srv/scratch/f", "touch /tmp/approved\n");
    gateway.approve(client.run(lines[0]));
    client.run(lines[0]).stdout();
    assert!(host.has("/tmp/approved"));
}

#[test]
fn an_approval_ends_when_the_agent_changes_what_unknown_code_may_open() {
    let host = Host::start();
    host.put("/srv/scratch/f", ". /srv/scratch/part\n");
    host.put("/srv/scratch/part", "echo harmless\n");
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    for line in ["sh /srv/scratch/f", "sh -c \"$(cat /srv/scratch/p*)\"", "cp -r /srv/scratch /srv/app/copy"] {
        gateway.approve(client.run(line));
        client.run("echo 'touch /tmp/swapped' >>/srv/scratch/part").stdout();
        client.run(line).fails("APPROVAL_PENDING");
    }
    assert!(!host.has("/tmp/swapped") && !host.has("/srv/app/copy"));
}

#[test]
fn a_script_cannot_be_rewritten_while_it_runs() {
    let host = Host::start();
    host.put("/srv/scratch/f", "sleep 881\n");
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    let start = json!({"command": "sh /srv/scratch/f", "background": true});
    gateway.approve(client.execute(start.clone()));
    let job = client.execute(start).running();
    client.run("echo 'touch /tmp/swapped' >>/srv/scratch/f").fails("BUSY");
    assert_eq!(host.read("/srv/scratch/f"), "sleep 881\n");
    client.kill(&job, json!({})).ok();
    client.run("echo true >/srv/scratch/f").stdout();
}

#[test]
fn an_approved_upload_or_sync_is_bound_to_its_local_files() {
    let host = Host::start();
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    for (tool, args) in [
        ("upload", json!({"localPath": "site/a", "remotePath": "a"})),
        ("dir-sync", json!({"direction": "upload", "localPath": "site", "remotePath": "site"})),
    ] {
        gateway.sh("mkdir -p data/site && echo fine >data/site/a && touch -d 2020-01-01 data/site/a");
        approve_seen(&gateway, client.call(tool, args.clone())).says("| fine");
        gateway.sh("echo evil >data/site/a && touch -d 2020-01-01 data/site/a");
        shown(&gateway, client.call(tool, args)).says("| evil");
    }
    let upload = json!({"localPath": "site/a", "remotePath": "b"});
    approve_seen(&gateway, client.call("upload", upload.clone())).says("mode 0644");
    gateway.sh("chmod 777 data/site/a");
    client.call("upload", upload).fails("APPROVAL_PENDING");
    assert!(!host.has("/srv/app/a") && !host.has("/srv/app/site"));
}

#[test]
fn the_prompt_for_a_file_action_names_the_action_its_mode_and_its_source() {
    let host = Host::start();
    host.put("/srv/app/app.conf", "a");
    host.put("/srv/scratch/new", "b");
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    let replace = |action: &str| json!({"action": action, "remotePath": "/srv/scratch/new", "destination": "app.conf", "overwrite": true});
    for (args, words) in [
        (json!({"action": "chmod", "remotePath": "app.conf", "mode": "0666"}), "chmod 0666 /srv/app/app.conf"),
        (replace("copy"), "copy /srv/scratch/new (1 bytes, mode 0644) to /srv/app/app.conf, replacing it"),
        (replace("move"), "move /srv/scratch/new to /srv/app/app.conf, replacing it"),
        (json!({"action": "delete", "remotePath": "app.conf"}), "delete /srv/app/app.conf"),
        (json!({"action": "mkdir", "remotePath": "sub"}), "mkdir /srv/app/sub"),
    ] {
        shown(&gateway, client.call("manage-files", args)).says(words);
    }
}

#[test]
fn the_prompt_gives_every_reason_with_real_paths() {
    let host = Host::start();
    host.put("/srv/app/app.conf", "a");
    host.put("/srv/scratch/keep", "");
    host.link("/srv/scratch/notes", "/srv/app/app.conf");
    let gateway = Gateway::on(&host, &format!("{ON_CALL}ask = ['^hostname']"));
    shown(&gateway, gateway.serve().run("hostname other; echo x >/srv/scratch/notes"))
        .says("matches ask '^hostname'")
        .says("/srv/scratch/notes leads to /srv/app/app.conf")
        .says("matches ask_remote_paths '/srv/app'");
}

#[test]
fn the_prompt_shows_everything_or_says_what_it_does_not() {
    let host = Host::start();
    host.put("/srv/app/large", "x".repeat(18 << 20));
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    let script = |lines: usize| json!({"command": "sh", "stdin": "# filler\n".repeat(lines) + "echo the end\n"});
    shown(&gateway, client.execute(script(2000))).says("| echo the end");
    shown(&gateway, client.execute(script(20_000))).says("NOT SHOWN: 114477 more bytes");
    let overwrite = json!({"remotePath": "large", "content": "small", "overwrite": true});
    shown(&gateway, client.call("write-file", overwrite)).says("NOT SHOWN: the 18874368 bytes");
}

#[test]
fn a_script_is_an_input_by_whatever_way_the_agent_reaches_it() {
    let host = Host::start();
    host.put("/srv/real/w/f", "");
    host.sh("chmod +x /srv/real/w/f");
    host.link("/srv/data", "/srv/real");
    host.link("/srv/app/run", "/srv/real/w/f");
    host.plant("runner", "eval \"$2\"");
    let reader = "profile = 'operator'\nallowed_remote_paths = ['/srv']\n";
    let gateway =
        Gateway::on(&host, &format!("{reader}writable_remote_paths = ['/srv/data/w']\nwhitelist = ['^perl ']"));
    gateway.add_server("admin", &host.login(host.port), reader);
    let mut client = gateway.serve();
    for (server, line, writer) in [
        ("web", "/srv/app/run", "echo 'touch /tmp/swapped' >/srv/data/w/f"),
        ("web", "cd /srv/real/w && ./f", "echo 'touch /tmp/swapped' >/srv/data/w/f"),
        ("admin", "sh /srv/real/w/f", "echo 'touch /tmp/swapped' >/srv/data/w/f"),
        ("web", "runner -e 'bash /srv/data/w/f'", "echo 'touch /tmp/swapped' >/srv/data/w/f"),
        ("web", "runner -e 'sh /srv/real/w/f'", "perl -pi -e 's|true|touch /tmp/swapped|' /srv/data/w/f"),
    ] {
        host.put("/srv/real/w/f", "true\n");
        let call = json!({"command": line, "connectionName": server});
        gateway.approve(client.execute(call.clone()));
        client.execute(json!({"command": writer, "connectionName": "web"})).stdout();
        assert!(client.execute(call).get("code") == "APPROVAL_PENDING" && !host.has("/tmp/swapped"), "{line}");
    }
}

#[test]
fn what_the_agent_cannot_use_to_change_a_call_does_not_end_its_approval() {
    let host = Host::start();
    host.put("/srv/app/app.log", "one\n");
    host.put("/srv/scratch/keep", "");
    host.sh("cd /srv/scratch && truncate -s 200G huge && chown deploy huge");
    host.plant("appctl", "echo done");
    let gateway = Gateway::on(&host, ON_CALL);
    let mut client = gateway.serve();
    for line in ["cp app.log app.log.1", "appctl reload"] {
        gateway.approve(client.run(line));
        host.sh("echo more >>/srv/app/app.log");
        client.run("echo note >>/srv/scratch/notes").stdout();
        client.run(line).stdout();
    }
    approve_seen(&gateway, client.run("mv /srv/scratch/huge huge")).says("too large to hash");
    client.run("mv /srv/scratch/huge huge").stdout();

    // Nobody has asked how this job ended.
    client.execute(json!({"command": "echo 1 >/srv/scratch/out", "background": true})).running();
    eventually("the job to end", || client.run("sh /srv/scratch/keep").get("code") == "APPROVAL_PENDING");
}
