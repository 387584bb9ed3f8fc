//! sudo, with and without a password.

use serde_json::json;

use crate::lab::*;

fn host(sudoers: &str) -> Host {
    Host::with(Options { sudoers, ..Options::default() })
}

fn with_password(host: &Host, password: &str) -> Gateway {
    Gateway::on(host, &format!("{UNRESTRICTED}sudo_password = {password:?}"))
}

#[test]
fn a_sudoers_line_for_one_exact_command_is_enough() {
    for (tag, password) in [("NOPASSWD:", String::new()), ("", format!("sudo_password = {PASSWORD:?}"))] {
        let host = host(&format!("deploy ALL=(root) {tag} /usr/bin/tail -n 1 /var/log/private.log"));
        host.sh("echo root only > /var/log/private.log; chmod 600 /var/log/private.log");
        let gateway = Gateway::on(
            &host,
            &format!("{OBSERVER}sudo_whitelist = ['^tail ']\nsudo_remote_paths = ['/var/log']\n{password}"),
        );
        let mut client = gateway.serve();
        assert_eq!(client.run("sudo tail -n 1 /var/log/private.log | tr a-z A-Z").stdout(), "ROOT ONLY\n");
        assert_eq!(
            client.execute(json!({"command": "tail -n 1 /var/log/priv* | wc -l", "sudo": true})).stdout(),
            "1\n"
        );
        client.run("sudo tail -n 2 /var/log/private.log 2>/dev/null | cat").fails("SUDO_REFUSED");
    }
}

#[test]
fn the_policy_bounds_sudo_by_command_user_and_path() {
    let gateway = Gateway::offline(&format!(
        "{OBSERVER}whitelist = ['^made-up']\nsudo_whitelist = ['^systemctl reload nginx$', '^cat ', '^echo']\nsudo_users = ['root', 'app']\n\
         sudo_remote_paths = ['/var/log', '/etc']\nwritable_remote_paths = ['/srv/app']"
    ));
    gateway.decides(
        "allow",
        &["sudo systemctl reload nginx", "sudo -n -u app -- cat /var/log/x > copy", "timeout 5 sudo cat /var/log/x"],
    );
    gateway.decides(
        "deny",
        &[
            "systemctl reload nginx",
            "sudo systemctl reload nginx db",
            "sudo made-up",
            "sudo df",
            "sudo -u bob cat /var/log/x",
            "sudo cat /srv/app/x",
            "sudo cat /etc/passwd",
            "sudo sh -c 'echo x > copy'",
            "sudo -i",
            "sudo -E cat /var/log/x",
            "sudo LD_PRELOAD=x cat /var/log/x",
            "sudo sudo cat /var/log/x",
        ],
    );
}

#[test]
fn a_redirect_stays_unprivileged() {
    let host = host("deploy ALL=(ALL) NOPASSWD: ALL");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    client.run("sudo whoami > who").stdout();
    assert_eq!(host.sh("cat /srv/app/who; stat -c %U /srv/app/who"), "root\ndeploy\n");
    assert_ne!(client.run("sudo whoami > /var/log/who").ok().fields["exitCode"], 0);
    assert_eq!(client.execute(json!({"command": "echo $(whoami)", "sudo": true})).stdout(), "root\n");
}

#[test]
fn sudos_refusal_is_told_from_a_command_that_fails_or_mimics_it() {
    let mimic = "sudo sh -c 'echo sudo: a password is required >&2; exit 1'";
    let open = host("deploy ALL=(ALL) NOPASSWD: ALL");
    let guarded = host("deploy ALL=(ALL) ALL");
    for gateway in [Gateway::on(&open, UNRESTRICTED), with_password(&guarded, PASSWORD)] {
        for line in ["sudo false", mimic] {
            assert_eq!(gateway.serve().run(line).ok().fields["exitCode"], 1);
        }
    }
    let mixed = host("deploy ALL=(ALL) ALL\ndeploy ALL=(ALL) NOPASSWD: /usr/bin/false");
    assert_eq!(Gateway::on(&mixed, UNRESTRICTED).serve().run("sudo false").ok().fields["exitCode"], 1);
    for host in [&guarded, &mixed, &host("")] {
        Gateway::on(host, UNRESTRICTED).serve().run("sudo touch ran").fails("SUDO_REFUSED").says("NOPASSWD");
        assert!(!host.has("/srv/app/ran"));
    }
    with_password(&guarded, "not the one").serve().run("sudo touch ran").fails("SUDO_REFUSED").says("did not accept");
    assert!(!guarded.has("/srv/app/ran"));
}

#[test]
fn the_password_is_in_no_process_file_result_diagnostic_or_record() {
    let host = host("deploy ALL=(ALL) ALL");
    let gateway = with_password(&host, PASSWORD);
    let mut client = gateway.serve();
    let id = client.start_run("sudo sleep 1.7 | sudo cat");
    let mut seen = String::new();
    eventually("both to run as root", || {
        seen += &host.sh("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>/dev/null; find /tmp /dev/shm -type f -exec cat {} + 2>/dev/null; true");
        host.sh("ps -U root -o args=").lines().filter(|line| ["sleep 1.7", "cat"].contains(line)).count() == 2
    });
    seen += &client.reply(id).ok().text;
    client.close();
    seen += &(gateway.log_text() + &gateway.read("stderr.log"));
    assert!(!seen.contains(&PASSWORD[..7]) && !seen.contains("REDACTED"));
    assert_eq!(host.sh("ls -A /dev/shm /tmp | grep -c sshgate; true"), "0\n");
}

#[test]
fn the_password_never_reaches_a_commands_input() {
    for tag in ["", "NOPASSWD:"] {
        let host = host(&format!("deploy ALL=(ALL) {tag} ALL"));
        let gateway = with_password(&host, PASSWORD);
        let mut client = gateway.serve();
        client.run("sudo tee empty").stdout();
        client.run("echo piped | sudo tee piped").stdout();
        client.execute(json!({"command": "tee given", "stdin": "line\n", "sudo": true})).stdout();
        assert_eq!(
            ["empty", "piped", "given"].map(|name| host.read(&format!("/srv/app/{name}"))),
            ["", "piped\n", "line\n"]
        );
    }
}

#[test]
fn a_timeout_reaches_a_privileged_command_or_says_that_it_did_not() {
    let host = host("deploy ALL=(ALL) NOPASSWD: ALL");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve().warmed();
    let mut kill_confirmed = |line| {
        client.execute(json!({"command": line, "timeout": 2})).fails("COMMAND_TIMEOUT").fields["killConfirmed"].clone()
    };
    assert_eq!(kill_confirmed("sudo sleep 38"), true);
    assert!(!host.runs("sleep 38"));
    assert_eq!(kill_confirmed("sudo sh -c 'trap \"\" TERM; sleep 39'"), false);
}

#[test]
fn links_in_a_folder_that_only_root_can_enter_are_still_judged() {
    let setup =
        "mkdir -m 700 /var/log/audit; cd /var/log/audit; echo fine > a.log; mkdir sub; ln -s /etc/hostname sub/out";
    let rules = format!("{OBSERVER}sudo_whitelist = ['^cat ', '^grep ']\nsudo_remote_paths = ['/var/log']");
    let open = host("deploy ALL=(ALL) NOPASSWD: ALL");
    open.sh(setup);
    let gateway = Gateway::on(&open, &rules);
    let mut client = gateway.serve();
    assert_eq!(client.run("sudo cat /var/log/audit/a.log").stdout(), "fine\n");
    client.run("sudo cat /var/log/audit/sub/out").fails("REMOTE_PATH_NOT_ALLOWED").says("/etc/hostname");
    client.run("sudo grep -R x /var/log").fails("REMOTE_PATH_NOT_ALLOWED").says("/etc/hostname");

    let narrow = host("deploy ALL=(ALL) NOPASSWD: /usr/bin/cat");
    narrow.sh(setup);
    Gateway::on(&narrow, &rules)
        .serve()
        .run("sudo cat /var/log/audit/sub/out")
        .fails("REMOTE_PATH_NOT_ALLOWED")
        .says("cannot be resolved");
}

#[test]
fn a_refused_sudo_password_is_not_sent_again() {
    let host = host("deploy ALL=(ALL) ALL\nDefaults logfile=/var/log/sudo.log");
    let calls = [
        ("execute-command", json!({"command": "true", "sudo": true})),
        ("read-file", json!({"remotePath": "f", "sudo": true})),
        ("execute-command", json!({"command": "true", "sudo": true, "background": true})),
    ];
    for (before, (tool, args)) in calls.iter().enumerate() {
        let gateway = with_password(&host, "not the one");
        let mut client = gateway.serve();
        client.call(tool, args.clone()).fails("SUDO_REFUSED");
        for (tool, args) in &calls {
            client.call(tool, args.clone()).fails("SUDO_REFUSED").says("not sent again");
        }
        assert_eq!(host.read("/var/log/sudo.log").matches("incorrect password").count(), before + 1);
        assert!(!client.call("job-status", json!({})).ok().fields.to_string().contains("running"));
    }
}

#[test]
fn a_command_that_fails_is_no_refusal_where_sudo_hides_its_rules() {
    let host = host("Defaults listpw=always\ndeploy ALL=(root) NOPASSWD: /usr/bin/false");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    client.run("sudo false").has(json!({"exitCode": 1}));
    client.run("sudo true").fails("SUDO_REFUSED");
}

#[test]
fn a_password_works_with_sudo_rs_as_with_sudo() {
    for version in ["0.2.8", "0.2.15", ""] {
        let host = host(
            "deploy ALL=(root) /usr/bin/tee, /usr/bin/whoami, /usr/bin/false, /usr/bin/sh, /usr/lib/openssh/sftp-server",
        );
        if !version.is_empty() {
            host.install(&tools(&format!("sudo-rs-{version}/bin/sudo")), "sudo");
            host.sh("chmod 4755 /usr/local/sbin/sudo && chmod 440 /etc/sudoers");
        }
        let gateway = with_password(&host, PASSWORD);
        let mut client = gateway.serve();
        assert_eq!(
            client.run("sh -c \"$(command -v sudo) -V\" 2>&1").stdout().contains("sudo-rs"),
            !version.is_empty()
        );
        assert_eq!(client.run("sudo whoami; sudo whoami").stdout(), "root\nroot\n", "{version}");
        assert_eq!(client.execute(json!({"command": "sudo tee given", "stdin": "line\n"})).stdout(), "line\n");
        assert_eq!(client.run("echo piped | sudo tee piped | sudo tee").stdout(), "piped\n");
        client.call("write-file", json!({"remotePath": "/root/made", "content": "x", "sudo": true})).ok();
        let job = client.execute(json!({"command": "sudo whoami", "background": true}));
        client.job(job.get("job"), json!({"wait": 20})).has(json!({"stdout": "root\n"}));

        client.run("sudo false").ok().has(json!({"exitCode": 1}));
        client.run("sudo touch ran").fails("SUDO_REFUSED").says("sudoers");
        let missing = client.run("sudo nosuchcmd").says("not found");
        assert!(!missing.text.contains("sudoers"), "{version}: {}", missing.text);
        with_password(&host, "not the one").serve().run("sudo tee ran").fails("SUDO_REFUSED").says("did not accept");
        assert!(!host.has("/srv/app/ran") && !gateway.log_text().contains(&PASSWORD[..7]));
    }
}
