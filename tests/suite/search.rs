//! `search-remote`.

use serde_json::{Value, json};

use crate::lab::{Gateway, Host, OBSERVER, Options, Relay};

#[test]
fn a_search_gives_the_same_answers_with_and_without_a_shell() {
    for sshd in ["", "ForceCommand internal-sftp"] {
        let host = Host::with(Options { sshd, ..Options::default() });
        host.put("/var/log/app.log", "start\nERROR 42 in a.b\r\nmiddle\nerror Été [x]^-\nend");
        host.put("/var/log/old\n.log.1", "ERROR 7\n");
        host.put("/var/log/broken.gz", "ERROR");
        host.put("/var/log/.env", "ERROR canary");
        host.link("/var/log/out", "/etc/passwd");
        host.sh("cd /var/log; gzip old*; touch -d 2020-01-01 old*; mkfifo pipe");
        let gateway = Gateway::on(&host, OBSERVER);
        let mut client = gateway.serve();
        let mut search = |pattern: &str, mut more: Value| {
            (more["remotePath"], more["pattern"]) = ("/var/log".into(), pattern.into());
            client.call("search-remote", more).ok().fields
        };
        let found = search("ERROR", json!({}));
        let expected = json!([{"path": "/var/log/app.log", "line": 2, "text": "ERROR 42 in a.b"}, {"path": "/var/log/old\n.log.1.gz", "line": 1, "text": "ERROR 7"}]);
        assert_eq!(
            [&found["matches"], &found["skipped"]],
            [&expected, &json!([".env", "broken.gz", "out", "pipe"])],
            "{sshd}"
        );
        let cut = search("error", json!({"ignoreCase": true, "limit": 1, "context": 1}));
        assert_eq!(
            [&cut["total"], &cut["truncated"], &cut["matches"][0]["before"], &cut["matches"][0]["after"]],
            [&json!(3), &json!(true), &json!(["start"]), &json!(["middle"])]
        );
        for (pattern, regex, total) in [
            ("a.b", false, 1),
            (".", false, 1),
            ("[x]^-", false, 1),
            ("éTÉ", false, 1),
            ("-e", false, 0),
            (r"\d{2}", true, 1),
            (r"^(start|end)$", true, 2),
            (r"\bin\b", true, 1),
            (r"[\]^-]{3}", true, 1),
            (r"r [^a-z0-9]+t", true, 1),
            ("mid(dle|)", true, 1),
            ("b$", true, 1),
        ] {
            let counted =
                search(pattern, json!({"regex": regex, "ignoreCase": true, "countOnly": true, "glob": "*.log"}));
            assert_eq!([&counted["total"], &counted["matches"]], [&json!(total), &json!([])], "{pattern} {sshd}");
        }
        client
            .call("search-remote", json!({"remotePath": "/var/log", "pattern": "(", "regex": true}))
            .fails("INVALID_ARGUMENT");
    }
}

#[test]
fn a_large_log_is_searched_and_tailed_where_it_lies() {
    let host = Host::start();
    host.sh("cd /var/log; (yes ordinary | head -c 100000000; printf '\\nneedle\\n') > big; truncate -s 10G huge; printf '\\nlast\\n' >> huge");
    let relay = Relay::to(host.port);
    let gateway = Gateway::with_server(&(host.login(relay.port) + OBSERVER));
    let mut client = gateway.serve();
    client.call("search-remote", json!({"remotePath": "/var/log/big", "pattern": "needle"})).ok().says("line=11111113");
    assert_eq!(
        client.call("read-file", json!({"remotePath": "/var/log/huge", "tail": 1})).ok().get("content"),
        "last\n"
    );
    assert!(relay.passed() < 200_000);
}
