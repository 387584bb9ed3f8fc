//! `audit log`, `show`, `report` and `export`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lab::*;

const RULES: &str = "ask_remote_paths = ['/srv/app/app.conf']\n";

/// Returns the ids of a read through a link, a refusal, an approved edit and a command whose gateway died.
fn incident(host: &Host) -> (Gateway, [String; 3]) {
    host.put("/var/log/app.log", "ok\nERROR pool exhausted\n");
    host.put("/srv/app/app.conf", "pool = 10\n");
    host.link("/srv/app/current.log", "/var/log/app.log");
    let gateway = Gateway::on(host, &format!("{WRITER}{RULES}"));
    gateway.add_server("db", &host.login(host.port), "");
    let mut client = gateway.serve();
    let read = client.execute(json!({"command": "grep ERROR *.log", "reason": "find the fault"})).ok();
    let refused = client.run("cat .env").fails("REMOTE_PATH_NOT_ALLOWED");
    let edit = json!({"remotePath": "app.conf", "edits": [{"match": "pool = 10", "replace": "pool = 64"}]});
    gateway.approve(client.call("edit-file", edit.clone()));
    let edited = client.call("edit-file", edit).ok();
    client.execute(json!({"command": "uname", "targets": ["*"]})).ok();
    client.start_run("sleep 741");
    eventually("the command to start", || host.runs("sleep 741"));
    drop(client);
    (gateway, [read, refused, edited].map(|reply| reply.get("call").to_owned()))
}

fn summaries(gateway: &Gateway, filter: &[&str]) -> Vec<Value> {
    let calls = gateway.cli(&[&["audit", "log", "--json"], filter].concat()).exits(0).json_lines();
    calls.iter().map(|call| call["summary"].clone()).collect()
}

#[test]
fn the_log_has_one_line_for_each_call_and_each_filter_picks_its_own() {
    let host = Host::start();
    let (gateway, _) = incident(&host);
    let log = gateway.cli(&["audit", "log"]).exits(0).output;
    let lines: Vec<&str> = log.lines().collect();
    let expected = [
        "[exit 0]",
        "[REMOTE_PATH_NOT_ALLOWED] cat .env",
        "[approved later]",
        " approved ",
        "uname",
        "uname",
        "[NO OUTCOME] sleep 741",
    ];
    assert!(lines.len() == 7 && lines.iter().zip(expected).all(|(line, part)| line.contains(part)), "{log}");
    assert!(!log.contains('\u{1b}'));

    let time = gateway.cli(&["audit", "log", "--json"]).json_lines()[6]["time"].as_str().unwrap().to_owned();
    for (filter, expected) in [
        (vec!["--server", "db"], vec!["uname"]),
        (vec!["--agent", "nobody"], vec![]),
        (vec!["--tool", "edit-file"], vec!["app.conf"; 2]),
        (vec!["--decision", "deny"], vec!["cat .env"]),
        (vec!["--decision", "ask"], vec!["app.conf"; 2]),
        (vec!["--changes", "--decision", "allow"], vec!["app.conf"]),
        (vec!["--path", "/var/log"], vec!["grep ERROR *.log"]),
        (vec!["--path", "/var/lo"], vec![]),
        (vec!["--path", ".env"], vec!["cat .env"]),
        (vec!["--grep", "exhausted"], vec!["grep ERROR *.log"]),
        (vec!["--grep", r"^\+pool = \d+$"], vec!["app.conf"]),
        (vec!["--grep", "conversation"], vec![]),
        (vec!["--since", &time], vec!["sleep 741"]),
        (vec!["--until", "2020-01-01"], vec![]),
        (vec!["--since", "1h", "--until", &time, "--grep", "sleep|env"], vec!["cat .env"]),
    ] {
        assert_eq!(summaries(&gateway, &filter), expected, "{filter:?}");
    }
    gateway.cli(&["audit", "log", "--since", "teatime"]).exits(2).says("expected a time");

    let on_terminal = format!("{BINARY} audit log --config {}", gateway.path("config.toml").display());
    Exit::of(Command::new("script").args(["-qec", &on_terminal, "/dev/null"]).env_remove("NO_COLOR"))
        .says("\u{1b}[31mdeny");
}

#[test]
fn show_tells_the_whole_of_a_call() {
    let host = Host::start();
    let (gateway, [read, refused, edited]) = incident(&host);
    let shown = gateway.cli(&["audit", "show", &read[..8]]).exits(0);
    let shown = shown
        .says("\"find the fault\" (the agent's own words)")
        .says("command: grep ERROR *.log")
        .says("line: limited grep ERROR");
    shown
        .says("allow read /var/log/app.log (where /srv/app/current.log leads)  [allowed_remote_paths:/var/log]")
        .says("│ ERROR pool");
    gateway
        .cli(&["audit", "show", &refused])
        .says("allow run `cat .env`  [profile:observer]")
        .says("deny  read /srv/app/.env  [denied_remote_paths");
    gateway.cli(&["audit", "show", &edited]).says("approve, by tester").says("│ -pool = 10\n  │ +pool = 64");
    gateway.cli(&["audit", "show", "nothing"]).exits(1);
    gateway.cli(&["audit", "show", ""]).exits(2).says("several calls");
}

#[test]
fn follow_prints_calls_as_they_end_across_new_files() {
    let gateway = Gateway::offline("[audit]\nmax_file_bytes = 1000");
    let mut client = gateway.serve();
    client.run("reboot 0");
    let mut follower = gateway.command(&["audit", "log", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for n in 0..6 {
        assert!(lines.next().unwrap().unwrap().ends_with(&format!("reboot {n}")));
        client.run(&format!("reboot {}", n + 1));
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn the_report_shows_what_deserves_a_look_and_whether_the_log_holds() {
    let host = Host::start();
    let (gateway, _) = incident(&host);
    gateway.cli(&["audit", "report", "--out", "report.html"]).exits(0).says("7 calls");
    let page = browse(&gateway.path("report.html"), &[]);
    for part in ["The log verifies", "find the fault", "+pool = 64", "/srv/app/app.conf", "tester", "sleep 741"] {
        assert!(page["text"].as_str().unwrap().contains(part), "{part} in {}", page["text"]);
    }
    assert_eq!(browse(&gateway.path("report.html"), &["--search", "exhausted", "--dark"])["calls"], 1);

    std::fs::write(gateway.log_path(), gateway.log_text().replace("pool = 64", "pool = 11")).unwrap();
    gateway.cli(&["audit", "report", "--out", "report.html"]).exits(1).says("FAILED");
    assert!(
        browse(&gateway.path("report.html"), &["--expand", "0"])["text"]
            .as_str()
            .unwrap()
            .contains("The log does not verify")
    );
}

#[test]
fn what_an_agent_or_a_host_wrote_stays_text_and_no_secret_gets_out() {
    let markup = "</script><img src=x onerror=alert(1)><!-- {{DATA}} \u{1b}[2J\u{9b}1m\u{202e}\r\n2027 forged line";
    let secrets = [
        "hunter2-value",
        "ghp_0123456789abcdefghijklmnopqrstuvwxyz",
        "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU",
        "pw-7f3k",
        "given-as-argument",
    ];
    let host = Host::start();
    let key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----", secrets[2]);
    let leak = format!("password = {}\n{}\n{key}\n{PASSWORD}\n", secrets[0], secrets[1]);
    host.put("/srv/app/leak", format!("{markup}\n{leak}"));
    let gateway = Gateway::on(&host, &format!("{WRITER}sudo_password = '{PASSWORD}'"));
    let mut client = gateway.serve();
    let call = client.execute(json!({"command": "cat leak", "reason": markup})).ok().get("call").to_owned();
    let job = client.execute(json!({"command": "sleep 0.3; cat leak", "wait": 0})).running();
    client.job(&job, json!({"wait": 20})).ok();
    client.call("read-file", json!({"remotePath": "leak"})).ok();
    client.call("write-file", json!({"remotePath": "copy", "content": leak, "reason": leak})).ok();
    client.call("manage-servers", json!({"password": secrets[4]})).fails("INVALID_ARGUMENT");
    client.call(markup, json!({markup: markup})).fails("INVALID_ARGUMENT");
    for formula in ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1"] {
        client.execute(json!({"command": formula, "reason": formula}));
    }
    client.close();

    gateway.cli(&["audit", "report", "--out", "report.html"]).exits(0);
    let views: [&[&str]; 5] = [
        &["log"],
        &["log", "--json"],
        &["show", &call],
        &["export", "--format", "csv"],
        &["export", "--format", "ocsf"],
    ];
    let [log, json, shown, csv, ocsf] = views.map(|args| gateway.cli(&[&["audit"], args].concat()).exits(0).output);
    for text in [&log, &json, &shown, &csv, &ocsf] {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']) && !text.contains("\n2027 forged"), "{text}");
    }
    for text in [&log, &json, &shown, &csv, &ocsf, &gateway.read("report.html"), &gateway.log_text()] {
        secrets.iter().for_each(|secret| assert!(!text.contains(secret), "{secret} in {text}"));
    }
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!((log.lines().count(), rows.len(), &rows[7][7]), (14, 14, "'=cmd|' /C calc'!A0"));
    assert!(
        rows.iter()
            .flatten()
            .flat_map(|cell| cell.split(';'))
            .all(|cell| !cell.trim().starts_with(['=', '+', '-', '@']))
    );

    let page = browse(&gateway.path("report.html"), &[]);
    assert!(page["text"].as_str().unwrap().contains("</script><img src=x onerror=alert(1)><!-- {{DATA}}"));
    assert!(!page["tags"].as_array().unwrap().contains(&json!("img")));
}

#[test]
fn the_export_is_valid_ocsf() {
    let host = Host::start();
    let (gateway, _) = incident(&host);
    gateway.serve().call("no-such-tool", json!({}));
    gateway.cli(&["audit", "export", "--format", "ocsf", "--out", "events"]).exits(0);
    Exit::of(python("check_ocsf.py").arg(gateway.path("events"))).exits(0);
    let events = gateway.cli(&["audit", "export", "--format", "ocsf"]).json_lines();
    let told: Vec<_> =
        events.iter().map(|event| format!("{} {}", event["disposition"], event["status"]).replace('"', "")).collect();
    assert_eq!(told[..4], ["Allowed Success", "Blocked Failure", "Delayed Failure", "Approved Success"]);
    assert_eq!(told[6], "Allowed Unknown");
}

#[test]
fn no_change_hides_behind_many_reads_a_dry_run_or_a_late_answer() {
    let host = Host::start();
    host.sh("mkdir /srv/app/many && cd /srv/app/many && seq 2500 | xargs touch");
    let gateway = Gateway::on(&host, &format!("{WRITER}ask = ['^id']"));
    let mut client = gateway.serve();
    let asked = client.run("id");
    client.run("cat many/*; echo gone >victim").stdout();
    client.run(&("cat /var/log/x; ".repeat(30) + "sudo rm /etc/passwd")).fails("COMMAND_VALIDATION_FAILED");
    client.call("manage-files", json!({"action": "delete", "remotePath": "victim", "recursive": true})).ok();
    client
        .call("write-file", json!({"remotePath": "b", "encoding": "base64", "content": "cGFzc3dvcmQgPSBodW50ZXIz"}))
        .ok();
    let calls = gateway.cli(&["audit", "log", "--json"]).json_lines();
    assert_eq!([&calls[1]["changes"], &calls[2]["changes"], &calls[2]["sudo"]], [true; 3]);
    assert!(
        calls[1]["effects"].to_string().contains("/srv/app/victim") && calls[1]["effectCount"].as_u64() > Some(2500)
    );
    assert_eq!(calls[3]["summary"], "(dry run) delete victim");
    assert!(!gateway.log_text().contains("cGFzc3dvcmQg"));

    (0..50).for_each(|_| drop(client.run(&format!("true {}", "x".repeat(60_000))).stdout()));
    gateway.cli(&["approvals", "deny", asked.get("approval")]).exits(0);
    gateway.cli(&["audit", "log"]).says("[denied later] id");
}
