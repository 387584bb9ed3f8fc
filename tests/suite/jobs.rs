//! Commands and transfers that outlive their call.

use serde_json::{Value, json};

use crate::lab::*;

/// Each way to get a job.
fn ways(command: &str) -> [Value; 2] {
    [json!({"command": command, "wait": 0.2}), json!({"command": command, "background": true})]
}

fn start_printing(client: &mut Client, args: Value, text: &str) -> String {
    let job = client.execute(args).running();
    eventually("the job to print", || client.job(&job, json!({})).ok().get("stdout").contains(text));
    job
}

#[test]
fn a_command_that_outlives_wait_or_idle_is_followed_to_its_exit_code() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}command_timeout = 2"));
    let mut client = gateway.serve().warmed();
    client.execute(json!({"command": "echo quick", "wait": 20})).has(json!({"exitCode": 0, "job": null}));
    for limit in ["wait", "idle"] {
        let line = "echo begun; sleep 2.5; echo late; echo oops >&2; exit 7";
        let job = client.execute(json!({"command": line, limit: 1})).has(json!({"stdout": "begun\n"})).running();
        let end = json!({"state": "done", "exitCode": 7, "stdout": "begun\nlate\n", "stderr": "oops\n"});
        client.job(&job, json!({"wait": 20})).has(end);
    }
    let chatty = "for n in 1 2 3 4 5 6 7 8; do echo $n; sleep 0.2; done";
    client.execute(json!({"command": chatty, "idle": 1.2})).has(json!({"exitCode": 0}));
    client.execute(json!({"command": "true", "cwd": "/srv/none", "wait": 0})).fails("NOT_FOUND");
    assert_eq!(gateway.records("job")[0]["result"]["exitCode"], 7);
}

#[test]
fn only_the_timeout_kills_a_job() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    for mut args in ways("echo begun; sleep 611; touch late") {
        args["timeout"] = 2.into();
        let mut client = gateway.serve().warmed();
        let job = client.execute(args).running();
        client
            .job(&job, json!({"wait": 20}))
            .has(json!({"state": "killed", "code": "COMMAND_TIMEOUT", "stdout": "begun\n"}));
    }
    eventually("all to be gone", || !host.runs("sleep"));
    assert!(!host.has("/srv/app/late"));
}

#[test]
fn a_killed_job_leaves_no_child_under_any_login_or_userland() {
    let tree = "sleep 621 & (setsid sleep 622 &); (env -i /bin/sleep 623 &); sh -c 'sleep 624; :' & echo up; sleep 625; touch late";
    for (user, is_busybox) in [("deploy", false), ("root", false), ("deploy", true)] {
        let host = Host::start();
        if is_busybox {
            host.use_busybox();
        }
        let gateway = Gateway::with_server(&(host.login(host.port).replace("deploy", user) + UNRESTRICTED));
        let mut client = gateway.serve();
        let bystander = client.execute(json!({"command": "sleep 699", "wait": 0})).running();
        for args in ways(tree) {
            let job = start_printing(&mut client, args, "up");
            client.kill(&job, json!({})).has(json!({"state": "killed", "signal": "TERM", "killConfirmed": true}));
            assert!(
                !host.runs("sleep 62") && !host.runs("sleep 86400") && !host.has("/srv/app/late"),
                "{user}: {}",
                host.sh("ps -ef")
            );
            client.job(&job, json!({})).has(json!({"state": "killed", "stdout": "up\n"}));
        }
        client.job(&bystander, json!({})).running();
    }
}

#[test]
fn a_kill_signals_waits_for_the_grace_and_says_what_it_took() {
    let host = Host::start();
    host.put(
        "/srv/app/polite",
        "trap 'sleep 0.7; echo saved; exit 3' INT; trap 'echo reloaded' HUP; echo up; while :; do sleep 0.1; done",
    );
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    for args in ways("sh polite") {
        let job = start_printing(&mut client, args, "up");
        client.call("job-control", json!({"action": "forget", "job": job})).fails("INVALID_ARGUMENT");
        client.kill(&job, json!({"signal": 1, "force": false, "grace": 0.3})).has(json!({"state": "running"}));
        client
            .kill(&job, json!({"signal": "SIGINT", "grace": 20}))
            .has(json!({"state": "killed", "forced": false, "exitCode": 3}));
        client.job(&job, json!({})).has(json!({"stdout": "up\nreloaded\nsaved\n"}));
        client.kill(&job, json!({})).says("had ended already");
        client.call("job-control", json!({"action": "forget", "job": job})).ok();
        client.job(&job, json!({})).fails("NOT_FOUND");
    }
    assert_eq!(host.sh("ls -A /home/deploy"), "");
    for args in ways("trap '' TERM; echo up; sleep 631") {
        let job = start_printing(&mut client, args, "up");
        client.kill(&job, json!({"signal": "SEGV"})).fails("INVALID_ARGUMENT");
        client.kill(&job, json!({"grace": 0.2})).has(json!({"state": "killed", "signal": "KILL", "forced": true}));
        assert!(!host.runs("sleep 631"));
    }
}

#[test]
fn under_sudo_the_signal_goes_through_sudo_and_a_survivor_is_told() {
    let sudoers = "deploy ALL=(root) /usr/bin/sleep 641, /usr/bin/sh /root/stubborn";
    let host = Host::with(Options { sudoers, ..Options::default() });
    host.put("/root/stubborn", "trap '' TERM HUP; echo up; exec sleep 642");
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}sudo_password = '{PASSWORD}'"));
    let mut client = gateway.serve();
    for args in ways("sleep 0.3; sudo sleep 641") {
        let job = client.execute(args).running();
        eventually("root's command", || host.sh("ps -u root -o args=").lines().any(|line| line == "sleep 641"));
        assert!(!host.sh("ps -e -o args= e; grep -r '' /home/deploy; true").contains(PASSWORD));
        client.kill(&job, json!({"signal": "KILL"})).has(json!({"state": "killed", "killConfirmed": true}));
        assert!(!host.runs("sleep 641"));
    }
    for args in ways("sudo sh /root/stubborn") {
        let job = start_printing(&mut client, args, "up");
        client
            .kill(&job, json!({"grace": 0.2}))
            .has(json!({"state": "unknown", "killConfirmed": false}))
            .says("unconfirmed");
        client.job(&job, json!({})).has(json!({"killConfirmed": false}));
        assert!(host.runs("sleep 642"));
    }
}

#[test]
fn a_recycled_pid_is_never_signalled() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    let job = client.execute(json!({"command": "sleep 651", "background": true})).running();
    let process = host.read(&format!("/home/deploy/.sshgate-{job}/process"));
    let [pid, session] = [0, 1].map(|place| process.split(' ').nth(place).unwrap().parse::<u32>().unwrap());
    host.sh(&format!("pkill -STOP -s {session}; pkill -KILL -s {session}"));
    eventually("the pid to be free", || host.sh(&format!("ps -o pid= -s {session}; true")).is_empty());
    for wanted in [pid, session] {
        let taken = host.sh(&format!(
            "echo {} >/proc/sys/kernel/ns_last_pid; setsid setpriv --reuid 4242 sleep 652 &>/dev/null & echo $!",
            wanted - 1
        ));
        assert_eq!(taken.trim(), wanted.to_string());
    }
    client.kill(&job, json!({})).has(json!({"state": "unknown", "signal": null}));
    assert_eq!(host.sh("pgrep -c -f '^sleep 652'").trim(), "2");
}

#[test]
fn a_background_job_is_read_and_killed_by_the_next_gateway_and_by_no_other_agent() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}[[agent]]\nname = 'other'\nservers = ['web']"));
    let mut first = gateway.serve();
    let short = json!({"command": "cat; sleep 0.5; echo err >&2; exit 4", "stdin": "fed\n", "background": true});
    let short = first.execute(short).running();
    let long = first.execute(json!({"command": "echo up; sleep 661", "background": true})).running();
    first.execute(json!({"command": "sleep 662", "wait": 0})).running();
    first.execute(json!({"command": "true", "cwd": "/none", "background": true})).fails("NOT_FOUND");
    drop(first);
    eventually("the handed-over job to end with the gateway", || !host.runs("sleep 662"));
    assert_eq!(host.sh("stat -c %a /home/deploy/.sshgate-job-*"), "700\n700\n");

    let mut other = gateway.spawn(&["--as", "other"]).initialize(None);
    other.kill(&long, json!({})).fails("NOT_FOUND");
    other.call("job-status", json!({})).has(json!({"jobs": []}));
    other.run(&format!("cat ~/.sshgate-{long}/stdout")).fails("REMOTE_PATH_NOT_ALLOWED");

    let mut next = gateway.serve();
    next.job(&short, json!({"wait": 20}))
        .has(json!({"state": "done", "exitCode": 4, "stdout": "fed\n", "stderr": "err\n"}));
    let history = next.call("job-status", json!({"lines": 1})).ok().fields["jobs"].clone();
    assert_eq!((history[1]["state"].as_str(), history[1]["stdout"].as_str()), (Some("running"), Some("up\n")));
    next.kill(&long, json!({})).has(json!({"state": "killed"}));
    assert!(!host.runs("sleep"));
    assert_eq!(gateway.records("job").len(), 2);
}

#[test]
fn background_needs_its_key_and_looking_at_a_job_passes_the_gate() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let (mut client, before) = (gateway.serve(), host.snapshot());
    client.execute(json!({"command": "sleep 671", "background": true})).fails("POLICY_DENIED").says("allow_background");
    assert_eq!((host.snapshot(), host.runs("sleep 671")), (before, false));
    let job = client.execute(json!({"command": "sleep 672", "wait": 0})).running();
    gateway.cli(&["lock"]).exits(0);
    client.job(&job, json!({})).fails("LOCKED");
    client.call("job-status", json!({})).fails("LOCKED");
    client.kill(&job, json!({})).fails("LOCKED");
    assert!(host.runs("sleep 672"));
    assert_eq!(gateway.records("decision").iter().filter(|record| record["effects"][0]["action"] == "job").count(), 4);
}

#[test]
fn lock_kill_ends_both_kinds_of_job() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    let jobs = ways("sleep 681").map(|args| client.execute(args).running());
    gateway.cli(&["lock", "--kill"]).exits(0).says("TERM ended it");
    eventually("both to end", || !host.runs("sleep 681"));
    gateway.cli(&["unlock"]).exits(0);
    jobs.iter().for_each(|job| drop(client.job(job, json!({"wait": 20})).has(json!({"state": "killed"}))));
}

fn read_pages(client: &mut Client, job: &str) -> Vec<String> {
    let (mut pages, mut offset) = (Vec::new(), json!(0));
    loop {
        let page = client.job(job, json!({"offset": offset, "wait": 20})).ok();
        pages.push(page.get("stdout").to_owned());
        if page.fields["truncated"] == false {
            return pages;
        }
        offset = page.fields["nextOffset"].clone();
    }
}

#[test]
fn cut_output_is_paged_whole_and_redacted_across_the_pages() {
    let host = Host::start();
    let text: String = (0..4000).map(|n| format!("{n} 日本語\n")).collect();
    let secrets: String =
        (0..300).map(|n| format!("{} {PASSWORD} ghp_{}\n", ".".repeat(n % 7), "Zq".repeat(18))).collect();
    host.put("/srv/app/text", &text);
    host.put("/srv/app/secrets", secrets);
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}result_bytes = 1000\nsudo_password = '{PASSWORD}'"));
    let mut client = gateway.serve();
    for background in [false, true] {
        let mut start =
            |line: &str| client.execute(json!({"command": line, "background": background})).ok().get("job").to_owned();
        let (job, secret_job) = (start("cat text"), start("cat secrets"));
        assert_eq!(read_pages(&mut client, &job).concat(), text);
        client
            .job(&job, json!({"lines": 2}))
            .has(json!({"stdout": "3998 日本語\n3999 日本語\n", "stdoutBytes": text.len()}));
        client.job(&job, json!({"offset": 12, "lines": 1})).has(json!({"stdout": "1 日本語\n", "nextOffset": 24}));
        client.job(&job, json!({"offset": u64::MAX})).has(json!({"stdout": "", "truncated": false}));
        client.job(&job, json!({"stream": "stderr"})).has(json!({"stdout": null, "stderr": ""}));
        for page in read_pages(&mut client, &secret_job) {
            let left = page.replace("[REDACTED:secret]", "").replace("[REDACTED:token]", "");
            assert!(left.chars().all(|c| ". \n".contains(c)), "{page}");
        }
    }
    for args in ways("printf 'a pw-7f3k $'; printf 'b ghp_ZqZqZq' >&2; sleep 691") {
        let job = start_printing(&mut client, args, "a");
        eventually("both streams", || client.job(&job, json!({})).fields["stderrBytes"] != 0);
        client.job(&job, json!({})).has(json!({"stdout": "a ", "stderr": "b "}));
    }
}

#[test]
fn a_spool_is_capped_and_keeps_the_very_end() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}max_output_bytes = 51200"));
    let mut client = gateway.serve();
    for background in [false, true] {
        let job =
            client.execute(json!({"command": "seq 2000000", "background": background})).ok().get("job").to_owned();
        let end = json!({"exitCode": 0, "stdout": "2000000\n", "stdoutCappedAt": 51200});
        client.job(&job, json!({"wait": 30, "lines": 1})).has(end);
        assert_eq!(read_pages(&mut client, &job).concat().len(), 51200);
    }
    assert!(host.sh("du -sk /home/deploy | cut -f1").trim().parse::<u32>().unwrap() < 200);
    host.sh("touch -d '10 days ago' /home/deploy/.sshgate-job-*");
    client.execute(json!({"command": "true", "background": true})).running();
    assert_eq!(host.sh("ls -A /home/deploy | wc -l").trim(), "1");
}

#[test]
fn the_history_holds_the_newest_commands_of_every_server() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    gateway.add_server("db", &host.login(host.port), OBSERVER);
    let mut client = gateway.serve();
    let cut = client.run("seq 99999").ok().get("job").to_owned();
    (0..60).for_each(|n| drop(client.run(&format!("echo w{n}")).ok()));
    client.execute(json!({"command": "echo d1; echo d2", "connectionName": "db"})).ok();
    client.job(&cut, json!({"lines": 1})).has(json!({"stdout": "99999\n"}));
    let mut column = |args: Value, name: &str| -> Vec<Value> {
        client.call("job-status", args).ok().fields["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job[name].clone())
            .collect()
    };
    assert_eq!(column(json!({}), "job").len(), 50);
    assert_eq!(column(json!({"limit": 2, "lines": 1}), "stdout"), ["w59\n", "d2\n"]);
    assert_eq!(column(json!({"pattern": "w42"}), "command"), ["echo w42"]);
    assert_eq!(column(json!({"connectionName": "db"}), "server"), ["db"]);
}

#[test]
fn a_job_is_killed_even_when_jobs_hold_every_channel() {
    let host = Host::with(Options { sshd: "MaxSessions 1", ..Options::default() });
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}connect = 'explicit'"));
    let mut client = gateway.serve();
    client.call("connection", json!({"action": "connect"})).ok();
    let job = client.execute(json!({"command": "sleep 701", "wait": 0})).running();
    client.kill(&job, json!({})).has(json!({"state": "killed", "killConfirmed": true}));
    assert!(!host.runs("sleep 701"));
}

#[test]
fn no_link_is_moved_under_a_running_job() {
    let host = Host::start();
    host.put("/srv/app/note", "harmless");
    host.link("/srv/app/trap", "/etc/passwd");
    let gateway = Gateway::on(&host, &format!("{WRITER}allow_background = true\nsftp_timeout = 2"));
    let mut client = gateway.serve();
    let swap = json!({"action": "move", "remotePath": "trap", "destination": "note", "overwrite": true});
    for (args, code) in ways("sleep 711; cat note").into_iter().zip(["OPERATION_TIMEOUT", "BUSY"]) {
        let job = client.execute(args).running();
        client.call("manage-files", json!({"action": "move", "remotePath": "note", "destination": "b"})).fails(code);
        assert!(client.call("manage-files", swap.clone()).is_error && host.read("/srv/app/note") == "harmless");
        client.kill(&job, json!({})).ok();
    }
    client.call("manage-files", json!({"action": "move", "remotePath": "note", "destination": "b"})).ok();
}

#[test]
fn a_background_transfer_reports_progress_and_a_repeated_call_resumes_it() {
    let host = Host::start();
    let relay = Relay::to(host.port);
    let gateway = Gateway::with_server(&(host.login(relay.port) + WRITER));
    gateway.sh("head -c 40000000 /dev/urandom >data/big; mkdir data/tree; echo a >data/tree/a");
    let mut client = gateway.serve();
    let upload = json!({"localPath": "big", "remotePath": "big", "background": true});
    client.call("upload", json!({"localPath": "none", "remotePath": "big", "background": true})).fails("NOT_FOUND");
    relay.hold_after(25_000_000);
    let job = client.call("upload", upload.clone()).running();
    eventually("progress", || client.job(&job, json!({})).fields["bytesDone"].as_u64() > Some(9_000_000));
    client.kill(&job, json!({})).has(json!({"state": "killed"}));
    assert!(!host.has("/srv/app/big"));
    relay.release();
    let job = client.call("upload", upload).running();
    let end = client.job(&job, json!({"wait": 60})).has(json!({"state": "done", "bytes": 40_000_000}));
    assert!(end.fields["resumedFrom"].as_u64() > Some(0));
    assert!(host.sh("sha256sum /srv/app/big").starts_with(end.get("sha256")));

    let sync = json!({"direction": "upload", "localPath": "tree", "remotePath": "tree", "background": true});
    let job = client.call("dir-sync", sync).ok().get("job").to_owned();
    client.job(&job, json!({"wait": 60})).has(json!({"state": "done", "transferred": 1}));
}

#[test]
fn a_long_command_sends_progress() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    let call =
        json!({"name": "execute-command", "arguments": {"command": "sleep 2.6"}, "_meta": {"progressToken": "p"}});
    client.request("tools/call", call);
    let seconds: Vec<f64> = client.heard.iter().filter_map(|message| message["params"]["progress"].as_f64()).collect();
    assert!(seconds.len() >= 2 && seconds.is_sorted_by(|a, b| a < b), "{seconds:?}");
}

#[test]
fn what_a_line_leaves_running_is_still_the_jobs() {
    let host = Host::start();
    // Once its line has ended, the shell's "Hangup" for its child would meet a closed pipe and kill it.
    host.put("/srv/app/reloads", "exec 2>/dev/null; trap : HUP; echo up; while :; do sleep 0.1; done");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve().warmed();
    let job = client.execute(json!({"command": "sleep 751 & echo hi", "background": true, "timeout": 3})).running();
    client.job(&job, json!({"wait": 0.5})).running();
    client.job(&job, json!({"wait": 20})).has(json!({"state": "killed", "code": "COMMAND_TIMEOUT"}));
    assert_eq!((host.runs("sleep 751"), &gateway.records("job")[0]["result"]["stdout"]), (false, &json!("hi\n")));

    for args in ways("sh reloads; echo after") {
        let job = start_printing(&mut client, args, "up");
        client.kill(&job, json!({"signal": "HUP", "force": false, "grace": 0.3})).says("goes on");
        host.sh("rm -rf /home/deploy/.sshgate-job-*");
        client.kill(&job, json!({})).has(json!({"killConfirmed": true}));
        assert!(!host.runs("sh reloads"));
    }
}

#[test]
fn a_kill_gets_a_channel_before_the_calls_that_wait() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}connect = 'explicit'"));
    let mut client = gateway.serve();
    client.call("connection", json!({"action": "connect"})).ok();
    let job = client.execute(json!({"command": "sleep 761", "background": true})).running();
    (0..20).for_each(|_| _ = client.start_run("sleep 762"));
    eventually("the channels to fill", || host.sh("pgrep -c -f '^sleep 762'; true").trim() == "9");
    client.kill(&job, json!({})).has(json!({"state": "killed"}));
}

#[test]
fn a_job_that_is_in_the_way_is_named_only_to_its_own_agent() {
    let host = Host::start();
    host.put("/srv/app/note", "");
    let gateway = Gateway::on(&host, &format!("{WRITER}allow_background = true"));
    let tokens = ["one", "other"].map(|name| gateway.add_agent(name, "servers = ['*']"));
    let served = gateway.serve_http();
    let [mut one, mut other] = tokens.map(|token| served.stateless(&token));
    let job = one.call("execute-command", json!({"command": "sleep 841; cat note", "background": true})).running();
    one.run("mv note b").fails("BUSY").says(&job);
    let refusal = other.run("mv note b").fails("BUSY");
    let seen = format!("{} {}", refusal.text, refusal.fields);
    assert!(!seen.contains(&job) && !seen.contains("841") && host.has("/srv/app/note"), "{seen}");
}
