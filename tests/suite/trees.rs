//! `manage-files` and `archive`.

use serde_json::{Value, json};

use crate::lab::{Client, Gateway, Host, Reply, WRITER};

fn manage(client: &mut Client, action: &str, path: &str, mut more: Value) -> Reply {
    (more["action"], more["remotePath"]) = (action.into(), path.into());
    client.call("manage-files", more)
}

fn site(host: &Host) {
    host.put("/srv/app/site/a.log", "a");
    host.put("/srv/app/site/sub/b c.log", vec![b'b'; 600_000]);
    host.put("/srv/app/site/sub/run.sh", "");
    host.link("/srv/app/site/link", "sub/run.sh");
    host.sh("cd /srv/app/site; chmod 750 sub/run.sh; mkdir empty; chown deploy: empty");
}

#[test]
fn files_are_made_copied_moved_chmodded_and_deleted() {
    let host = Host::start();
    site(&host);
    let gateway = Gateway::on(&host, WRITER);
    let client = &mut gateway.serve();
    manage(client, "mkdir", "x/y/z", json!({"mode": "0700"})).ok();
    manage(client, "copy", "site", json!({"destination": "x/copy"})).ok();
    assert_eq!(
        host.sh("cd /srv/app; diff -r --no-dereference site x/copy; stat -c %a x/y/z x/copy/sub/run.sh"),
        "700\n750\n"
    );
    manage(client, "copy", "site", json!({"destination": "x/copy"})).fails("ALREADY_EXISTS");
    manage(client, "copy", "site", json!({"destination": "site/in"})).fails("INVALID_ARGUMENT");
    manage(client, "copy", "site/a.log", json!({"destination": "one"})).ok();
    manage(client, "move", "one", json!({"destination": "site/a.log"})).fails("ALREADY_EXISTS");
    manage(client, "move", "one", json!({"destination": "site/a.log", "overwrite": true})).ok();
    manage(client, "move", "x/copy", json!({"destination": "moved"})).ok();
    manage(client, "chmod", "moved", json!({"mode": "600", "glob": "*.log", "recursive": true})).ok();
    assert_eq!(host.sh("cd /srv/app/moved; stat -c %a a.log sub/*"), "600\n600\n750\n");

    let before = host.snapshot();
    manage(client, "delete", "moved", json!({})).fails("INVALID_ARGUMENT").says("recursive");
    manage(client, "delete", "moved", json!({"recursive": true}))
        .ok()
        .says("dryRun=true")
        .says("/srv/app/moved/sub/run.sh");
    assert_eq!(
        manage(client, "delete", "moved", json!({"glob": "*.log"})).ok().fields["paths"],
        json!(["/srv/app/moved/a.log"])
    );
    assert_eq!(host.snapshot(), before);
    manage(client, "delete", "site/link", json!({})).ok();
    manage(client, "delete", "moved", json!({"recursive": true, "dryRun": false})).ok();
    assert!(!host.has("/srv/app/moved") && !host.has("/srv/app/site/link") && host.has("/srv/app/site/sub/run.sh"));
}

#[test]
fn a_denied_file_does_not_get_out_and_a_link_leads_nothing_outside() {
    let host = Host::start();
    host.put("/srv/app/site/ok", "ok");
    host.put("/srv/app/site/.env", "canary");
    host.put("/srv/outside/file", "canary");
    host.put("/srv/app/holder/ok", "");
    host.link("/srv/app/site/out", "../../outside");
    host.link("/srv/app/holder/out", "../../outside");
    let gateway = Gateway::on(&host, WRITER);
    let client = &mut gateway.serve();
    let before = host.snapshot();
    for (action, path, more) in [
        ("copy", "site/.env", json!({"destination": "plain"})),
        ("copy", "site/out/file", json!({"destination": "plain"})),
        ("copy", "site/ok", json!({"destination": "site/out/new"})),
        ("move", "site", json!({"destination": "elsewhere"})),
        ("move", "site/ok", json!({"destination": "site/id_rsa"})),
        ("delete", "site", json!({"recursive": true, "dryRun": false})),
        ("delete", "holder/out/", json!({"recursive": true, "dryRun": false})),
        ("delete", "holder/out", json!({"glob": "*", "dryRun": false})),
        ("chmod", "holder/out", json!({"mode": "777"})),
        ("mkdir", "holder/out/new", json!({})),
    ] {
        manage(client, action, path, more).fails("REMOTE_PATH_NOT_ALLOWED");
    }
    assert_eq!(host.snapshot(), before);
    assert_eq!(
        manage(client, "copy", "site", json!({"destination": "copy"})).ok().fields["skipped"],
        json!([".env", "out"])
    );
    assert_eq!(
        client.call("archive", json!({"action": "create", "remotePath": "site", "archivePath": "s.tar"})).ok().fields["skipped"],
        json!([".env", "out"])
    );
    manage(client, "chmod", "holder", json!({"mode": "700", "recursive": true})).ok();
    manage(client, "delete", "holder", json!({"recursive": true, "dryRun": false})).ok();
    assert_eq!(
        host.sh("cd /srv/app; ls -A copy; tar tf s.tar; stat -c %a /srv/outside /srv/outside/file"),
        "ok\nok\n755\n644\n"
    );
}

#[test]
fn archives_agree_with_the_real_programs() {
    let host = Host::start();
    site(&host);
    let gateway = Gateway::on(&host, WRITER);
    let mut client = gateway.serve();
    let mut archive = |action: &str, folder: &str, name: &str| {
        client.call("archive", json!({"action": action, "remotePath": folder, "archivePath": name}))
    };
    for (name, unpack) in [("a.tar", "tar xf"), ("a.tar.gz", "tar xzf"), ("a.zip", "unzip -q")] {
        assert_eq!(archive("create", "site", name).ok().fields["files"], 4);
        archive("create", "site", name).fails("ALREADY_EXISTS");
        assert_eq!(archive("extract", &format!("deep/{name}"), name).ok().fields["bytes"], 600_001);
        archive("extract", &format!("deep/{name}"), name).fails("ALREADY_EXISTS");
        let compare = format!(
            "mkdir /tmp/{name} && cd /tmp/{name} && {unpack} /srv/app/{name} && for copy in . /srv/app/deep/{name}; do diff -r --no-dereference /srv/app/site $copy; stat -c %a $copy/sub/run.sh; done"
        );
        assert_eq!(host.sh(&compare), "750\n750\n");
    }
    host.sh("cd /srv/app/site && ln a.log hard && touch $(printf %0200d 1) && tar czf ../real.tgz . && echo junk > ../junk.zip");
    archive("extract", "real", "real.tgz").ok();
    assert_eq!(host.sh("cd /srv/app; diff -r --no-dereference site real"), "");
    archive("extract", "junk", "junk.zip").fails("INVALID_ARGUMENT");
}

#[test]
fn one_bad_member_stops_the_whole_extraction() {
    let host = Host::start();
    host.put("/srv/outside/kept", "");
    let makers = [
        "tar cf $t ok --transform 's|^f|../outside/f|' -P f",
        "tar cf $t ok --transform 's|^f|/srv/outside/f|' -P f",
        "ln -s ../../outside l && tar cf $t ok l",
        "ln -s . l && ln -s l/.. m && tar cf $t ok l m",
        "ln -s ok l && tar cf $t l && tar rf $t --transform 's|^f|l/f|' f",
        "chmod u+s f && tar cf $t ok f",
        "mknod d c 1 3 && tar cf $t ok d",
        "mv f .env && tar cf $t ok .env",
    ];
    for (n, maker) in makers.iter().enumerate() {
        host.sh(&format!("mkdir /tmp/{n} && cd /tmp/{n} && touch ok f && t=/srv/app/{n}.tar && {maker}"));
    }
    let gateway = Gateway::on(&host, WRITER);
    let mut client = gateway.serve();
    let before = host.snapshot();
    for n in 0..makers.len() {
        client
            .call("archive", json!({"action": "extract", "remotePath": "out", "archivePath": format!("{n}.tar")}))
            .fails("REMOTE_PATH_NOT_ALLOWED");
    }
    assert_eq!(host.snapshot(), before);

    host.sh("cd /tmp && mkdir sub && touch sub/f && tar cf /srv/app/plain.tar sub && install -d -o deploy /srv/app/out && ln -s /srv/outside /srv/app/out/sub");
    client
        .call(
            "archive",
            json!({"action": "extract", "remotePath": "out", "archivePath": "plain.tar", "overwrite": true}),
        )
        .ok();
    assert!(host.has("/srv/app/out/sub/f") && !host.has("/srv/outside/f"));
}

#[test]
fn odd_trees_and_archives_are_refused_or_carried_faithfully() {
    let host = Host::start();
    host.sh(
        r#"cd /srv/app && mkdir -p "odd/$(printf 'caf\351')" plain && mkfifo pipe && touch plain/PKG-INFO 'plain/a\b' private public &&
        chmod 600 private plain/PKG-INFO && tar czf damaged.tgz plain && printf XXXX | dd of=damaged.tgz conv=notrunc bs=1 seek=$(($(stat -c %s damaged.tgz) - 8)) &&
        chown -R deploy: ."#,
    );
    let gateway = Gateway::on(&host, WRITER);
    let client = &mut gateway.serve();
    manage(client, "move", "odd", json!({"destination": "moved"})).fails("REMOTE_PATH_NOT_ALLOWED");
    manage(client, "copy", "pipe", json!({"destination": "copied"})).fails("INVALID_ARGUMENT");
    manage(client, "copy", "public", json!({"destination": "private", "overwrite": true})).ok();
    let mut archive = |action: &str, folder: &str, name: &str| {
        client.call("archive", json!({"action": action, "remotePath": folder, "archivePath": name}))
    };
    archive("extract", "out", "damaged.tgz").fails("INVALID_ARGUMENT");
    archive("create", "plain", "p.tar").ok();
    archive("extract", "out", "p.tar").ok();
    assert_eq!(host.sh("cd /srv/app; diff -r plain out; stat -c %a private p.tar"), "600\n600\n");
}
