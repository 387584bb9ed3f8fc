//! Keys, certificates, second factors and old algorithms.

use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;

use crate::lab::*;

/// With no credential, and with known_hosts in place of a pinned key.
pub fn bare(host: &Host, settings: &str) -> Gateway {
    let gateway =
        Gateway::with_server(&format!("host = '127.0.0.1'\nport = {}\nusername = 'deploy'\n{settings}", host.port));
    gateway.write(".ssh/known_hosts", &host.known());
    gateway
}

pub fn start_agent(gateway: &Gateway) -> Daemon {
    let socket = gateway.path("agent");
    Daemon::start(Command::new("ssh-agent").env("SSH_ASKPASS", "/bin/false").args(["-D", "-a"]).arg(&socket), || {
        UnixStream::connect(&socket).is_ok()
    })
}

fn authorize(host: &Host, gateway: &Gateway, key: &str) {
    host.put("/etc/lab/authorized", gateway.read(&format!("{key}.pub")));
}

#[test]
fn every_usual_kind_and_form_of_key_logs_in_at_the_first_try() {
    let host = Host::start();
    let forms = [
        "-t ed25519",
        "-t ecdsa -b 384",
        "-t ecdsa -m PEM",
        "-t ecdsa -m PKCS8",
        "-t rsa -b 2048",
        "-t rsa -b 2048 -m PEM",
        "-t rsa -b 2048 -m PKCS8",
    ];
    for (form, passphrase) in forms.iter().flat_map(|form| [(form, ""), (form, "open sesame")]) {
        let gateway = bare(&host, "private_key = 'key'\npassphrase = 'open sesame'");
        gateway.sh(&format!("ssh-keygen -q -a 2 {form} -N '{passphrase}' -f key && sed -i 's/$/\\r/' key"));
        authorize(&host, &gateway, "key");
        let reply = gateway.serve().run("true");
        assert!(!reply.is_error, "{form} '{passphrase}': {}", reply.text);
    }
    assert!(!host.sshd_log().contains("Failed"));
}

#[test]
fn a_locked_key_is_used_through_the_agent_or_said_to_be_encrypted() {
    let host = Host::with(Options { sshd: "MaxAuthTries 2", ..Options::default() });
    let gateway = bare(&host, "");
    let _agent = start_agent(&gateway);
    gateway.sh("for n in 1 2 3 4; do ssh-keygen -q -t ed25519 -N '' -f other$n; done; ssh-keygen -q -t rsa -b 2048 -N '' -f key");
    gateway.write(
        ".ssh/config",
        &format!("IdentityFile {:?}\nIdentityAgent {:?}\n", gateway.path("key"), gateway.path("agent")),
    );
    authorize(&host, &gateway, "key");
    gateway.sh("mv key away");
    let absent = format!("no IdentityFile exists ({})", gateway.path("key").display());
    gateway.serve().run("true").fails("SSH_AUTHENTICATION_MISSING").says(&absent);
    gateway.sh("mv away key; cp key plain; ssh-keygen -q -p -a 2 -N sesame -f key");
    gateway.serve().run("true").fails("SSH_AUTHENTICATION_MISSING").says("is encrypted");
    gateway.sh("SSH_AUTH_SOCK=agent ssh-add -q other1 other2 other3 other4 plain");
    gateway.serve().run("true").stdout();
    assert!(!host.sshd_log().contains("Failed"));
}

#[test]
fn a_link_lost_during_login_is_no_refusal_but_a_host_that_has_had_enough_tries_is() {
    let cuts = "AuthorizedKeysCommandUser root\nAuthorizedKeysCommand /bin/sh -c 'kill -KILL $PPID'";
    for (sshd, code, words) in
        [(cuts, "SSH_CONNECTION_FAILED", "was lost"), ("MaxAuthTries 1", "SSH_AUTHENTICATION_MISSING", "was refused")]
    {
        let host = Host::with(Options { sshd, ..Options::default() });
        for login in ["private_key = 'key'", "private_key = 'key'\nagent = './gone'"] {
            let gateway = bare(&host, login);
            keygen(&gateway.path("key"), "ed25519", "");
            gateway.serve().run("true").fails(code).says(words).has(json!({"retriable": sshd == cuts}));
        }
    }
}

#[test]
fn a_password_that_a_lost_link_left_unanswered_is_tried_again() {
    let host = with_pam("password", "pam_exec.so quiet /bin/sh /etc/lab/cut\nauth required pam_unix.so");
    host.put("/etc/lab/cut", "[ -e /root/was-cut ] || { : >/root/was-cut; kill -KILL $PPID; }");
    let gateway = bare(&host, &format!("password = '{PASSWORD}'"));
    let mut client = gateway.serve();
    client.run("true").fails("SSH_CONNECTION_FAILED");
    eventually("the next login", || client.run("true").fields["exitCode"] == 0);
}

#[test]
fn an_agent_that_will_not_sign_is_named_as_the_cause() {
    let host = Host::start();
    let gateway = bare(&host, "agent = './agent'");
    let _agent = start_agent(&gateway);
    // Its askpass declines the confirmation that `-c` demands.
    gateway.sh(&format!("SSH_AUTH_SOCK=agent ssh-add -q -c {}", host.key().display()));
    gateway.serve().run("true").fails("SSH_AUTHENTICATION_MISSING").says("the agent did not sign");
}

#[test]
fn a_user_certificate_logs_in_from_a_file_or_from_the_agent() {
    let host = Host::with(Options { sshd: "TrustedUserCAKeys /etc/lab/users.pub", ..Options::default() });
    for kind in ["ed25519", "rsa -b 2048"] {
        let gateway = bare(&host, "private_key = 'key'");
        gateway.sh(&format!("ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -t {kind} -N '' -f key"));
        host.put("/etc/lab/users.pub", gateway.read("ca.pub"));
        gateway.serve().run("true").fails("SSH_AUTHENTICATION_MISSING");
        gateway.sh("ssh-keygen -q -s ca -I test -n deploy key.pub");
        gateway.serve().run("true").stdout();
        let _agent = start_agent(&gateway);
        gateway.edit_config(|config| config.replace("private_key = 'key'", "agent = './agent'"));
        gateway.serve().run("true").fails("SSH_AUTHENTICATION_MISSING").says("the agent holds no key");
        gateway.sh("SSH_AUTH_SOCK=agent ssh-add -q key; rm key*");
        gateway.serve().run("true").stdout();
    }
}

#[test]
fn a_host_certificate_counts_only_for_its_name_time_and_unrevoked_authority() {
    let host = Host::with(Options { sshd: "HostCertificate /srv/host-cert.pub", ..Options::default() });
    let gateway = bare(&host, &format!("private_key = {:?}", host.key()));
    host.put("/srv/host.pub", host.public_key("host"));
    let authority = keygen(&gateway.path("ca"), "ed25519", "");
    let trusted = format!("@cert-authority [127.0.0.*]:* {authority}\n");
    for (signing, known_hosts, code) in [
        ("-h -n 127.0.0.1", trusted.clone(), ""),
        ("-h -n 'elsewhere,127.0.*.?'", trusted.clone(), ""),
        ("-h -n '128.*'", trusted.clone(), "HOST_KEY_UNKNOWN"),
        ("-h -n elsewhere", trusted.clone(), "HOST_KEY_UNKNOWN"),
        ("-h -n 127.0.0.1 -V -2d:-1d", trusted.clone(), "HOST_KEY_UNKNOWN"),
        ("-h -n 127.0.0.1", format!("@cert-authority *.example.com {authority}"), "HOST_KEY_UNKNOWN"),
        ("-h -n 127.0.0.1", format!("{trusted}@revoked * {authority}"), "HOST_KEY_CHANGED"),
        ("-h -n 127.0.0.1", format!("{trusted}@revoked * {}", host.public_key("host")), "HOST_KEY_CHANGED"),
        ("-h -n elsewhere", trusted.clone() + &host.known(), ""),
    ] {
        // sshd reads its certificate anew for each connection.
        gateway.sh(&format!("ssh-keygen -q -s ca -I test {signing} {}", host.path("/srv/host.pub").display()));
        gateway.write(".ssh/known_hosts", &known_hosts);
        let reply = gateway.serve().run("true");
        assert_eq!(reply.get("code"), code, "{signing} {known_hosts}: {}", reply.text);
    }
    gateway.sh(&format!("ssh-keygen -q -s ca -I test -h -n 127.0.0.1 {}", host.path("/srv/host.pub").display()));
    gateway.write(".ssh/known_hosts", &format!("{trusted}@revoked *  {}", host.read("/srv/host-cert.pub")));
    gateway.serve().run("true").fails("HOST_KEY_CHANGED");

    gateway.write(".ssh/known_hosts", &format!("@cert-authority * {}", keygen(&gateway.path("rsa"), "rsa", "")));
    for (signature, code) in [("ssh-rsa", "HOST_KEY_UNKNOWN"), ("rsa-sha2-512", "")] {
        gateway.sh(&format!(
            "ssh-keygen -q -s rsa -t {signature} -I test -h -n 127.0.0.1 {}",
            host.path("/srv/host.pub").display()
        ));
        assert_eq!(gateway.serve().run("true").get("code"), code);
    }
    assert_eq!(host.logins(), 4);
}

fn with_pam(methods: &str, module: &str) -> Host {
    let sshd = format!("UsePAM yes\nKbdInteractiveAuthentication yes\nAuthenticationMethods {methods}");
    let host = Host::with(Options { sshd: &sshd, ..Options::default() });
    host.put(
        "/etc/pam.d/sshd",
        format!("auth required {module}\naccount required pam_permit.so\nsession required pam_permit.so\n"),
    );
    host
}

#[test]
fn a_second_factor_is_an_empty_round_or_the_operators_code() {
    let host = with_pam("publickey,keyboard-interactive", "pam_permit.so");
    Gateway::on(&host, "").serve().run("true").stdout();

    // The secret and its first code are those of RFC 4226.
    let host = with_pam("publickey,keyboard-interactive", "pam_oath.so usersfile=/etc/lab/oath window=1");
    host.put("/etc/lab/oath", "HOTP deploy - 3132333435363738393031323334353637383930\n");
    Gateway::on(&host, "").serve().run("true").fails("SSH_AUTHENTICATION_MISSING").says("a second factor is needed");
    let gateway = Gateway::on(&host, "one_time_code = { command = ['cat', 'code'] }");
    gateway.write("code", "111111");
    let mut client = gateway.serve();
    client.run("true").fails("SSH_AUTHENTICATION_MISSING");
    client.run("true").says("not sent again");
    gateway.write("code", "755224");
    let calls: Vec<u64> = (0..20).map(|_| client.start_run("sleep 0.3")).collect();
    calls.into_iter().for_each(|call| drop(client.reply(call).stdout()));
    assert_eq!(host.logins(), 1);
}

#[test]
fn a_password_answers_a_prompt_too_and_a_refused_one_is_never_sent_again() {
    for methods in ["keyboard-interactive", "any"] {
        let host = with_pam(methods, "pam_exec.so expose_authtok quiet /bin/sh /etc/lab/check");
        host.put(
            "/etc/lab/check",
            "[ $PAM_TYPE = auth ] || exit 0; echo >>/tmp/tries; tr -d '\\0' | grep -qx right-word",
        );
        host.put("/etc/pam.d/sshd", host.read("/etc/pam.d/sshd") + "auth optional pam_permit.so\n");
        let gateway = bare(&host, "password = { file = 'password' }\ntry_keyboard = true");
        gateway.write("password", "wrong-word");
        let mut client = gateway.serve();
        (0..3).for_each(|_| drop(client.run("true").fails("SSH_AUTHENTICATION_MISSING")));
        assert_eq!(host.read("/tmp/tries"), "\n", "{methods}");
        gateway.write("password", "right-word");
        client.run("true").stdout();
    }
}

#[test]
fn old_algorithms_need_an_opt_in_that_weakens_no_other_server() {
    let sshd = "HostKey /etc/lab/host-rsa\nHostKeyAlgorithms ssh-rsa\nKexAlgorithms diffie-hellman-group14-sha1\nCiphers aes128-cbc\nMACs hmac-sha1";
    let host = Host::with(Options { sshd, ..Options::default() });
    let login = host.login(host.port).replace(&host.public_key("host"), &host.public_key("host-rsa"));
    for backend in ["builtin", "openssh"] {
        let gateway = Gateway::with_server(&format!("{login}legacy_algorithms = true\nbackend = '{backend}'"));
        gateway.add_server("strict", &login, &format!("backend = '{backend}'"));
        let mut client = gateway.serve();
        client.run("true").stdout();
        let strict = client.execute(serde_json::json!({"command": "true", "connectionName": "strict"}));
        strict.fails("SSH_CONNECTION_FAILED").says("diffie-hellman-group14-sha1");
    }
    assert_eq!(host.logins(), 2);
}

#[test]
fn a_gateway_with_almost_no_environment_finds_its_keys_or_names_what_is_missing() {
    let host = Host::start();
    let gateway = bare(&host, "");
    let call = || {
        let mut command = gateway.command(&["call", "execute-command", r#"{"command": "true"}"#]);
        Exit::of(command.env("PATH", "/none").env_remove("USER"))
    };
    call().exits(1).says("SSH_AUTH_SOCK is not set");
    gateway.sh(&format!("cp {} .ssh/id_ed25519", host.key().display()));
    call().exits(0);
    gateway.write(".ssh/config", "");
    call().exits(1).says("`ssh` cannot be run");
}

#[test]
fn a_wrong_code_does_not_ban_the_password_that_went_with_it() {
    let modules = "pam_unix.so nodelay\nauth required pam_oath.so usersfile=/etc/lab/oath window=1";
    let host = with_pam("keyboard-interactive", modules);
    host.put("/etc/lab/oath", "HOTP deploy - 3132333435363738393031323334353637383930\n");
    let gateway = bare(&host, &format!("password = '{PASSWORD}'\none_time_code = {{ file = 'code' }}"));
    gateway.write("code", "111111");
    let mut client = gateway.serve();
    client.run("true").fails("SSH_AUTHENTICATION_MISSING");
    gateway.write("code", "755224");
    client.run("true").stdout();
}

#[test]
fn an_rsa_key_signs_as_the_host_advertises_and_a_code_may_come_from_the_environment() {
    let host = Host::with(Options {
        sshd: "PubkeyAcceptedAlgorithms rsa-sha2-256,rsa-sha2-512\nMaxAuthTries 1",
        ..Options::default()
    });
    let gateway = bare(&host, "private_key = 'key'");
    gateway.sh("ssh-keygen -q -t rsa -b 2048 -N '' -f key");
    authorize(&host, &gateway, "key");
    gateway.serve().run("true").stdout();

    let host = with_pam("publickey,keyboard-interactive", "pam_oath.so usersfile=/etc/lab/oath window=1");
    host.put("/etc/lab/oath", "HOTP deploy - 3132333435363738393031323334353637383930\n");
    let gateway = Gateway::on(&host, "try_keyboard = true");
    Exit::of(gateway.command(&["call", "execute-command", r#"{"command": "true"}"#]).env("SSH_MCP_2FA_CODE", "755224"))
        .exits(0);
}
