//! Changed files are put in force whole, or not at all.

use serde_json::json;

use crate::lab::{Gateway, Host, OBSERVER, eventually};

#[test]
fn a_good_change_comes_into_force_on_the_same_connection() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    client.run("uname").stdout();
    gateway.edit_config(|config| config + "blacklist = ['^uname']\n[[template]]\nname = 't'\ncommand = 'id'");
    eventually("the blacklist", || client.run("uname").is_error);
    gateway.write(
        "rules/new.cedar",
        r#"forbid (principal, action == Action::"run", resource) when { context.program == "df" };"#,
    );
    eventually("the new Cedar file", || client.run("df").is_error);
    client.call("run-template", json!({"template": "t"})).stdout();
    assert_eq!(
        client.heard.iter().filter(|message| message["method"] == "notifications/tools/list_changed").count(),
        1
    );
    assert_eq!(gateway.records("reload")[1]["policy"], gateway.records("decision").pop().unwrap()["policy"]);
    assert_eq!(host.sshd_log().matches("Accepted publickey").count(), 1);
}

#[test]
fn a_changed_login_is_used_at_once() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    assert_eq!(client.run("whoami").stdout(), "deploy\n");
    gateway.edit_config(|config| config.replace("'deploy'", "'root'"));
    eventually("the new login", || client.run("whoami").stdout() == "root\n");
    eventually("the old one to close", || !host.runs("sshd: deploy"));
}

#[test]
fn a_broken_change_keeps_the_old_policy_and_says_so() {
    let gateway = Gateway::offline(&format!("{OBSERVER}blacklist = ['^uname']\n"));
    let good = gateway.read("config.toml");
    let mut client = gateway.serve();
    let changes = [
        ("config.toml", good.replace("blacklist", "blacklst"), "did you mean `blacklist`"),
        ("config.toml", "state_dir = 'state'".to_owned(), "no server"),
        ("config.toml", good.replace("'state'", "'elsewhere'").replace("^uname", "^x"), "restart"),
        ("rules/a.cedar", "permit (".to_owned(), "a.cedar"),
    ];
    for (count, (name, text, problem)) in changes.into_iter().enumerate() {
        gateway.write(name, &text);
        eventually("the failed reload", || gateway.records("reload").len() > count);
        assert!(gateway.records("reload")[count]["error"].as_str().unwrap().contains(problem));
        client.run("uname").fails("COMMAND_VALIDATION_FAILED");
    }
    assert!(gateway.read("stderr.log").contains("the old policy stays in force"));
    gateway.write("rules/a.cedar", "");
    gateway.write("config.toml", &good.replace("^uname", "^x"));
    eventually("the mended policy", || {
        client.call("check-policy", json!({"command": "uname"})).get("decision") == "allow"
    });
}

#[test]
fn a_call_that_waited_through_a_reload_is_judged_again() {
    let host = Host::start();
    host.put("/home/deploy/.bashrc", "until [ -e /srv/go ]; do sleep 0.01; done");
    let gateway = Gateway::on(&host, crate::lab::UNRESTRICTED);
    let mut client = gateway.serve();
    let id = client.start_run("touch x");
    eventually("its shell to be starting", || host.runs("bash -c"));
    gateway.edit_config(|config| config + "blacklist = ['touch']");
    eventually("the reload", || !gateway.records("reload").is_empty());
    host.put("/srv/go", "");
    client.reply(id).fails("COMMAND_VALIDATION_FAILED");
    assert!(!host.has("/srv/app/x"));
}
