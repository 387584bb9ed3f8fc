//! Roots and denied paths, with links, globs and trees resolved on the host.

use serde_json::json;

use crate::lab::{Gateway, Host, OBSERVER, UNRESTRICTED};

const WRITABLE: &str = "writable_remote_paths = ['/srv/app/work']\n";

fn furnished() -> Host {
    let host = Host::start();
    host.put("/srv/app/.env", "PASSWORD canary-env\n");
    host.put("/srv/app/y", "b\na\n");
    host.put("/srv/app/work/a.txt", "one\n");
    host.put("/srv/outside/secret.txt", "canary-outside\n");
    host.put("/var/log/app.log", "ok\nERROR one\n");
    host.link("/srv/app/leak", "/srv/outside/secret.txt");
    host.link("/srv/app/out", "../outside");
    host
}

#[test]
fn a_refusal_names_the_part_the_rule_and_a_way_forward_and_nothing_happens() {
    let host = furnished();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    // With the access time behind the change time, any read would move it.
    host.sh("touch -a -d 2001-01-01 /srv/app/.env /srv/outside/secret.txt");
    let before = host.snapshot();
    let command = |line| ("execute-command", json!({"command": line}));
    for ((tool, args), part, rule) in [
        (command("uptime; touch x"), "touch x", "writable_remote_paths"),
        (command("uptime > x"), "/srv/app/x", "writable_remote_paths"),
        (command("echo $(id)"), "$(id)", "opaque"),
        (command("cat /srv/app/../../etc/passwd"), "/etc/passwd", "allowed_remote_paths"),
        (command("cat /srv/app/.env"), "/srv/app/.env", "denied_remote_paths:built-in"),
        (command("cat /srv/app/.en*"), "/srv/app/.env", "denied_remote_paths:built-in"),
        (command("grep -r PASSWORD /srv/app"), "/srv/app/.env", "denied_remote_paths:built-in"),
        (command("cat leak"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (("read-file", json!({"remotePath": "/srv/app/leak"})), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (command("sort -o x y"), "sort -o x y", "writable_remote_paths"),
        (command("cat out/../outside/secret.txt"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (command("cd out && cat secret.txt"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (command("wc -c < leak"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (command("cat {y,leak}"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (command("find . -name '.e*' -exec cat {} +"), "/srv/app/.env", "denied_remote_paths:built-in"),
        (command("find . -name 'le*' | xargs cat"), "/srv/outside/secret.txt", "allowed_remote_paths"),
        (("list-remote", json!({"remotePath": "out"})), "/srv/outside", "listable_remote_paths"),
    ] {
        let reply = client.call(tool, args).says(part);
        assert!(
            reply.is_error && reply.get("decision") == "deny" && reply.get("message").contains(part),
            "{}",
            reply.text
        );
        assert!(reply.fields["rules"].as_array().unwrap().contains(&rule.into()), "{}", reply.text);
        assert!(reply.get("hint").len() > 20 && !reply.text.contains("canary"), "{}", reply.text);
    }
    assert_eq!(host.snapshot(), before);
    assert_eq!(host.sh("stat -c %x /srv/app/.env /srv/outside/secret.txt | cut -c1-4"), "2001\n2001\n");
    assert!(gateway.records("outcome").is_empty());
}

#[test]
fn a_glob_through_a_link_does_not_reveal_the_names_behind_it() {
    let host = furnished();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for line in ["echo out/*", "echo */s*", "ls o*/*.txt"] {
        assert!(!client.run(line).fails("REMOTE_PATH_NOT_ALLOWED").text.contains("secret.txt"));
    }
}

#[test]
fn links_and_globs_that_stay_inside_work_as_in_a_shell() {
    let host = furnished();
    host.link("/srv/app/current", "work");
    host.link("/srv/app/log", "/var/log/app.log");
    host.put("/srv/app/work/-n", "dash\n");
    host.put("/srv/app/work/b c\n.txt", "two\n");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    assert_eq!(client.run("cat current/*.txt log").stdout(), "one\ntwo\nok\nERROR one\n");
    assert_eq!(client.run("cd work && cat *n").stdout(), "dash\n");
    assert_eq!(client.run("echo work/.* nothing* 'w*' w[n-p]rk").stdout(), "work/.* nothing* w* work\n");
    assert_eq!(client.run("grep -rh one current/").stdout(), "one\n");
    assert_eq!(client.run("find work -name '*.txt' -exec cat {} \\; | sort").stdout(), "one\ntwo\n");
    assert_eq!(
        client.run("find work /var/log -name 'a*.txt' -o -name '*.log' | xargs -n1 grep -c one").stdout(),
        "1\n1\n"
    );
    assert_eq!(client.run("find work -name none -print0 | xargs -0 ls").stdout(), "");
    assert!(
        client
            .run("cat /etc/os-release /proc/self/status /proc/mounts /sys/class/net/lo/mtu")
            .stdout()
            .contains("Pid:")
    );
}

#[test]
fn a_link_that_appears_between_two_calls_is_seen() {
    let host = furnished();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    assert_eq!(client.run("cat work/a.txt").stdout(), "one\n");
    host.sh("ln -sf /srv/outside/secret.txt /srv/app/work/a.txt");
    client.run("cat work/a.txt").fails("REMOTE_PATH_NOT_ALLOWED");
}

#[test]
fn a_root_that_is_itself_a_link_works_and_keeps_its_denied_paths() {
    let host = furnished();
    host.link("/srv/site", "app/work");
    host.put("/srv/app/work/private/k", "canary");
    host.link("/srv/app/work/shortcut", "/srv/app/work/private/k");
    let gateway =
        Gateway::on(&host, "allowed_remote_paths = ['/srv/site']\ndenied_remote_paths = ['/srv/site/private']");
    let mut client = gateway.serve();
    assert_eq!(client.run("cat /srv/site/a.txt").stdout(), "one\n");
    client.run("cat /srv/site/shortcut").fails("REMOTE_PATH_NOT_ALLOWED").says("/srv/site/private");
    client.run("cat /srv/site/../y").fails("REMOTE_PATH_NOT_ALLOWED");
}

#[test]
fn a_path_that_cannot_be_resolved_is_denied() {
    let host = furnished();
    host.link("/srv/app/loop", "loop");
    host.sh("mkdir -m 700 /srv/app/closed && ln -s \"$(printf '/srv/app/\\377')\" /srv/app/odd");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for path in ["loop", "closed/x", "odd"] {
        client.run(&format!("cat {path}")).fails("REMOTE_PATH_NOT_ALLOWED").says("cannot be resolved");
        client
            .call("read-file", json!({"remotePath": path}))
            .fails("REMOTE_PATH_NOT_ALLOWED")
            .says("cannot be resolved");
    }
}

#[test]
fn changes_stay_inside_the_writable_roots() {
    let host = furnished();
    host.link("/srv/app/work/dangling", "/srv/outside/new");
    host.link("/srv/app/work/up", "..");
    host.put("/srv/app/work/site/.env", "canary");
    let gateway = Gateway::on(&host, &format!("{OBSERVER}{WRITABLE}"));
    let mut client = gateway.serve();
    let before = host.snapshot();
    for line in [
        "echo x > work/dangling",
        "touch work/up/new",
        "rm work/up/y",
        "rm -r work/up/",
        "rm -r work/site",
        "mv work/site work/moved",
        "cp -r work/site work/copy",
        "cp .env work/plain",
        "cp y work/.env",
        "cp y work/up",
        "ln -s /srv/outside/secret.txt work/l",
        "ln -s ../y work/l",
        "ln y work/l",
        "mkdir -p work/../made/../work/x",
        "sed -i.env s/a/b/ work/a.txt",
        "chmod -R 700 work",
    ] {
        client.run(line).fails("REMOTE_PATH_NOT_ALLOWED");
    }
    client.run("mv work/up work/x && cat work/x/.env").fails("COMMAND_VALIDATION_FAILED").says("links");
    client.run("touch work/new && ls work/n*").fails("COMMAND_VALIDATION_FAILED").says("after a step");
    assert_eq!(host.snapshot(), before);

    for line in [
        "mkdir -p work/d/e",
        "sort y > work/d/e/s",
        "cp -r work/d work/c",
        "mv work/c work/m",
        "sed -i s/a/z/ work/m/e/s",
        "rm -r work/d work/up",
    ] {
        client.run(line).stdout();
    }
    assert_eq!(host.read("/srv/app/work/m/e/s"), "z\nb\n");
    assert!(!host.has("/srv/app/work/d") && !host.has("/srv/app/work/up") && host.has("/srv/app/y"));
}

#[test]
fn a_call_that_moves_links_waits_for_the_others_in_its_root() {
    let host = furnished();
    let gateway = Gateway::on(&host, &format!("{OBSERVER}{WRITABLE}"));
    let mut client = gateway.serve();
    let reading = client.start_run("sleep 1.01; cat work/a.txt");
    crate::lab::eventually("the reader to start", || host.runs("sleep 1.01"));
    client.run("mv work/a.txt work/b.txt").stdout();
    assert_eq!(client.reply(reading).stdout(), "one\n");
}

#[test]
fn denied_paths_hold_even_when_unrestricted() {
    let host = furnished();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    for line in [
        "cat .en?",
        "echo $(cat .env)",
        "for i in 1; do cat .env; done",
        "busybox cat .env",
        "someprogram --file=.env",
        "cat /proc/self/environ",
        "cat /proc/1/root/srv/app/y",
    ] {
        assert!(!client.run(line).fails("REMOTE_PATH_NOT_ALLOWED").text.contains("canary"));
    }
    assert_eq!(client.run("cat leak").stdout(), "canary-outside\n");
}

#[test]
fn relative_paths_start_at_the_real_login_home() {
    let host = furnished();
    host.sh("sed -i 's|/home/deploy|/srv/app/work|' /etc/passwd");
    let gateway = Gateway::on(&host, "allowed_remote_paths = ['/srv/app/work']");
    assert_eq!(gateway.serve().run("cat a.txt ~/a.txt").stdout(), "one\none\n");
    assert_eq!(gateway.serve().call("read-file", json!({"remotePath": "~/a.txt"})).ok().get("content"), "one\n");
    gateway.serve().run("cat ../y").fails("REMOTE_PATH_NOT_ALLOWED");
}
