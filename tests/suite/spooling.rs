//! A background job keeps its limits and its output on a host that is full, or has other programs.

use serde_json::json;

use crate::lab::*;

fn shrink(host: &Host) {
    host.sh("mount -t tmpfs -o size=64k,uid=4242 lab /home/deploy && mount -t tmpfs -o size=64k,mode=1777 lab /tmp");
}

fn fill(host: &Host, folder: &str) {
    host.sh(&format!("! cat /dev/zero >{folder}/filler"));
}

#[test]
fn a_job_on_a_full_disk_is_refused_or_still_ends_in_time() {
    let host = Host::start();
    shrink(&host);
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve().warmed();
    let mut start = |line: &str| client.execute(json!({"command": line, "background": true, "timeout": 1}));

    start("cat /dev/zero >~/filler; sleep 871").running();
    eventually("the home to be full", || host.runs("sleep 871"));
    start("sleep 872").running();
    eventually("both to end", || !host.runs("sleep 87"));
    fill(&host, "/tmp");
    assert!(start("touch ran; sleep 873").says("has room").is_error);
    assert!(!host.runs("sleep 873") && !host.has("/srv/app/ran"));
}

#[test]
fn a_lock_kills_a_job_on_a_full_disk_and_reports_one_that_it_cannot() {
    let host = Host::with(Options { sudoers: "deploy ALL=(ALL) NOPASSWD: ALL", ..Options::default() });
    shrink(&host);
    fill(&host, "/home/deploy");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let start = |line: &str| gateway.serve().execute(json!({"command": line, "background": true})).running();
    start("sleep 874");
    gateway.cli(&["lock", "--kill"]).exits(0);
    assert!(!host.runs("sleep 874"));

    gateway.cli(&["unlock"]).exits(0);
    start("sudo sh -c 'trap \"\" TERM; touch begun; sleep 875'");
    eventually("it to start", || host.has("/srv/app/begun"));
    gateway.cli(&["lock", "--kill"]).exits(1);
    assert!(host.runs("sleep 875"));
}

#[test]
fn a_lock_does_not_claim_to_have_killed_a_job_that_it_cannot_find() {
    let host = Host::with(Options { sudoers: "deploy ALL=(ALL) NOPASSWD: ALL", ..Options::default() });
    let gateway = Gateway::on(&host, UNRESTRICTED);
    gateway.serve().execute(json!({"command": "sudo sleep 876", "background": true})).running();
    host.sh("rm -r /home/deploy/.sshgate-job-*");
    assert!(gateway.cli(&["lock", "--kill"]).code == 1 || !host.runs("sleep 876"));
}

#[test]
fn a_long_output_keeps_its_end_with_uutils_as_with_gnu() {
    for is_uutils in [true, false] {
        let host = Host::start();
        if is_uutils {
            host.install(&tools("coreutils-0.12.0/bin/coreutils"), "coreutils");
            host.sh("for name in cat dd head sleep tail tee wc; do ln -s coreutils /usr/local/sbin/$name; done");
        }
        let gateway = Gateway::on(&host, UNRESTRICTED);
        let mut client = gateway.serve();
        assert_eq!(client.run("tee --version").stdout().contains("uutils"), is_uutils);
        let job = client.execute(json!({"command": "seq 1700000; seq 1700000 >&2; exit 3", "background": true}));
        let end = client.job(job.get("job"), json!({"wait": 40})).has(json!({"state": "done", "exitCode": 3}));
        assert!(["stdout", "stderr"].iter().all(|name| end.get(name).ends_with("1699999\n1700000\n")), "{}", end.text);
    }
}
