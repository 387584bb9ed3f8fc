//! The ways to a PostgreSQL: several hosts, a standby, TLS, a pooler and a rotated password.

use std::net::TcpListener;

use serde_json::json;

use crate::lab::*;

fn with_store(host: &Host, url: &str) -> Gateway {
    Gateway::on(host, &format!("{UNRESTRICTED}[store]\nurl = {url}\n"))
}

fn url(ports: &[u16], query: &str) -> String {
    let hosts: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("'postgres://postgres:{STORE_PASSWORD}@{}/postgres{query}'", hosts.join(","))
}

#[test]
fn a_lagging_standby_lets_nothing_past_a_lock() {
    let (host, primary) = (Host::start(), Postgres::start());
    let operator = with_store(&host, &url(&[primary.port], ""));
    operator.serve().run("true").stdout();
    let standby = primary.standby();
    standby.sql("SELECT pg_wal_replay_pause()");
    operator.cli(&["lock"]).exits(0);

    with_store(&host, &url(&[standby.port, primary.port], "")).serve().run("touch made").fails("LOCKED");
    let alone = with_store(&host, &url(&[standby.port], ""));
    alone.serve().run("touch made").fails("STORE_UNAVAILABLE");
    alone.cli(&["approvals", "list"]).says("standby");
    assert!(!host.has("/srv/app/made"));

    // After a failover the same process finds the new primary.
    let gateway = with_store(&host, &url(&[standby.port, primary.port], ""));
    let mut client = gateway.serve();
    client.run("true").fails("LOCKED");
    standby.sql("SELECT pg_wal_replay_resume()");
    let written = primary.sql("SELECT pg_current_wal_lsn()");
    eventually("the standby to catch up", || {
        standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'")) == "t"
    });
    primary.control("stop");
    standby.control("promote");
    gateway.cli(&["unlock"]).exits(0);
    eventually("a call to pass", || !client.run("true").is_error);
}

#[test]
fn a_silent_first_host_is_passed_over() {
    let (host, database) = (Host::start(), Postgres::start());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = [silent.local_addr().unwrap().port(), free_port(), database.port];
    with_store(&host, &url(&ports, "?target_session_attrs=primary")).serve().run("true").stdout();
    with_store(&host, &url(&ports, "?target_session_attrs=standby"))
        .cli(&["approvals", "list"])
        .says("target_session_attrs");
}

#[test]
fn a_rotated_password_file_is_read_again() {
    let (host, database) = (Host::start(), Postgres::start());
    let gateway = with_store(&host, "{ file = 'url' }");
    gateway.write("url", &database.url(database.port));
    gateway.sh("chmod 600 url");
    let mut client = gateway.serve();
    client.run("true").stdout();
    database.sql("ALTER ROLE postgres PASSWORD 'rotated-77'");
    gateway.write("url", &database.url(database.port).replace(STORE_PASSWORD, "rotated-77"));
    database.control("restart");
    eventually("a call to pass", || !client.run("true").is_error);
}

#[test]
fn sslrootcert_names_the_only_authority_that_counts() {
    let (host, database) = (Host::start(), Postgres::start());
    let [own, other] = [(); 2].map(|()| Gateway::offline(""));
    [&own, &other].into_iter().for_each(Gateway::make_certificate);
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| own.read(name));
    database.sh(&format!("umask 77; echo '{certificate}' >data/server.crt; echo '{key}' >data/server.key")).exits(0);
    database.sql("ALTER SYSTEM SET ssl = on");
    database.control("restart");
    let trusting = |authority: &Gateway| {
        let query = format!("?sslmode=verify-full&sslrootcert={}", authority.path("ca.pem").display());
        with_store(&host, &url(&[database.port], &query))
    };
    trusting(&own).serve().run("true").stdout();
    let settings = format!(
        "host=127.0.0.1 port = {}\nuser=postgres password='{STORE_PASSWORD}'\nsslmode='verify-full' \
         target_session_attrs='read-write'\nsslrootcert='{}'\n",
        database.port,
        own.path("ca.pem").display()
    );
    with_store(&host, &format!("{settings:?}")).serve().run("true").stdout();
    trusting(&other).serve().run("touch made").fails("STORE_UNAVAILABLE");
    trusting(&other).cli(&["approvals", "list"]).says("certificate");
    assert!(!host.has("/srv/app/made"));
}

#[test]
fn a_pooler_in_transaction_mode_loses_no_call() {
    let (host, database) = (Host::start(), Postgres::start());
    let (_pooler, port) = database.pooler();
    let rules = format!("{OPERATOR}[store]\nurl = {}\n", url(&[port], ""));
    let gateways = [(); 2].map(|()| Gateway::on(&host, &rules));
    let mut clients = gateways.each_ref().map(Gateway::serve);
    for round in 0..10 {
        let call =
            |n: usize| json!({"command": if n % 4 < 2 { "true".to_owned() } else { format!("hostname h{round}-{n}") }});
        let calls: Vec<_> = (0..16).map(|n| (n, clients[n % 2].start_call("execute-command", call(n)))).collect();
        for (n, id) in calls {
            let reply = clients[n % 2].reply(id);
            assert_eq!(reply.get("code"), if n % 4 < 2 { "" } else { "APPROVAL_PENDING" }, "{}", reply.text);
        }
    }
    gateways[0].cli(&["lock"]).exits(0);
    clients[1].run("true").fails("LOCKED");
}
