//! The catalogue, checked against the real programs.

use std::process::Command;

use crate::lab::{BINARY, Exit, Gateway, OBSERVER, project, tools};

#[test]
fn each_entry_claims_what_its_program_is_seen_to_do() {
    let mut trace = Command::new(project("tests/catalogue/trace.py"));
    let traced = Exit::of(trace.arg(BINARY).arg(tools("debian"))).exits(0);
    // Past the test runner's capture, so that every run names the programs that were missing.
    std::io::Write::write_all(&mut std::io::stderr(), traced.output.as_bytes()).unwrap();
}

#[test]
fn flags_are_understood_however_they_are_spelt() {
    let gateway = Gateway::offline(OBSERVER);
    gateway.decides(
        "allow",
        &[
            "sort -rnk2 x",
            "sort --key=2 --rev x",
            "sort x -u",
            "sort -- -o",
            "grep -e -r x",
            "tail -5 x",
            "grep -inC3 a x",
        ],
    );
    gateway.decides(
        "deny",
        &[
            "sort -ro y x",
            "sort -oy x",
            "sort --output=y x",
            "sort --out y x",
            "sort x -o y",
            "sort -- /etc/passwd",
            "uniq x y",
            "grep -e a /etc/passwd",
            "grep -f /etc/passwd x",
            "sed -ni p x",
            "sed --in-pl p x",
            "journalctl --vacuum-s=1M",
            "ps auxe",
            "git log -p",
            "kubectl get secrets",
            "docker inspect x",
        ],
    );
}

#[test]
fn a_whitelisted_downloader_cannot_be_pointed_at_local_files() {
    let gateway = Gateway::offline(&format!("{OBSERVER}whitelist = ['^curl ', '^wget ']"));
    gateway.decides("allow", &["curl -sS -D - -o /dev/null http://localhost/health", "wget -qO- http://localhost/"]);
    gateway.decides(
        "deny",
        &[
            "curl FILE:///etc/passwd",
            "curl file://localhost/etc/passwd",
            "curl '{file,x}:///etc/passwd'",
            "curl -w '%output{/tmp/x}' http://a/",
        ],
    );
}

#[test]
fn a_user_can_add_and_replace_entries_and_their_examples_are_run() {
    let gateway = Gateway::offline(OBSERVER);
    let docs = std::fs::read_to_string(crate::lab::project("docs/catalogue.md")).unwrap();
    let example = docs.split("```toml catalogue\n").nth(1).unwrap().split("```").next().unwrap();
    gateway.write("programs/mine.toml", &format!("{example}\n[uname]\nclass = 'changes'"));
    gateway.edit_config(|config| format!("catalogue = ['programs']\n{config}"));
    gateway.cli(&["policy", "check"]).exits(0);
    gateway.decides("allow", &["appctl st -v --format=json"]);
    gateway.decides("deny", &["appctl dump x", "appctl restart a", "uname"]);
    gateway.write("programs/wrong.toml", "[other]\nexamples.reads = ['other -x']");
    gateway.cli(&["policy", "check"]).exits(1).says("other -x");
}
