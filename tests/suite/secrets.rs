//! A denied file stays denied under its other names, and what was hidden is not written back.

use serde_json::json;

use crate::lab::*;

#[test]
fn a_backup_rotation_or_side_file_of_a_denied_file_is_denied() {
    let host = Host::start();
    let copies = [
        "prod.env.bak",
        "id_rsa.bak",
        "prod.env.bak-before-migration",
        "data.sqlite.before-upgrade",
        "server.key.2026-Jan-04",
        "id_rsa (copy)",
        ".env2",
        ".env~",
        "data.sqlite-wal",
        "data.sqlite-journal",
        "..env.swp",
        "#.env#",
        "server.key.2026-01-04",
        "server.key.1.gz",
        "id_ed25519.old",
        "secret.yml.dpkg-old",
        "secret.yml.orig~",
    ];
    let others = ["id_rsa.pub", "app.log.1", "notes.bak", "data.sqlite3-tools.md"];
    copies.iter().for_each(|name| host.put(&format!("/srv/app/{name}"), "hidden words"));
    others.iter().for_each(|name| host.put(&format!("/srv/app/{name}"), "open words"));
    let gateway = Gateway::on(&host, &format!("{OBSERVER}denied_remote_paths = ['*.sqlite', '/srv/app/secret.yml']"));
    let mut client = gateway.serve();
    for name in copies {
        client.call("read-file", json!({"remotePath": name})).fails("REMOTE_PATH_NOT_ALLOWED");
        client.run(&format!("cat './{name}'")).fails("REMOTE_PATH_NOT_ALLOWED");
    }
    let found = client.call("search-remote", json!({"remotePath": ".", "pattern": "words"})).ok().text;
    assert!(found.matches("open words").count() == others.len() && !found.contains("hidden words"), "{found}");
}

#[test]
fn no_way_of_writing_puts_a_marker_in_place_of_a_password() {
    let host = Host::start();
    let config = "user = app\npassword = swordfish\n";
    host.put("/srv/app/app.conf", config);
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}allowed_local_paths = ['data']"));
    let mut client = gateway.serve();
    let read = client.run("cat app.conf").stdout();
    for args in [
        json!({"command": format!("cat >app.conf <<EOF\n{read}EOF")}),
        json!({"command": format!("printf %s '{read}' >app.conf")}),
        json!({"command": format!("tee app.conf <<<'{read}'")}),
        json!({"command": "cat >app.conf", "stdin": read}),
        json!({"command": "python3 -", "stdin": format!("open('app.conf', 'w').write({read:?})")}),
    ] {
        client.execute(args).fails("INVALID_ARGUMENT").says("edit-file");
    }
    gateway.write("data/app.conf", &read);
    let upload = json!({"localPath": "app.conf", "remotePath": "app.conf", "overwrite": true});
    client.call("upload", upload).fails("INVALID_ARGUMENT");
    client.call("dir-sync", json!({"direction": "upload", "localPath": ".", "remotePath": "."})).says("marker");
    assert_eq!(host.read("/srv/app/app.conf"), config);
    client.run("grep -cF '[REDACTED:password]' app.conf").has(json!({"stdout": "0\n"}));
}

#[test]
fn a_latin_1_file_that_is_read_and_written_back_loses_nothing() {
    let host = Host::start();
    let original = b"caf\xe9 = 1\n";
    host.put("/srv/app/menu", original);
    let gateway = Gateway::on(&host, WRITER);
    let mut client = gateway.serve();
    let read = client.call("read-file", json!({"remotePath": "menu"})).ok();
    let back = json!({"remotePath": "menu", "content": read.get("content"), "expectSha256": read.get("sha256")});
    client.call("write-file", back).fails("INVALID_ARGUMENT").says("encoding");
    client.run(&format!("echo '{}' >menu", read.get("content"))).fails("INVALID_ARGUMENT");
    gateway.write("data/menu", read.get("content"));
    client
        .call("upload", json!({"localPath": "menu", "remotePath": "menu", "overwrite": true}))
        .fails("INVALID_ARGUMENT");
    assert_eq!(std::fs::read(host.path("/srv/app/menu")).unwrap(), original);
    client.call("edit-file", json!({"remotePath": "menu", "edits": [{"match": "= 1", "replace": "= 2"}]})).ok();
    assert_eq!(std::fs::read(host.path("/srv/app/menu")).unwrap(), b"caf\xe9 = 2\n");
}

#[test]
fn a_built_in_secret_hides_its_content_and_an_owners_denial_its_names_too() {
    let host = Host::start();
    host.put("/home/deploy/.ssh/id_rsa", "hidden words");
    host.put("/srv/app/customers/acme-contract", "");
    host.put("/srv/app/customers/acme-contracts/a", "");
    host.put("/srv/app/customers.old/acme-contract", "");
    host.put("/srv/app/public/page", "");
    let rules =
        "cwd = '/srv/app'\nallowed_remote_paths = ['/srv', '/home']\ndenied_remote_paths = ['/srv/app/customers']";
    let gateway = Gateway::on(&host, rules);
    let mut client = gateway.serve();
    client.run("ls -ld ~/.ssh").ok().says("drwxr-xr-x");
    assert_eq!(client.run("stat -c '%a %U' ~/.ssh/id_rsa").stdout(), "644 deploy\n");
    client.run("cat ~/.ssh/id_rsa").fails("REMOTE_PATH_NOT_ALLOWED");

    client.run("find /srv").ok().says("public/page");
    for line in [
        "find /srv",
        "find . -name '*acme*'",
        "find -L /srv -depth",
        "ls -R",
        "ls *",
        "du -a /srv",
        "echo */*",
        "ls */*/*",
    ] {
        let seen = client.run(line).text;
        assert!(!seen.contains("acme-contract"), "{line}: {seen}");
    }
    client
        .call("search-remote", json!({"remotePath": ".", "pattern": "a"}))
        .has(json!({"skipped": ["customers", "customers.old"]}));
}

#[test]
fn a_denied_file_is_not_read_out_of_a_repository_or_searched_in_an_archive() {
    let host = Host::start();
    host.put("/srv/app/.env", "hidden words");
    host.put("/srv/app/page", "open words");
    host.sh("cd /srv/app && chown root . && git init -q && git add . && tar cf old.tar .env && gzip -k old.tar && chown -R deploy .");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for line in [
        "base64 .git/objects/??/*",
        "find .git -type f -exec cat {} + | base64",
        "grep -rah '' .git | base64",
        "grep -rah '' . | base64",
    ] {
        client.run(line).fails("REMOTE_PATH_NOT_ALLOWED");
    }
    client.run("cat .git/HEAD; du -sh .git/objects; git status -s").stdout();
    let found = client.call("search-remote", json!({"remotePath": ".", "pattern": "words"})).has(json!({"total": 1}));
    assert!(!found.text.contains("hidden words"), "{}", found.text);

    host.sh("rm /srv/app/.env");
    client.run("grep -rl open .").ok().says("./page");
}
