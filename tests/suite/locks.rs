//! The stop switch.

use serde_json::json;

use crate::lab::{Gateway, Host, UNRESTRICTED, eventually};

#[test]
fn a_lock_denies_the_very_next_call_within_its_scope() {
    let host = Host::start();
    let others = format!("[[server]]\nname = 'db'\n{}[[agent]]\nname = 'bot'\nservers = ['*']", host.login(host.port));
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}{others}"));
    let (mut local, mut bot) = (gateway.serve(), gateway.spawn(&["--as", "bot"]).initialize(None));
    let on_db = json!({"command": "true", "connectionName": "db"});

    gateway.cli(&["lock", "--server", "web"]).exits(0);
    local.run("touch x").fails("LOCKED");
    local.call("read-file", json!({"remotePath": "~/x"})).fails("LOCKED");
    bot.execute(on_db.clone()).stdout();
    gateway.cli(&["lock", "--agent", "bot"]).exits(0);
    gateway.cli(&["unlock", "--server", "web"]).exits(0).says("still locked");
    bot.execute(on_db.clone()).fails("LOCKED");
    local.run("true").stdout();
    gateway.cli(&["unlock"]).exits(0);
    bot.execute(on_db).stdout();

    gateway.cli(&["lock", "--server", "wbe"]).exits(2);
    assert!(!host.has("/srv/app/x"));
    assert_eq!([gateway.records("lock").len(), gateway.records("unlock").len()], [2, 2]);
}

#[test]
fn only_kill_ends_a_running_command() {
    let host = Host::start();
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    let (short, long) = (client.start_run("sleep 1.5; echo done"), client.start_run("sleep 37; touch late"));
    eventually("both to start", || host.runs("sleep 1.5") && host.runs("sleep 37"));
    gateway.cli(&["lock"]).exits(0);
    assert_eq!(client.reply(short).stdout(), "done\n");
    gateway.cli(&["lock", "--kill"]).exits(0);
    assert_eq!(client.reply(long).fails("LOCKED").fields["killConfirmed"], true);
    assert!(!host.runs("sleep 37") && !host.has("/srv/app/late"));
}

#[test]
fn a_lock_stops_a_call_that_has_its_permit_but_has_not_started() {
    let host = Host::start();
    host.put("/home/deploy/.bashrc", "until [ -e /srv/go ]; do sleep 0.01; done");
    let gateway = Gateway::on(&host, UNRESTRICTED);
    let mut client = gateway.serve();
    let id = client.start_run("touch x");
    eventually("its shell to be starting", || host.runs("bash -c"));
    gateway.cli(&["lock"]).exits(0);
    host.put("/srv/go", "");
    client.reply(id).fails("LOCKED");
    assert!(!host.has("/srv/app/x"));
}

#[test]
fn locking_works_while_the_config_is_broken() {
    let gateway = Gateway::offline(UNRESTRICTED);
    let mut client = gateway.serve();
    gateway.edit_config(|config| config + "blacklst = ['(']\noops = [");
    gateway.cli(&["lock"]).exits(0);
    client.run("true").fails("LOCKED");
}
