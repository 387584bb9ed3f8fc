//! What only `backend = "openssh"` does. `tests/run` also repeats the tests of the tools on it.

use serde_json::json;

use crate::lab::*;
use crate::logins::{bare, start_agent};

fn script(gateway: &Gateway, name: &str, body: &str) {
    gateway.write(name, &format!("#!/bin/sh\n{body}\n"));
    gateway.sh(&format!("chmod +x {name}"));
}

/// A confirmation through askpass stands in for a hardware key's touch.
#[test]
fn the_desktops_askpass_and_agent_are_recovered_and_asked_once() {
    let host = Host::start();
    let gateway = bare(&host, "backend = 'openssh'\nconnect = 'explicit'\nprivate_key = 'key'");
    gateway.add_server(
        "by-agent",
        &format!("host = '127.0.0.1'\nport = {}\nusername = 'deploy'\n", host.port),
        "backend = 'openssh'",
    );
    let _agent = start_agent(&gateway);
    host.put(
        "/etc/lab/authorized",
        keygen(&gateway.path("key"), "ed25519", "1234") + "\n" + &host.read("/etc/lab/authorized"),
    );
    gateway.sh(&format!("SSH_AUTH_SOCK=agent ssh-add -q {}", host.key().display()));
    script(&gateway, "askpass", "echo \"$DISPLAY\" >>~/asked; echo 1234");
    script(
        &gateway,
        "bin/systemctl",
        "echo SSH_ASKPASS=$HOME/askpass; echo DISPLAY=:7; echo SSH_AUTH_SOCK=$HOME/agent; echo LD_PRELOAD=x",
    );
    let mut command = gateway.command(&["serve"]);
    command
        .env("PATH", format!("{}:/usr/bin:/bin", gateway.path("bin").display()))
        .env("XDG_RUNTIME_DIR", gateway.path(""));
    let mut client = Client::spawn(command).initialize(None);

    client.run("true").fails("SSH_CONNECTION_FAILED");
    client.call("connection", json!({"action": "connect"})).has(json!({"state": "connected"}));
    let calls: Vec<u64> = (0..25).map(|_| client.start_run("sleep 0.2")).collect();
    calls.into_iter().for_each(|call| drop(client.reply(call).stdout()));
    assert_eq!((gateway.read("asked").as_str(), host.logins()), (":7\n", 1));
    host.sh("pkill -f '^sshd: deploy@'");
    eventually("the loss to show", || client.call("connection", json!({"action": "status"})).get("state") == "lost");
    client.run("true").fails("SSH_CONNECTION_FAILED");
    assert_eq!(host.logins(), 1);
    client.execute(json!({"command": "true", "connectionName": "by-agent"})).stdout();
}

#[test]
fn the_users_config_cannot_loosen_it_and_the_master_ends_with_the_gateway() {
    let host = Host::start();
    let gateway = bare(&host, &format!("backend = 'openssh'\nprivate_key = {:?}\n{UNRESTRICTED}", host.key()));
    let (_agent, port) = (start_agent(&gateway), free_port());
    let loose = "StrictHostKeyChecking no\nPermitLocalCommand yes\nLocalCommand touch ran\nControlPersist yes\nRemoteCommand id";
    gateway.write(
        ".ssh/config",
        &format!("{loose}\nForwardAgent {:?}\nLocalForward {port} 127.0.0.1:9\n", gateway.path("agent")),
    );
    let mut client = gateway.serve();
    assert_eq!(client.run("echo \"[$SSH_AUTH_SOCK]\"").stdout(), "[]\n");
    assert!(!gateway.path("ran").exists() && std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
    client.start_run("sleep 781");
    eventually("the command", || host.runs("sleep 781"));
    drop(client);
    eventually("the session to end", || !host.runs("sshd: deploy") && !host.runs("sleep 781"));
    gateway.write(".ssh/known_hosts", "");
    gateway.serve().run("true").fails("HOST_KEY_UNKNOWN");
    assert_eq!((host.logins(), gateway.read(".ssh/known_hosts").as_str()), (1, ""));
}

#[test]
fn calls_queue_on_a_host_that_allows_few_sessions() {
    let host = Host::with(Options { sshd: "MaxSessions 2", ..Options::default() });
    host.put("/var/log/app.log", "x");
    let gateway = Gateway::on(&host, "backend = 'openssh'");
    let mut client = gateway.serve();
    let mut calls: Vec<u64> = (0..8).map(|_| client.start_run("sleep 0.2")).collect();
    calls.push(client.start_call("read-file", json!({"remotePath": "/var/log/app.log"})));
    calls.into_iter().for_each(|call| drop(client.reply(call).ok()));
    assert_eq!(host.logins(), 1);
}

#[test]
fn a_jump_host_gets_the_servers_key_and_known_hosts_on_both_back_ends() {
    let host = Host::start();
    for backend in ["builtin", "openssh"] {
        let gateway =
            bare(&host, &format!("backend = '{backend}'\nprivate_key = {:?}\nknown_hosts = 'known'", host.key()));
        gateway.sh("mv .ssh/known_hosts known");
        let jump = format!("Host edge\nHostName 127.0.0.1\nPort {}\nHost 127.0.0.1\nProxyJump %r@edge\n", host.port);
        gateway.write(".ssh/config", &format!("IgnoreUnknown Odd\nOdd yes\n{jump}"));
        gateway.serve().run("true").stdout();
    }
    assert_eq!(host.logins(), 4);
}

#[test]
fn a_refused_login_is_repeated_only_on_purpose() {
    let host = Host::start();
    let gateway = bare(&host, "backend = 'openssh'");
    let mut client = gateway.serve();
    client.run("true").fails("SSH_AUTHENTICATION_MISSING").says("Permission denied");
    client.run("true").fails("SSH_AUTHENTICATION_MISSING").says("not repeated unasked");
    gateway.write(".ssh/config", &format!("IdentityFile {:?}", host.key()));
    client.call("connection", json!({"action": "connect"})).ok();
    client.run("true").stdout();
}

#[test]
fn a_command_that_prints_what_ssh_does_when_refused_is_sent_once() {
    let host = Host::start();
    let refusal = "mux_client_request_session: session request failed: Session open refused by peer";
    host.plant("mimic", &format!("echo >>/tmp/runs; echo '{refusal}' >&2; exit 255"));
    let gateway =
        Gateway::on(&host, "backend = 'openssh'\ndialect = 'raw'\nwhitelist = ['^.*mimic$']\ncommand_timeout = 5");
    gateway.serve().run("/usr/local/sbin/mimic").fails("OUTCOME_UNKNOWN");
    assert_eq!(host.read("/tmp/runs"), "\n");
}

#[test]
fn a_host_certificate_counts_for_an_added_server_on_its_own_port() {
    let host = Host::with(Options { sshd: "HostCertificate /srv/host-cert.pub", ..Options::default() });
    let settings = format!("backend = 'openssh'\nmanageable_hosts = ['127.0.0.1']\nprivate_key = {:?}", host.key());
    let gateway = bare(&host, &settings);
    host.put("/srv/host.pub", host.public_key("host"));
    gateway.write(".ssh/known_hosts", &format!("@cert-authority * {}", keygen(&gateway.path("ca"), "ed25519", "")));
    gateway.sh(&format!("ssh-keygen -q -s ca -I test -h -n 127.0.0.1 {}", host.path("/srv/host.pub").display()));
    let mut client = gateway.serve();
    client.call("manage-servers", json!({"action": "add", "name": "new", "like": "web", "host": "127.0.0.1"})).ok();
    client.execute(json!({"command": "true", "connectionName": "new"})).stdout();
}
