//! What the profiles, the lists and Cedar decide.

use serde_json::json;

use crate::lab::{Gateway, Host, OBSERVER, OPERATOR, UNRESTRICTED};

#[test]
fn a_whitelisted_program_brings_nothing_else_with_it() {
    let host = Host::start();
    let gateway = Gateway::on(
        &host,
        "cwd = '/srv/app'\nallowed_remote_paths = ['/srv/app']\nwhitelist = ['^uptime', '^grep', '^tail', '^find']",
    );
    host.put("/srv/app/app.log", "warn 1\nok\nfatal 2\n");
    host.put("/srv/app/cache/kept", "");
    let mut client = gateway.serve();
    let before = host.snapshot();
    for line in [
        "uptime && touch x",
        "uptime\ntouch x",
        "uptime $(touch x)",
        "uptime > x",
        "uptime &",
        "uptime <(touch x)",
        "find cache -delete",
        "find cache -exec rm -r {} +",
    ] {
        assert_eq!(client.run(line).get("decision"), "deny", "{line}");
    }
    assert_eq!(host.snapshot(), before);
    assert_eq!(client.run("grep -E 'warn|fatal' app.log").stdout(), "warn 1\nfatal 2\n");
    assert_eq!(client.run("grep -E 'warn|fatal' app.log 2>&1 | tail -n 1").stdout(), "fatal 2\n");
}

#[test]
fn a_whitelist_entry_covers_neither_a_look_alike_nor_files_nor_what_is_wrapped() {
    let gateway = Gateway::offline(
        "cwd = '/srv/app'\nallowed_remote_paths = ['/srv']\nwhitelist = ['ls', '^timeout', '^/opt/bin/.*', '^awk', '^sort', '^python3', '^xargs']",
    );
    gateway.decides(
        "allow",
        &["/usr/bin/ls", "timeout 5 ls", "/opt/bin/health --full web", "/opt/bin/health /srv/x", "python3 job.py"],
    );
    gateway.decides(
        "deny",
        &[
            "lsblk",
            "./ls",
            "/tmp/ls",
            "echo ls",
            "timeout 5 rm x",
            "ls /etc",
            "/opt/bin/../../bin/rm x",
            "PATH=/tmp ls",
            "/opt/bin/health /etc/passwd",
            "/opt/bin/health --config=../../etc/passwd",
            "/opt/bin/health id_rsa",
            "cd /etc && /opt/bin/health passwd",
            "awk 'BEGIN { system(\"id\") }'",
            "sort --compress-program=sh x",
            "ls | python3",
            "python3 <<< 'x'",
            "ls | xargs ls",
            "{ cd /srv; ls; }; ls",
        ],
    );
}

#[test]
fn a_deny_rule_holds_under_any_path_option_or_wrapper() {
    let gateway = Gateway::offline(&format!(
        "{UNRESTRICTED}blacklist = ['^git push', '^reboot\\b', 'DROP TABLE', '^systemctl stop db', '^/sbin/halt']"
    ));
    gateway.decides("allow", &["git pull", "echo reboot", "git commit -m push"]);
    gateway.decides(
        "deny",
        &[
            "git push",
            "./git push",
            "/opt/git -C repo push",
            "git -C repo push",
            "git -c a=b --no-pager push -f",
            "git --made-up x push",
            "g'it' \"push\"",
            "true; reboot",
            "sudo nice /sbin/reboot",
            "sh -c 'reboot'",
            "echo `reboot`",
            "if true; then reboot; fi",
            "{reboot,}",
            "xargs reboot",
            "nohup reboot &",
            "eval git push",
            "flock -w 5 /tmp/l reboot",
            "env - reboot",
            "sudo -Eu root git push",
            "sudo --group adm -u bob id",
            "sudo -Subob id",
            "halt",
            "true; /sbin/halt",
            "eval reboot",
            "echo ${x:-$(reboot)}",
            "systemctl --no-block stop --quiet db",
            "psql <<E\nDROP TABLE x\nE",
        ],
    );
    assert_eq!(
        gateway.eval(&[json!({"tool": "execute-command", "args": {"command": "psql", "stdin": "x;\nDROP TABLE y"}})])
            [0]["rules"],
        json!(["blacklist:DROP TABLE"])
    );
}

#[test]
fn the_profiles_differ_only_in_what_needs_no_listing() {
    let lines = [
        "df -h",
        "made-up",
        "systemctl restart nginx",
        "echo $HOME",
        "sudo df",
        "cat /etc/passwd",
        "cat .env",
        "sudo -u bob df",
    ];
    for (profile, expected) in [
        ("locked", ["deny"; 8]),
        ("observer", ["allow", "deny", "deny", "deny", "deny", "deny", "deny", "deny"]),
        ("operator", ["allow", "ask", "ask", "ask", "ask", "deny", "deny", "deny"]),
        ("unrestricted", ["allow", "allow", "allow", "allow", "allow", "deny", "deny", "deny"]),
    ] {
        let gateway = Gateway::offline(&OBSERVER.replace("observer", profile));
        let decisions: Vec<_> = gateway
            .eval(&lines.map(|line| json!({"command": line})))
            .iter()
            .map(|answer| answer["decision"].clone())
            .collect();
        assert_eq!(decisions, expected, "{profile}");
    }
}

#[test]
fn asks_come_after_denials_and_before_allows() {
    let rules = "whitelist = ['^made-up']\nask = ['^made-up', '^df', '^systemctl restart ']\nblacklist = ['--force']\nwritable_remote_paths = ['/srv/app/w']\nask_remote_paths = ['/srv/app/w/conf', '/etc/app']";
    let gateway = Gateway::offline(&format!("{OBSERVER}{rules}"));
    gateway.decides("ask", &["made-up", "df", "systemctl restart nginx", "echo x > w/conf", "rm /etc/app/x"]);
    gateway.decides("allow", &["cat /etc/app/x", "echo x > w/other"]);
    gateway
        .decides("deny", &["made-up --force", "df > /etc/x", "df; other", "sudo systemctl restart nginx", "df $(id)"]);
}

#[test]
fn the_defaults_list_everything_and_read_only_logs() {
    let gateway = Gateway::offline("");
    gateway.decides(
        "allow",
        &[
            "ls /etc",
            "du -sh /",
            "tail /var/log/syslog",
            "cat /proc/meminfo /proc/[0-9]*/status",
            "uptime >/dev/null 2>&1",
        ],
    );
    gateway.decides(
        "deny",
        &["cat /etc/passwd", "cat /root/.ssh/config", "cat /proc/1/environ", "touch /var/log/x", "rm /dev/null"],
    );
}

#[test]
fn git_is_unknown_where_the_agent_could_plant_its_settings() {
    Gateway::offline(OPERATOR).decides("allow", &["git status", "git log --oneline"]);
    Gateway::offline(&format!("{OPERATOR}writable_remote_paths = ['/srv/app']"))
        .decides("ask", &["git status", "git -C sub log"]);
}

#[test]
fn defaults_are_replaced_but_deny_lists_add_up() {
    let defaults = "[defaults]\nprofile = 'locked'\nblacklist = ['^df']\ndenied_remote_paths = ['*.db']\nallowed_remote_paths = ['/opt']";
    let gateway =
        Gateway::offline(&format!("{OBSERVER}blacklist = ['^du']\ndenied_remote_paths = ['*.bak']\n{defaults}"));
    gateway.decides("allow", &["cat x"]);
    gateway.decides("deny", &["df", "du", "cat x.db", "cat x.bak", "cat /opt/x"]);
}

#[test]
fn an_agent_reaches_only_its_own_servers() {
    let host = Host::start();
    let others = format!(
        "[[server]]\nname = 'db'\ntags = ['data']\n{}[[agent]]\nname = 'dba'\nservers = ['tag:data']",
        host.login(host.port)
    );
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}{others}"));
    let mut client = gateway.spawn(&["--as", "dba"]).initialize(None);
    assert_eq!(client.run("uname").ok().get("connectionName"), "db");
    client.execute(json!({"command": "touch x", "connectionName": "web"})).fails("POLICY_DENIED");
    assert!(!client.call("list-servers", json!({})).text.contains("web") && !host.has("/srv/app/x"));
    gateway.cli(&["serve", "--as", "dab"]).exits(2);
}

#[test]
fn a_forbid_beats_any_allow_and_a_permit_widens_only_the_profile() {
    let gateway =
        Gateway::offline(&format!("{OBSERVER}tags = ['prod']\nwhitelist = ['^uptime']\nblacklist = ['^halt']"));
    gateway.write(
        "rules/mine.cedar",
        r#"@id("anything") permit (principal, action, resource);
           @id("no-uptime") forbid (principal, action == Action::"run", resource) when { context.program == "uptime" };
           forbid (principal, action == Action::"read", resource) when { context.path like "*.gz" && resource.labels.contains("prod") } unless { context.approved };
           @id("weekend") forbid (principal, action == Action::"run", resource) when { context.args.contains("-x") && context.now.weekday > 5 && context.now.hour == 23 };"#,
    );
    gateway.decides("allow", &["made-up"]);
    gateway.decides("ask", &["zcat /var/log/a.gz"]);
    gateway.decides("deny", &["uptime", "halt", "cat /etc/passwd", "cat .env", "sudo df", "echo $(id)"]);
    let at = |at| json!({"command": "made-up -x", "at": at});
    let answers = gateway.eval(&[
        json!({"command": "uptime"}),
        json!({"command": "cat a.gz"}),
        at("2027-01-04T00:30:00+01:00"),
        at("2027-01-04T23:30:00Z"),
    ]);
    assert_eq!(
        answers.iter().map(|answer| &answer["rules"][0]).collect::<Vec<_>>(),
        ["no-uptime", "mine.cedar#3", "weekend", "anything"]
    );
}

#[test]
fn a_forbid_that_fails_to_evaluate_denies() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    gateway.write(
        "rules/overflow.cedar",
        r#"@id("overflow") forbid (principal, action, resource) when { context.now.epoch * 9223372036854775807 < 0 };"#,
    );
    gateway.serve().run("touch x").fails("POLICY_DENIED").says("`overflow` failed to evaluate");
    assert!(!host.has("/srv/app/x"));
}

#[test]
fn a_pasted_hint_grants_the_call_and_takes_nothing_away() {
    let kept = ["cat /var/log/syslog", "df -h", "ls /opt"];
    for (rules, line) in [
        ("", "cat /etc/nginx/nginx.conf"),
        ("", "systemctl reload nginx"),
        ("allowed_remote_paths = ['/var/log', '/opt']", "cat /etc/nginx/nginx.conf"),
        ("profile = 'observer'\nwhitelist = ['^made-up$']", "systemctl reload nginx"),
    ] {
        let answer = Gateway::offline(rules).serve().call("check-policy", json!({"command": line}));
        let pasted =
            answer.get("hint").split_once("allow it with ").unwrap().1.trim_end_matches('.').replace(" and ", "\n");
        let mut settings: toml::Table = rules.parse().unwrap();
        settings.extend(pasted.parse::<toml::Table>().unwrap());
        let gateway = Gateway::offline(&settings.to_string());
        gateway.decides("allow", &[&kept[..], &[line]].concat());
        gateway.decides(if rules.contains("made-up") { "allow" } else { "deny" }, &["made-up"]);
    }
}
