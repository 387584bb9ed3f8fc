//! Secrets stay out of results and the log.

use serde_json::json;

use crate::lab::labelled::Score;
use crate::lab::{Gateway, Host, OBSERVER};

#[test]
fn secrets_are_hidden_in_results_errors_and_records() {
    let host = Host::start();
    let key = host.read("/id");
    let text = format!("a configured-one b\nacme_00ff\ndb_password = swordfish\nghp_{}\n{key}end\n", "x1".repeat(18));
    host.put("/srv/app/notes", &text);
    let gateway = Gateway::on(
        &host,
        &format!("{OBSERVER}sudo_password = 'configured-one'\n[redact]\npatterns = ['acme_[0-9a-f]+']"),
    );
    let mut client = gateway.serve();
    let expected = "a [REDACTED:secret] b\n[REDACTED:pattern]\ndb_password = [REDACTED:password]\n[REDACTED:token]\n[REDACTED:private-key]\nend\n";
    assert_eq!(client.run("cat notes").stdout(), expected);
    assert_eq!(client.call("read-file", json!({"remotePath": "notes"})).get("content"), expected);
    let mut seen =
        client.execute(json!({"command": "made-up configured-one", "stdin": text, "reason": "acme_00ff"})).text;
    for offset in (0..text.len()).step_by(7) {
        seen += client.call("read-file", json!({"remotePath": "notes", "offset": offset, "length": 7})).get("content");
    }
    seen += &(gateway.log_text() + &gateway.read("stderr.log"));
    for secret in ["configured-one", "acme_00ff", "swordfish", "x1x1x1", &key.lines().nth(2).unwrap()[..20]] {
        assert!(!seen.contains(secret), "{secret}");
    }
}

#[test]
fn a_secret_across_the_cut_of_a_long_output_is_hidden_too() {
    let host = Host::start();
    host.put(
        "/srv/app/long",
        format!("{}configured-one{}configured-one{}", ".".repeat(8185), ".".repeat(90_000), ".".repeat(8185)),
    );
    let gateway = Gateway::on(&host, &format!("{OBSERVER}sudo_password = 'configured-one'"));
    let output = gateway.serve().run("cat long").stdout();
    assert!(output.matches("[REDACTED:secret]").count() == 2 && !output.contains("config") && !output.contains("-one"));
}

#[test]
fn code_dressed_as_a_secret_still_shows_in_the_log() {
    let gateway = Gateway::offline(OBSERVER);
    gateway.serve().run("python3 -c '#-----BEGIN PRIVATE KEY-----\nfirst()\npassword=\"x\";second()' password=x;third");
    let logged = gateway.records("decision")[0]["args"].to_string();
    assert!(["first()", "second()", "third"].iter().all(|code| logged.contains(code)), "{logged}");
}

#[test]
fn neither_a_search_nor_a_diff_shows_what_a_read_hides() {
    let host = Host::start();
    let key = host.read("/id");
    host.put("/srv/app/notes", format!("password = swordfish\n{key}"));
    let gateway = Gateway::on(&host, crate::lab::WRITER);
    let mut client = gateway.serve();
    let edits = json!([{"match": "password =", "replace": "x"}, {"match": "-----BEGIN", "delete": true}, {"match": "-----END", "delete": true}]);
    let seen = client.call("search-remote", json!({"remotePath": "notes", "pattern": "A"})).ok().text
        + &client.call("edit-file", json!({"remotePath": "notes", "edits": edits, "dryRun": true})).ok().text;
    assert!(!seen.contains("swordfish") && !seen.contains(key.lines().nth(2).unwrap()), "{seen}");
}

#[test]
fn secrets_in_the_usual_syntaxes_are_hidden_and_all_else_stays() {
    let score = Score::of_folder(&crate::lab::project("tests/redaction"));
    assert!(score.secrets > 200 && score.other_lines > 400, "{score:?}");
    assert_eq!(score.damaged, Vec::<String>::new());
    // Only the block around it, some lines up, tells this one from an id.
    assert!(matches!(&score.leaked[..], [line] if line.starts_with("  agent = ")), "{:?}", score.leaked);
}

#[test]
fn secrets_are_hidden_in_configs_process_lists_and_coloured_matches() {
    let host = Host::start();
    let settings = "DB_PASS=sw0rdfish\nrequirepass sw0rdfish\ndefine('DB_PASSWORD', 'sw0rdfish');\n\
                    url = https://sw0rdfishsw0rdfishsw0rdfish12345@git.example.com/a.git\npassword = sw0rdfish\n";
    host.put("/srv/app/settings", settings);
    host.plant("mysql", "sleep 891");
    host.sh("setsid /usr/local/sbin/mysql -uroot -psw0rdfish >/dev/null 2>&1 &");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for (line, markers) in [("cat settings", 5), ("grep --color=always -ni -e pass -e git settings", 5), ("ps aux", 1)]
    {
        let output = client.run(line).stdout();
        assert!(!output.contains("rdfish") && output.matches("[REDACTED:").count() == markers, "{output}");
    }
}

#[test]
fn code_rules_and_logs_that_only_mention_a_secret_stay_as_they_are() {
    let host = Host::start();
    let text = "token = lexer.advance()\n%ops ALL=(root) NOPASSWD: /usr/bin/uptime\n{\"token\":null,\"level\":\"x\"}\n\
                12:00 error: expected -----BEGIN RSA PRIVATE KEY----- in the file\n12:01 retrying\n";
    host.put("/srv/app/mixed", text);
    assert_eq!(Gateway::on(&host, OBSERVER).serve().run("cat mixed").stdout(), text);
}
