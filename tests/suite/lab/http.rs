//! The gateway over HTTP, a bare client for it, and a web server that stands in for other services.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Gateway, Reply, eventually};

pub struct Served {
    pub process: Child,
    /// Without a path.
    pub origin: String,
}

pub struct HttpClient {
    agent: ureq::Agent,
    url: String,
    /// Sent with each request.
    pub headers: HashMap<&'static str, String>,
    /// Set for the stateless revision.
    meta: Option<Value>,
    next_id: u64,
}

pub struct Answer {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Gateway {
    /// Adds an agent with these settings, and returns its token.
    pub fn add_agent(&self, name: &str, settings: &str) -> String {
        self.edit_config(|config| format!("{config}\n[[agent]]\nname = '{name}'\n{settings}\n"));
        self.cli(&["token", "new", name]).exits(0).output.lines().next().unwrap().to_owned()
    }

    pub fn serve_http(&self) -> Served {
        let log = tempfile::NamedTempFile::new_in(self.path("")).unwrap().keep().unwrap();
        let process = self.command(&["serve", "--http", "127.0.0.1:0"]).stdin(Stdio::null()).stderr(log.0).spawn();
        let mut served = Served { process: process.unwrap(), origin: String::new() };
        eventually("the gateway to listen", || {
            let said = std::fs::read_to_string(&log.1).unwrap();
            assert!(served.process.try_wait().unwrap().is_none(), "{said}");
            let origin = said.split_once("serving ").and_then(|(_, rest)| rest.split_once("/mcp"));
            origin.map(|(origin, _)| served.origin = origin.to_owned()).is_some()
        });
        served
    }
}

impl Served {
    /// One that has not initialized.
    pub fn bare(&self, token: &str) -> HttpClient {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let headers = [("authorization", format!("Bearer {token}"))].into();
        HttpClient { agent, url: format!("{}/mcp", self.origin), headers, meta: None, next_id: 0 }
    }

    pub fn session(&self, token: &str) -> HttpClient {
        let mut client = self.bare(token);
        let answer = client.hello();
        assert_eq!(answer.status, 200, "{}", answer.text);
        client.headers.insert("mcp-session-id", answer.headers["mcp-session-id"].to_str().unwrap().to_owned());
        client.headers.insert("mcp-protocol-version", "2025-06-18".to_owned());
        assert_eq!(client.post(json!({"method": "notifications/initialized"})).status, 202);
        client
    }

    pub fn stateless(&self, token: &str) -> HttpClient {
        let mut client = self.bare(token);
        client.headers.insert("mcp-protocol-version", "2026-07-28".to_owned());
        client.meta = Some(json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "suite", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        }));
        client
    }

    pub fn get(&self, path: &str) -> Answer {
        Answer::of(self.bare("").agent.get(format!("{}{path}", self.origin)).call().unwrap())
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.process.id().to_string()]).status().unwrap().success());
    }

    pub fn stop(mut self) {
        self.signal("TERM");
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Answer {
    fn of(response: ureq::http::Response<ureq::Body>) -> Self {
        let (head, mut body) = response.into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap_or_default() }
    }

    /// The body, or its last event.
    pub fn json(&self) -> Value {
        let last = self.text.lines().rev().find_map(|line| line.strip_prefix("data:"));
        serde_json::from_str(last.unwrap_or(&self.text)).unwrap_or_else(|_| panic!("{} {}", self.status, self.text))
    }
}

impl HttpClient {
    fn with_headers<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        let request = request.header("accept", "application/json, text/event-stream");
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    /// Nothing if the gateway has gone.
    pub fn try_post(&self, message: Value) -> Option<Answer> {
        self.send(message).map(Answer::of)
    }

    fn send(&self, mut message: Value) -> Option<ureq::http::Response<ureq::Body>> {
        message["jsonrpc"] = "2.0".into();
        let mut request = self.with_headers(self.agent.post(&self.url)).content_type("application/json");
        if let Some(meta) = &self.meta {
            message["params"]["_meta"] = meta.clone();
            let named = [("mcp-method", &message["method"]), ("mcp-name", &message["params"]["name"])];
            for (header, value) in named.iter().filter_map(|(header, value)| Some((header, value.as_str()?))) {
                request = request.header(*header, value);
            }
        }
        request.send(message.to_string()).ok()
    }

    pub fn post(&self, message: Value) -> Answer {
        self.try_post(message).unwrap()
    }

    pub fn hello(&self) -> Answer {
        let client = json!({"name": "suite", "version": "1"});
        let params =
            json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}}, "clientInfo": client});
        self.post(json!({"id": 0, "method": "initialize", "params": params}))
    }

    pub fn request(&mut self, method: &str, params: Value) -> Answer {
        self.next_id += 1;
        self.post(json!({"id": self.next_id, "method": method, "params": params}))
    }

    pub fn call(&mut self, tool: &str, args: Value) -> Reply {
        let answer = self.request("tools/call", json!({"name": tool, "arguments": args}));
        assert_eq!(answer.status, 200, "{}", answer.text);
        Reply::in_response(&answer.json())
    }

    pub fn run(&mut self, command: &str) -> Reply {
        self.call("execute-command", json!({"command": command}))
    }

    pub fn tools(&mut self) -> String {
        let listed = self.request("tools/list", json!({})).json();
        listed["result"]["tools"].as_array().unwrap().iter().map(|tool| format!("{} ", tool["name"])).collect()
    }

    /// The lines of the stream on which the server speaks first.
    pub fn listen(&self) -> impl Iterator<Item = String> + use<> {
        let wish =
            json!({"id": 0, "method": "subscriptions/listen", "params": {"notifications": {"toolsListChanged": true}}});
        let response = if self.meta.is_some() {
            self.send(wish)
        } else {
            self.with_headers(self.agent.get(&self.url)).call().ok()
        }
        .unwrap();
        BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok)
    }

    pub fn goodbye(&self) -> u16 {
        self.with_headers(self.agent.delete(&self.url)).call().unwrap().status().as_u16()
    }
}

/// Serves `pages` by their paths, and keeps what is posted to it.
pub struct Website {
    pub origin: String,
    pub pages: Arc<Mutex<HashMap<String, Value>>>,
    pub posts: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Website {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            pages: Arc::default(),
            posts: Arc::default(),
        };
        let (pages, posts) = (site.pages.clone(), site.posts.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let head: Vec<String> =
                    (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap().to_owned();
                if let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
                    let body = serde_json::from_reader((&mut stream).take(length.parse().unwrap())).unwrap();
                    posts.lock().unwrap().push((path.clone(), body));
                }
                let page = pages.lock().unwrap().get(&path).cloned().unwrap_or_default();
                let _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{page}");
            }
        });
        site
    }
}
