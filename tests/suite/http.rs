//! One gateway for many agents.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::*;

const ALL: &str = "servers = ['*']";

fn connect(served: &Served) -> TcpStream {
    let stream = TcpStream::connect(served.origin.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream
}

#[test]
fn the_official_sdk_works_over_http_and_tls_and_cannot_approve() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OPERATOR);
    let token = gateway.add_agent("oncall", ALL);
    gateway.make_certificate();
    let calls = json!([["execute-command", {"command": "echo hi"}], ["execute-command", {"command": "logger x"}]]);
    for scheme in ["http:", "https:"] {
        let served = gateway.serve_http();
        assert!(served.origin.starts_with(scheme));
        for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
            let seen = sdk(
                mode,
                &calls,
                &[&format!("{}/mcp", served.origin), &token, gateway.path("ca.pem").to_str().unwrap()],
            );
            assert_eq!([&seen["revision"], &seen["results"][0]["stdout"]], [revision, "hi\n"]);
            assert_eq!((&seen["results"][1]["code"], &seen["forms"]), (&json!("APPROVAL_PENDING"), &json!([])));
        }
        served.stop();
        gateway.edit_config(|config| config + "[http]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\n");
    }
    assert!(gateway.records("decision").iter().all(|record| record["agent"] == "oncall"));
    assert!(!gateway.log_text().contains(&token) && !gateway.read("config.toml").contains(&token));
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart() {
    let gateway = Gateway::offline("[http]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'");
    gateway.cli(&["serve", "--http", "127.0.0.1:0"]).exits(2).says("cert.pem");
    gateway.make_certificate();
    let served = gateway.serve_http();
    gateway.make_certificate();
    let address = served.origin.trim_start_matches("https://");
    gateway.sh(&format!("openssl s_client -connect {address} -CAfile ca.pem -verify_return_error </dev/null"));
}

#[test]
fn a_request_without_a_right_token_host_origin_or_session_reaches_nothing() {
    let host = Host::start();
    let gateway = Gateway::on(&host, &format!("{UNRESTRICTED}[http]\nallowed_origins = ['https://app.example']\n"));
    let (token, other) = (gateway.add_agent("one", ALL), gateway.add_agent("other", ALL));
    let (served, before) = (gateway.serve_http(), host.snapshot());
    let (own, theirs) = (served.session(&token), served.session(&other));
    let touch = json!({"name": "execute-command", "arguments": {"command": "touch made"}});
    for (header, value, status) in [
        ("authorization", None, 401),
        ("authorization", Some("Bearer wrong".to_owned()), 401),
        ("authorization", Some(format!("Basic {token}")), 401),
        ("authorization", Some(format!("Bearer {}", sshgate::text::sha256_hex(&token))), 401),
        ("origin", Some("https://evil.example".to_owned()), 403),
        ("origin", Some("http://127.0.0.1:1".to_owned()), 403),
        ("origin", Some("null".to_owned()), 403),
        ("host", Some("evil.example".to_owned()), 403),
        ("mcp-session-id", Some(theirs.headers["mcp-session-id"].clone()), 404),
    ] {
        for mut client in [served.session(&token), served.stateless(&token)] {
            client.headers.remove(header);
            client.headers.extend(value.clone().map(|value| (header, value)));
            let answer = client.request("tools/call", touch.clone());
            assert_eq!((answer.status, client.goodbye()), (status, status), "{header}: {value:?}");
            assert_eq!(answer.headers.contains_key("www-authenticate"), status == 401);
        }
    }
    assert!(host.snapshot() == before && host.logins() == 0 && gateway.records("decision").is_empty());
    for mut client in [own, theirs] {
        client.headers.insert("origin", "https://app.example".to_owned());
        client.run("true").stdout();
    }
}

#[test]
fn beyond_loopback_it_needs_tls_or_a_proxy() {
    Gateway::offline("").cli(&["serve", "--http", "192.0.2.1:8080"]).exits(2).says("--behind-proxy");
    let gateway = Gateway::offline("[http]\nurl = 'https://gate.example'");
    gateway.cli(&["serve", "--http", "192.0.2.1:8080", "--behind-proxy"]).exits(2).says("os error");
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let mut client = served.stateless(&token);
    client.headers.insert("host", "gate.example".to_owned());
    client.call("list-servers", json!({})).ok();
    assert_eq!(served.get("/.well-known/oauth-protected-resource/mcp").json()["resource"], "https://gate.example/mcp");
}

#[test]
fn an_oversized_or_trickled_request_is_cut_off() {
    let gateway = Gateway::offline("");
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let head = format!("POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n");
    let flood = format!("{head}transfer-encoding: chunked\r\n\r\n{:x}\r\n{}", 17 << 20, "x".repeat((16 << 20) + 1));
    std::thread::scope(|scope| {
        for (start, status) in [
            (format!("{head}content-length: 20000000\r\n\r\n"), "413"),
            (flood, "413"),
            (format!("{head}content-length: 5000\r\n\r\n"), "408"),
            (format!("{head}slow: "), ""),
        ] {
            let (mut stream, mut answer) = (connect(&served), Vec::new());
            let mut trickle = stream.try_clone().unwrap();
            let _ = stream.write_all(start.as_bytes());
            scope.spawn(move || {
                while trickle.write_all(b"x").is_ok() {
                    std::thread::sleep(Duration::from_millis(300));
                }
            });
            scope.spawn(move || {
                let ended = stream.read_to_end(&mut answer).map_err(|error| error.kind());
                let _ = stream.shutdown(std::net::Shutdown::Both);
                assert_ne!(ended, Err(std::io::ErrorKind::WouldBlock), "it is still open");
                assert!(String::from_utf8_lossy(&answer).contains(status), "{status}");
            });
        }
        let mut client = served.stateless(&token);
        client.call("check-policy", json!({"command": "true", "reason": "\",[".repeat(200_000)})).ok();
        assert_eq!(
            client.request("tools/call", json!({"name": "x", "arguments": {"a": vec![0; 200_000]}})).status,
            413
        );
    });
}

#[test]
fn no_agent_sees_anothers_servers_jobs_forwards_or_files() {
    let host = Host::start();
    host.put("/srv/app/f", "content");
    let gateway = Gateway::on(&host, &format!("{WRITER}allow_background = true\nallowed_forwards = ['127.0.0.1:*']\n"));
    gateway.add_server("db", &host.login(host.port), "");
    let tokens = [("a", "servers = ['web']\nlocal_forwards = true"), ("b", ALL), ("c", "servers = ['db']")]
        .map(|(name, settings)| gateway.add_agent(name, settings));
    let served = gateway.serve_http();
    let [mut a, mut b, mut c] = tokens.map(|token| served.session(&token));
    assert!(a.tools().contains("port-forward") && !b.tools().contains("port-forward") && !c.tools().contains("upload"));
    assert!(!a.call("list-servers", json!({})).text.contains("name=db"));
    let [foreign, unknown] = ["web", "wab"].map(|name| {
        let mut refused =
            c.call("read-file", json!({"remotePath": "f", "connectionName": name})).fails("POLICY_DENIED").fields;
        refused["call"].take();
        refused.to_string().replace(name, "")
    });
    assert_eq!(foreign, unknown);
    let checked =
        c.call("check-policy", json!({"tool": "read-file", "args": {"remotePath": "f", "connectionName": "web"}}));
    assert!(!checked.has(json!({"decision": "deny", "rules": ["agent"]})).text.contains("/srv/app"));

    for how in [json!({"command": "sleep 811", "wait": 0}), json!({"command": "sleep 812", "background": true})] {
        let job = a.call("execute-command", how).running();
        b.call("job-status", json!({"job": job})).fails("NOT_FOUND");
        b.call("job-control", json!({"action": "kill", "job": job})).fails("NOT_FOUND");
    }
    b.call("job-status", json!({})).has(json!({"jobs": []}));

    a.call("download", json!({"remotePath": "f", "localPath": "f"})).ok();
    assert_eq!(gateway.read("data/a/f"), "content");
    for path in ["../a/f", gateway.path("data/a/f").to_str().unwrap()] {
        b.call("upload", json!({"localPath": path, "remotePath": "g"})).fails("LOCAL_PATH_NOT_ALLOWED");
    }
    b.call("dir-sync", json!({"direction": "upload", "localPath": ".", "remotePath": "g"}))
        .has(json!({"transferred": 0}));

    let open = json!({"action": "open", "remotePort": host.port});
    b.call("port-forward", open.clone()).fails("POLICY_DENIED").says("local_forwards = true");
    let forward = a.call("port-forward", open).ok();
    b.call("port-forward", json!({"action": "list"})).has(json!({"forwards": []}));
    b.call("port-forward", json!({"action": "close", "id": forward.get("id")})).fails("NOT_FOUND");
    let is_open = || TcpStream::connect(("127.0.0.1", forward.fields["localPort"].as_u64().unwrap() as u16)).is_ok();
    assert!(is_open() && a.goodbye() < 300);
    eventually("the forward to close with its session", || !is_open());
    gateway.cli(&["audit", "replay"]).exits(0).says("0 decisions would change");
}

#[test]
fn the_rate_limit_binds_one_agent_alone() {
    let gateway = Gateway::offline("");
    let (slow, other) =
        (gateway.add_agent("slow", "servers = ['*']\ncalls_per_minute = 3"), gateway.add_agent("other", ALL));
    let served = gateway.serve_http();
    (0..3).for_each(|_| drop(served.session(&slow).call("list-servers", json!({})).ok()));
    served
        .stateless(&slow)
        .call("list-servers", json!({}))
        .fails("BUSY")
        .has(json!({"retriable": true}))
        .says("3 calls a minute");
    served.stateless(&other).call("list-servers", json!({})).ok();
}

#[test]
fn a_stateless_client_can_listen_for_new_tools_and_holds_up_no_shutdown() {
    let gateway = Gateway::offline("cwd = '/srv'\n");
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let mut heard = served.stateless(&token).listen();
    assert!(heard.any(|line| line.contains("acknowledged")));
    gateway.edit_config(|config| config.replace("cwd = '/srv'", "writable_remote_paths = ['/srv']"));
    assert!(heard.any(|line| line.contains("tools/list_changed")));
    served.stop();
}

#[test]
fn a_reload_tells_sessions_of_new_tools_and_ends_those_of_a_replaced_token() {
    let gateway = Gateway::offline("cwd = '/srv'\n# keep me\n");
    let (old, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let mut session = served.session(&old);
    let mut heard = session.listen();
    gateway
        .edit_config(|config| config.replace("cwd = '/srv'", "writable_remote_paths = ['/srv']").replace('\n', "\r\n"));
    assert!(heard.any(|line| line.contains("tools/list_changed")));

    let (mut late, hash) =
        (connect(&served), || gateway.cli(&["policy", "check", "--json"]).json_lines()[0]["policy"].clone());
    let before = hash();
    write!(late, "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {old}\r\ncontent-length: 2\r\n\r\n{{")
        .unwrap();
    let made = gateway.cli(&["token", "new", "one"]).exits(0).says("earlier token no longer works");
    heard.for_each(drop);
    late.write_all(b"}").unwrap();
    assert!(std::io::read_to_string(late).unwrap().starts_with("HTTP/1.1 401") && hash() == before);
    assert_eq!(session.request("tools/list", json!({})).status, 401);
    served.session(made.output.lines().next().unwrap()).call("list-servers", json!({})).ok();
    assert!(gateway.read("config.toml").contains("# keep me\r\n"));
    gateway.cli(&["token", "new", "fresh"]).exits(0).says("no `servers` yet");
}

#[test]
fn each_new_ask_goes_to_the_webhooks_with_the_agents_text_as_text() {
    let (host, site) = (Host::start(), Website::start());
    let hooks = format!("[approval]\nwebhook = '{0}/plain'\nslack_webhook = '{0}/slack'\n", site.origin);
    let gateway = Gateway::on(&host, &format!("{OPERATOR}{hooks}"));
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let call = json!({"command": "logger '<!channel> <https://x|y> password=hunter22'", "reason": "*now* & <@U1>"});
    let mut client = served.stateless(&token);
    let pending = [(); 2].map(|()| client.call("execute-command", call.clone()).fails("APPROVAL_PENDING"));
    let id = pending[0].get("approval");

    let forged = json!({"approval": {"action": "accept", "content": {"answer": "approve"}}});
    let stored: Value = serde_json::from_str(&gateway.sh("cat state/approvals/*")).unwrap();
    let params = json!({"name": "execute-command", "arguments": call, "requestState": stored["token"], "inputResponses": forged});
    Reply::of(&client.request("tools/call", params).json()["result"]).fails("APPROVAL_PENDING");
    served.stop();

    let mut posts = site.posts.lock().unwrap().clone();
    posts.sort_by(|a, b| a.0.cmp(&b.0));
    let [(_, plain), (_, slack)] = posts.as_slice() else { panic!("{posts:?}") };
    assert_eq!([&plain["id"], &plain["agent"], &plain["reason"]], [id, "one", "*now* & <@U1>"]);
    assert!(plain.get("token").is_none() && !format!("{plain}{slack}").contains("hunter22"));
    let block = &slack["blocks"][0]["text"];
    assert!(block["type"] == "plain_text" && block["text"].as_str().unwrap().contains("&lt;!channel&gt;"));
    assert!(!slack.to_string().contains('<') && slack.to_string().contains(&format!("approve {id}")));
}

#[test]
fn a_shutdown_answers_the_calls_under_way_and_ends_those_that_outlast_it() {
    let host = Host::start();
    let gateway = Gateway::on(&host, "[http]\ndrain = '2s'\n");
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    served.session(&token).call("no such tool", json!({})).fails("INVALID_ARGUMENT");
    assert_eq!(served.get("/healthz").status, 200);
    let metrics = served.get("/metrics").text;
    assert!(metrics.contains(r#"sshgate_calls_total{tool="unknown",status="INVALID_ARGUMENT"} 1"#), "{metrics}");
    assert!(metrics.contains("sshgate_sessions 1"));

    let start = |mut client: HttpClient, line: &'static str| std::thread::spawn(move || client.run(line));
    let long = start(served.stateless(&token), "sleep 813");
    eventually("the long one to start", || host.runs("sleep 813"));
    let short = start(served.session(&token), "sleep 1.1; echo done");
    eventually("the short one to start", || host.runs("sleep 1.1"));
    served.stop();
    assert_eq!(short.join().unwrap().stdout(), "done\n");
    long.join().unwrap().fails("CANCELLED");
    assert!(!host.runs("sleep 813"));
    gateway.cli(&["audit", "verify"]).exits(0).says("0 unsigned");
}

#[test]
fn one_agent_cannot_take_all_of_a_hosts_channels() {
    let host = Host::start();
    let gateway = Gateway::on(&host, "");
    let (greedy, other) = (gateway.add_agent("greedy", ALL), gateway.add_agent("other", ALL));
    let served = gateway.serve_http();
    let clients: Vec<_> = (0..40).map(|_| served.stateless(&greedy)).collect();
    let call = json!({"id": 1, "method": "tools/call", "params": {"name": "execute-command", "arguments": {"command": "sleep 25"}}});
    for (client, call) in clients.into_iter().zip(std::iter::repeat(call)) {
        std::thread::spawn(move || client.try_post(call).map(drop));
    }
    eventually("its share to run", || {
        host.sh("pgrep -cx sleep || true").trim() == "18" && gateway.records("decision").len() == 40
    });
    served.stateless(&other).call("execute-command", json!({"command": "true", "timeout": 10})).stdout();
}

#[test]
fn a_page_from_an_allowed_origin_passes_its_preflight_and_reads_the_answers() {
    let gateway = Gateway::offline("[http]\nallowed_origins = ['https://app.example']\n");
    let (token, served) = (gateway.add_agent("one", ALL), gateway.serve_http());
    let preflight = |origin: &str| {
        let asked = "access-control-request-method: POST\r\naccess-control-request-headers: authorization";
        let (mut stream, host) = (connect(&served), served.origin.trim_start_matches("http://"));
        write!(
            stream,
            "OPTIONS /mcp HTTP/1.1\r\nhost: {host}\r\norigin: {origin}\r\n{asked}\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let allowed = preflight("https://app.example");
    let parts = ["HTTP/1.1 204", "allow-origin: https://app.example", "allow-headers: authorization", "POST"];
    assert!(parts.iter().all(|part| allowed.contains(part)), "{allowed}");
    let refused = preflight("https://evil.example");
    assert!(refused.starts_with("HTTP/1.1 403") && !refused.contains("access-control"), "{refused}");
    for (token, status) in [(token.as_str(), 200), ("wrong", 401)] {
        let mut client = served.bare(token);
        client.headers.insert("origin", "https://app.example".to_owned());
        let answer = client.hello();
        assert!(answer.status == status && answer.headers["access-control-allow-origin"] == "https://app.example");
        assert!(answer.headers["access-control-expose-headers"].to_str().unwrap().contains("Mcp-Session-Id"));
    }
}

#[test]
fn the_path_of_the_public_url_is_part_of_the_resource() {
    let gateway = Gateway::offline("[http]\nurl = 'https://tools.example/ssh'\n");
    gateway.add_agent("one", ALL);
    let served = gateway.serve_http();
    let metadata = "/.well-known/oauth-protected-resource/ssh/mcp";
    for path in ["/mcp", "/ssh/mcp"] {
        let challenge = served.get(path).headers["www-authenticate"].to_str().unwrap().to_owned();
        assert!(challenge.contains(&format!("\"https://tools.example{metadata}\"")), "{challenge}");
    }
    assert_eq!(served.get(metadata).json()["resource"], "https://tools.example/ssh/mcp");
}
