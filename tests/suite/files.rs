//! `read-file` and `list-remote`.

use serde_json::{Value, json};
use sshgate::text::sha256_hex;

use crate::lab::{Gateway, Host, OBSERVER, Options};

#[test]
fn a_file_is_read_whole_by_bytes_by_lines_or_from_its_end() {
    let host = Host::start();
    let long: String = (1..=200_000).map(|n| format!("line {n}\n")).collect();
    host.put("/srv/app/long", &long);
    host.put("/srv/app/short", "a\r\nb\nc");
    host.put("/srv/app/empty", "");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    let mut read = |path: &str, mut args: Value| {
        args["remotePath"] = path.into();
        client.call("read-file", args).ok()
    };
    assert_eq!(read("short", json!({})).fields["sha256"], sha256_hex("a\r\nb\nc"));
    for (path, args, expected) in [
        ("empty", json!({}), ""),
        ("empty", json!({"tail": 3}), ""),
        ("short", json!({"offset": 3, "length": "2"}), "b\n"),
        ("short", json!({"offset": u64::MAX}), ""),
        ("short", json!({"startLine": 2}), "b\nc"),
        ("short", json!({"startLine": 9}), ""),
        ("short", json!({"lines": 1}), "a\r\n"),
        ("short", json!({"tail": 2}), "b\nc"),
        ("short", json!({"tail": 9}), "a\r\nb\nc"),
        ("short", json!({"encoding": "base64"}), "YQ0KYgpj"),
        ("long", json!({"startLine": 150_000, "lines": 2}), "line 150000\nline 150001\n"),
        ("long", json!({"tail": 2}), "line 199999\nline 200000\n"),
    ] {
        let reply = read(path, args.clone());
        let size = host.read(&format!("/srv/app/{path}")).len();
        assert_eq!(
            (reply.get("content"), &reply.fields["truncated"], &reply.fields["size"]),
            (expected, &json!(false), &json!(size)),
            "{path} {args}"
        );
    }
    let first = read("long", json!({})).says("truncated=true");
    let second = read("long", json!({"offset": first.fields["nextOffset"]}));
    assert!(
        long.starts_with(&format!("{}{}", first.get("content"), second.get("content")))
            && first.fields.get("sha256").is_none()
    );
    let tail = read("long", json!({"tail": 100_000})).says("truncated=true");
    assert!(tail.get("content").starts_with("line ") && long.ends_with(tail.get("content")));
    assert!(read("/proc/meminfo", json!({})).get("content").starts_with("MemTotal"));
    assert_eq!(read("/sys/class/net/lo/mtu", json!({})).get("content"), "65536\n");
}

#[test]
fn what_is_no_readable_file_gives_a_clear_error_and_no_hang() {
    let host = Host::start();
    host.sh("cd /srv/app && mkfifo pipe && echo x > private && chmod 600 private");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for (path, code, part) in [
        ("pipe", "INVALID_ARGUMENT", "not a regular file"),
        (".", "INVALID_ARGUMENT", "list-remote"),
        ("missing", "NOT_FOUND", "/srv/app/missing"),
        ("private", "SFTP_ERROR", "permission"),
        ("", "INVALID_ARGUMENT", "path"),
    ] {
        client.call("read-file", json!({"remotePath": path})).fails(code).says(part);
    }
    client.call("list-remote", json!({"remotePath": "missing"})).fails("NOT_FOUND");
}

#[test]
fn a_listing_describes_entries_and_leaves_out_denied_ones() {
    let host = Host::with(Options { sshd: "ForceCommand internal-sftp", ..Options::default() });
    host.put("/srv/app/a b.log", "12345");
    host.put("/srv/app/sub/deep/c.log", "123");
    host.put("/srv/app/vault/id", "secret");
    host.link("/srv/app/link", "/etc/passwd");
    host.sh("chmod 640 '/srv/app/a b.log' && touch -d 2020-02-03T04:05:06Z '/srv/app/a b.log'");
    let gateway = Gateway::on(&host, &format!("{OBSERVER}denied_remote_paths = ['/srv/app/vault']"));
    let mut client = gateway.serve();
    let mut list = |args: Value| client.call("list-remote", args).ok().fields;
    let names = |listed: &Value| {
        listed["entries"].as_array().unwrap().iter().map(|entry| entry["name"].clone()).collect::<Vec<_>>()
    };

    let file = json!({"name": "a b.log", "size": 5, "mode": "0640", "modTime": "2020-02-03T04:05:06Z", "isDir": false, "owner": "deploy", "gid": 4242});
    let top = list(json!({"remotePath": "/srv/app"}));
    assert_eq!(names(&top), ["a b.log", "link", "sub"]);
    assert_eq!(
        [&top["entries"][0], &top["entries"][1]["link"], &top["skipped"]],
        [&file, &json!("/etc/passwd"), &json!(["vault"])]
    );
    assert_eq!(names(&list(json!({"remotePath": "a b.log"}))), ["a b.log"]);
    let deep = list(json!({"remotePath": ".", "depth": 5, "glob": "*.log", "totalSize": true}));
    assert_eq!((names(&deep), &deep["totalSize"]), (vec![json!("a b.log"), json!("sub/deep/c.log")], &json!(8)));
    assert!(!list(json!({"remotePath": ".", "depth": 5})).to_string().contains("vault/id"));
}

#[test]
fn a_large_folder_is_counted_and_cut() {
    let host = Host::start();
    host.sh("cd /srv/app && seq 20000 | xargs touch");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    client.call("list-remote", json!({"remotePath": "."})).ok().says("total=20000 truncated=true");
    client.run("ls *").fails("LIMIT_EXCEEDED");
    assert_eq!(client.run("grep -rl x .").ok().fields["exitCode"], 1);
}

#[test]
fn a_hung_sftp_server_is_replaced() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{OBSERVER}sftp_timeout = 2"));
    let mut client = gateway.serve().warmed();
    let mut read = || client.call("read-file", json!({"remotePath": "/etc/os-release"}));
    read().ok();
    host.sh("pkill -STOP -u deploy -f internal-sftp");
    read().fails("OPERATION_TIMEOUT");
    read().ok();
}
