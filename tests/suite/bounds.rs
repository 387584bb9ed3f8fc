//! No call takes the gateway's memory or passes a cap, and no read takes the host's.

use serde_json::{Value, json};

use crate::forwards::{rules, web_server};
use crate::lab::*;

/// The most that one call may take, in MB.
const MOST: u64 = 200;

fn all_at_once(client: &mut Client, tool: &str, calls: impl Iterator<Item = Value>) -> Vec<Reply> {
    let ids: Vec<u64> = calls.map(|args| client.start_call(tool, args)).collect();
    ids.into_iter().map(|id| client.reply(id)).collect()
}

fn count(replies: &[Reply], code: &str) -> usize {
    replies.iter().filter(|reply| reply.get("code") == code).count()
}

#[test]
fn a_small_archive_of_deep_names_is_refused() {
    let host = Host::start();
    host.sh("cd /tmp && touch $(seq 60) && \
             tar czf /srv/app/deep.tgz --transform \"s|.*|&/$(printf 'a/%.0s' $(seq 1950))f|\" $(seq 60)");
    let (gateway, before) = (Gateway::on(&host, WRITER), host.snapshot());
    let mut client = gateway.serve();
    client
        .call("archive", json!({"action": "extract", "archivePath": "deep.tgz", "remotePath": "out"}))
        .fails("LIMIT_EXCEEDED");
    assert!(client.peak_megabytes() < MOST && host.snapshot() == before);
}

#[test]
fn a_message_of_many_small_values_is_refused_before_it_is_built() {
    let gateway = Gateway::offline(OBSERVER);
    let mut client = gateway.serve();
    for item in [r#"{"a":0}"#, "[]", "0", r#""""#] {
        let items = format!("{item},").repeat(15_000_000 / (item.len() + 1));
        let params = format!(r#"{{"name":"execute-command","arguments":{{"command":[{items}0]}}}}"#);
        client.send_line(&format!(r#"{{"jsonrpc":"2.0","id":900,"method":"tools/call","params":{params}}}"#));
        assert!(client.response(900).to_string().contains("values"));
    }
    client.call("list-servers", json!({})).ok();
    assert!(client.peak_megabytes() < MOST);
}

#[test]
fn an_edit_of_a_file_of_newlines_takes_memory_in_proportion() {
    let host = Host::start();
    let newlines = "\n".repeat(8 * 1024 * 1024 - 8);
    host.put("/srv/app/lines", format!("{newlines}old{newlines}"));
    let gateway = Gateway::on(&host, WRITER);
    let mut client = gateway.serve();
    client
        .call("edit-file", json!({"remotePath": "lines", "edits": [{"match": "old", "replace": "new"}]}))
        .ok()
        .says("+new");
    assert!(client.peak_megabytes() < MOST && host.read("/srv/app/lines") == format!("{newlines}new{newlines}"));
}

#[test]
fn the_cap_on_forwards_holds_when_all_are_opened_at_once() {
    let (host, target) = (Host::start(), web_server());
    let gateway = Gateway::on(&host, &rules(target));
    let open = json!({"action": "open", "type": "local", "remotePort": target});
    let replies = all_at_once(&mut gateway.serve(), "port-forward", std::iter::repeat_n(open, 900));
    assert_eq!((count(&replies, ""), count(&replies, "LIMIT_EXCEEDED")), (64, 836));
}

#[test]
fn the_cap_on_jobs_holds_when_all_are_started_at_once() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let start = json!({"command": "echo >>started; sleep 851", "background": true});
    let replies = all_at_once(&mut gateway.serve(), "execute-command", std::iter::repeat_n(start, 80));
    assert_eq!((count(&replies, ""), count(&replies, "BUSY")), (32, 48));
    eventually("those alone to start", || host.read("/srv/app/started").len() == 32);
}

#[test]
fn the_cap_on_asks_holds_when_all_are_made_at_once() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OPERATOR);
    let asks = (0..400).map(|n| json!({"command": format!("hostname h{n}")}));
    let replies = all_at_once(&mut gateway.serve(), "execute-command", asks);
    assert_eq!((count(&replies, "APPROVAL_PENDING"), count(&replies, "BUSY")), (200, 200));
}

#[test]
fn a_read_gives_way_to_production() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{OBSERVER}memory_limit = '64MiB'\nmax_timeout = 2"));
    let mut client = gateway.serve().warmed();
    let greedy = "awk 'BEGIN { s = \"x\"; while (length(s) < 500000000) s = s s; print \"got it\" }'";
    let reply = client.run(greedy).ok();
    assert!(reply.fields["exitCode"] != 0 && reply.get("stdout").is_empty(), "{}", reply.text);
    client.execute(json!({"command": "sleep 861", "timeout": 86_400})).fails("COMMAND_TIMEOUT");
    client.run("sleep 9").fails("COMMAND_TIMEOUT").says("max_timeout");

    let by_default = Gateway::on(&host, OBSERVER);
    let mut client = by_default.serve();
    client.start_run("sleep 862 | cat");
    eventually("it to start", || host.sh("ps -e -o args=").lines().any(|line| line == "sleep 862"));
    let seen = host.sh("cd /proc/$(pgrep -fx 'sleep 862') && cat oom_score_adj limits && cut -d' ' -f19 stat");
    let data = seen.lines().find(|line| line.starts_with("Max data size")).unwrap();
    assert!(seen.starts_with("1000\n") && seen.ends_with("\n10\n") && !data.contains("unlimited"), "{seen}");
}

#[test]
fn calls_that_end_before_they_become_jobs_and_jobs_that_have_ended_leave_room() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    (0..34).for_each(|_| drop(client.execute(json!({"command": "true", "background": true})).running()));
    let quick = json!({"command": "sleep 0.2", "wait": 60});
    assert_eq!(count(&all_at_once(&mut client, "execute-command", std::iter::repeat_n(quick, 64)), ""), 64);
    let slow = json!({"command": "sleep 852", "wait": 0.2});
    let replies = all_at_once(&mut client, "execute-command", std::iter::repeat_n(slow, 64));
    assert!(count(&replies, "") <= 32 && count(&replies, "") + count(&replies, "BUSY") == 64);
}
