//! The slowest lines and the heaviest calls that the limits let in, and how well secrets are hidden.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use sshgate::shell::{MAX_DEPTH, MAX_LINE_BYTES};

use crate::lab::labelled::Score;
use crate::lab::*;
use crate::{row, timed};

/// What opens a construct, and what closes it.
const NESTINGS: [(&str, &str); 25] = [
    ("(", ")"),
    ("( ", " )"),
    ("{ ", "; }"),
    ("$(", ")"),
    ("$((", "))"),
    ("$((a);", ")"),
    ("((a);", ")"),
    ("\"$(", ")\""),
    ("${a:-", "}"),
    ("${a[", "]}"),
    ("a[", "]"),
    ("a=(", ")"),
    ("$[", "]"),
    ("{a,", "}"),
    ("@(", ")"),
    ("<(", ")"),
    ("[[ (", ") ]]"),
    ("if a; then ", "; fi"),
    ("case a in a) ", ";; esac"),
    ("for a in b; do ", "; done"),
    ("f() { ", "; }"),
    ("cat <<E\n$(", ")\nE\n"),
    ("nice ", ""),
    ("sudo env ", ""),
    ("find . -exec ", " \\;"),
];

/// What is repeated to fill a line.
const FILLINGS: [&str; 31] = [
    "a",
    "a ",
    "a;",
    "a|",
    "ls&&",
    "cat a|",
    "cd a;",
    "cd ..;",
    "cd a||",
    "<a ",
    ">a ",
    "a=b ",
    "-a ",
    "/a",
    "../",
    "*/",
    "* ",
    "[a",
    "{a,b}",
    "{,}{,}{,}{,}{,}{,}{,}{,}{,}{,}{,}{,}{,} ",
    "{1..9} ",
    "''",
    "\\\n",
    "$a",
    "`a`",
    "<<E ",
    "git log;",
    "cp a b;",
    "find;",
    "password=a ",
    "-----BEGIN PRIVATE KEY-----",
];
const HEADS: [&str; 9] = ["", "cat ", "rm -r ", "made-up ", "find . ", "git log ", "awk '", "sed '", "sh -c '"];

fn hostile_lines() -> Vec<String> {
    let fill = |piece: &str| piece.repeat((MAX_LINE_BYTES - 400) / piece.len());
    let mut lines = Vec::new();
    for (open, close) in NESTINGS {
        let deepest = (MAX_LINE_BYTES - 400) / (open.len() + close.len());
        let nest = |depth: usize, inner: &str| format!("{}{inner}{}", open.repeat(depth), close.repeat(depth));
        let bodies = [fill(open), nest(deepest, "a"), nest(MAX_DEPTH - 1, &fill("a ")), fill(&(nest(3, "a") + ";"))];
        lines.extend(bodies.iter().flat_map(|body| [body.clone(), format!("echo {body}"), format!("a[{body}]=1")]));
    }
    for (head, filling) in HEADS.iter().flat_map(|head| FILLINGS.map(|filling| (head, filling))) {
        let end = if head.ends_with('\'') { "a'" } else { "a" };
        // The shorter ones stay below the limits on words and paths.
        lines.extend(
            [fill(filling), filling.repeat(2000), filling.repeat(250)].map(|body| format!("{head}{body}{end}")),
        );
    }
    lines.retain(|line| line.len() <= MAX_LINE_BYTES);
    lines
}

pub fn lines() {
    let lines = hostile_lines();
    for (name, rules) in [("observer", OBSERVER), ("operator", OPERATOR), ("unrestricted", UNRESTRICTED)] {
        let gateway = Gateway::offline(rules);
        let mut client = gateway.serve();
        // The least of three, since another process may take the core.
        let mut time = |line: &String| {
            (0..3).map(|_| timed(|| client.call("check-policy", json!({"command": line})))).min().unwrap()
        };
        let mut times: Vec<(Duration, &String)> = lines.iter().map(|line| (time(line), line)).collect();
        times.sort();
        row(
            format!("{} lines under {name} ({} MB), median", lines.len(), client.peak_megabytes()),
            times[times.len() / 2].0,
            None,
        );
        for (time, line) in times.iter().rev().take(5) {
            row(format!("  {:?}, {} bytes", &line[..line.len().min(32)], line.len()), *time, None);
        }
    }
}

pub fn memory() {
    let host = Host::start();
    host.put("/srv/app/newlines", "\n".repeat((16 << 20) - 8) + "old");
    host.put("/srv/app/words", "a b\n".repeat((4 << 20) - 8) + "old");
    host.put("/srv/app/secrets", "password=a1\n".repeat(1_300_000) + "old");
    host.sh("mount -t tmpfs -o nr_inodes=0 lab /home/deploy && cd /home/deploy && mkdir -p tree/most/some long && \
             for n in $(seq 240); do mkdir tree/$n && (cd tree/$n && touch $(seq -f file-%g.log 1000)); done && \
             mv $(seq -f tree/%g 100) tree/most/some && mv $(seq -f tree/%g 101 130) tree/most && \
             deep=long/$(printf '%0200d/' $(seq 18)) && mkdir -p $deep && (cd $deep && touch $(seq 50000)) && \
             tar czf tree.tgz tree && python3 -m zipfile -c tree.zip tree && chown -R deploy .");
    host.sh("cd /tmp && touch $(seq 60) && tar czf /srv/app/deep.tgz --transform \"s|.*|&/$(printf 'a/%.0s' $(seq 1950))f|\" $(seq 60)");
    let gateway = Gateway::on(
        &host,
        "profile = 'unrestricted'\ncwd = '/srv/app'\nallowed_local_paths = ['data']\ncommand_timeout = 120",
    );
    let edit = |file: &str| json!({"remotePath": file, "edits": [{"match": "old", "replace": "new"}]});
    let write = |piece: &str| json!({"remotePath": "words", "content": piece.repeat(7_000_000 / piece.len() * 2), "overwrite": true});
    let extract = |name: &str| json!({"action": "extract", "archivePath": name, "remotePath": format!("{name}.out")});
    let sync = |direction: &str, folder: &str| json!({"direction": direction, "localPath": folder, "remotePath": format!("~/{folder}")});
    let pack = |folder: &str, name: &str| json!({"action": "create", "archivePath": name, "remotePath": folder});
    let command = |line: &str| json!({"command": line});
    let calls: [(&str, &str, Value); 25] = [
        ("edit 16 MiB of newlines", "edit-file", edit("newlines")),
        ("edit 16 MiB of short lines", "edit-file", edit("words")),
        ("edit 15 MB of passwords", "edit-file", edit("secrets")),
        ("write 14 MB over 16 MiB", "write-file", write("b a c d e f g h\n")),
        ("write 14 MB of passwords", "write-file", write("password=abcdefghijk1\n")),
        ("4 MiB of stdin", "execute-command", json!({"command": "cat", "stdin": "password=a1\n".repeat(349_000)})),
        ("15 MB as a reason", "execute-command", json!({"command": "true", "reason": "x".repeat(15_000_000)})),
        ("130,000 values", "execute-command", json!({"command": vec![json!({}); 130_000]})),
        ("cat 15 MB of passwords", "execute-command", command("cat secrets")),
        ("extract 60 names, 1,950 deep", "archive", extract("deep.tgz")),
        ("extract 240,000 files, tar", "archive", extract("~/tree.tgz")),
        ("extract 240,000 files, zip", "archive", extract("~/tree.zip")),
        ("pack 240,000 files, zip", "archive", pack("~/tree", "~/new.zip")),
        ("pack 130,000 files", "archive", pack("~/tree/most", "~/most.zip")),
        ("pack 240,000 files, tar", "archive", pack("~/tree", "~/new.tgz")),
        ("list 240,000 files", "list-remote", json!({"remotePath": "~/tree", "depth": 3})),
        ("search 240,000 files", "search-remote", json!({"remotePath": "~/tree", "pattern": "a"})),
        ("grep -r 240,000 files", "execute-command", command("grep -r a ~/tree")),
        ("cp -r 240,000 files", "execute-command", command("cp -r ~/tree ~/copy")),
        ("cp -r 100,000 files", "execute-command", command("cp -r ~/tree/most/some ~/copy")),
        ("sync 240,000 files down", "dir-sync", sync("download", "tree")),
        ("sync them again, up", "dir-sync", sync("upload", "tree")),
        ("sync 130,000 of them again", "dir-sync", sync("upload", "tree/most")),
        (
            "delete 240,000 files",
            "manage-files",
            json!({"action": "delete", "remotePath": "~/tree", "recursive": true, "dryRun": false}),
        ),
        ("grep -r 50,000 paths of 3,600 bytes", "execute-command", command("grep -r a ~/long")),
    ];
    for (what, tool, args) in calls {
        let (mut client, mut code) = (gateway.serve().warmed(), String::new());
        let time = timed(|| code = client.call(tool, args).get("code").to_owned());
        assert!(["", "LIMIT_EXCEEDED", "INVALID_ARGUMENT"].contains(&code.as_str()), "{what}: {code}");
        row(format!("{what} ({} MB) {code}", client.peak_megabytes()), time, None);
    }
}

/// Nothing in the last two is labelled, so each changed line counts as damage, though some in `/etc` are real secrets.
pub fn redaction() {
    let home = std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), Into::into);
    for folder in [&project("tests/redaction"), Path::new("/etc"), &home.join("registry/src")] {
        let score = Score::of_folder(folder);
        let (hidden, damaged) = (score.secrets - score.leaked.len(), score.damaged.len());
        println!(
            "{}: {hidden} of {} secrets hidden, {damaged} of {} other lines changed",
            folder.display(),
            score.secrets,
            score.other_lines
        );
    }
}
