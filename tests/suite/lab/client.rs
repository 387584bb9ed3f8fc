//! A bare MCP client, so that tests can send what a polite one would not.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

pub struct Client {
    pub process: Child,
    incoming: Receiver<String>,
    early: HashMap<u64, Value>,
    next_id: u64,
    /// The answer to any form; unset for a client that cannot show one.
    pub form_answer: Option<Value>,
    /// The server's own requests and notifications.
    pub heard: Vec<Value>,
}

/// A tool's result or error.
#[derive(Debug)]
pub struct Reply {
    pub fields: Value,
    pub text: String,
    pub is_error: bool,
}

impl Client {
    pub fn spawn(mut command: Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, incoming) = channel();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, incoming, early: HashMap::new(), next_id: 0, form_answer: None, heard: Vec::new() }
    }

    pub fn initialize(mut self, form_answer: Option<Value>) -> Self {
        let capabilities = if form_answer.is_some() { json!({"elicitation": {}}) } else { json!({}) };
        self.form_answer = form_answer;
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": {"name": "suite", "version": "1"}});
        self.request("initialize", hello);
        self.send(json!({"method": "notifications/initialized"}));
        self
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.send_line(&message.to_string());
    }

    pub fn send_line(&mut self, line: &str) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn start(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.send(json!({"id": self.next_id, "method": method, "params": params}));
        self.next_id
    }

    /// The whole response. Anything on stdout that is not JSON-RPC fails the test.
    pub fn response(&mut self, id: u64) -> Value {
        while !self.early.contains_key(&id) {
            let line = self.incoming.recv_timeout(Duration::from_secs(100)).expect("the server answers");
            let message: Value = serde_json::from_str(&line).expect("stdout holds only JSON");
            assert_eq!(message["jsonrpc"], "2.0");
            if message["method"] == "elicitation/create" {
                self.send(json!({"id": message["id"], "result": self.form_answer}));
            }
            match message["id"].as_u64().filter(|_| message.get("method").is_none()) {
                Some(id) => drop(self.early.insert(id, message)),
                None => self.heard.push(message),
            }
        }
        self.early.remove(&id).unwrap()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.start(method, params);
        let response = self.response(id);
        response.get("result").cloned().unwrap_or_else(|| panic!("{response}"))
    }

    pub fn start_call(&mut self, tool: &str, args: Value) -> u64 {
        self.start("tools/call", json!({"name": tool, "arguments": args}))
    }

    pub fn start_run(&mut self, command: &str) -> u64 {
        self.start_call("execute-command", json!({"command": command}))
    }

    pub fn reply(&mut self, id: u64) -> Reply {
        Reply::in_response(&self.response(id))
    }

    pub fn call(&mut self, tool: &str, args: Value) -> Reply {
        let id = self.start_call(tool, args);
        self.reply(id)
    }

    pub fn execute(&mut self, args: Value) -> Reply {
        self.call("execute-command", args)
    }

    pub fn run(&mut self, command: &str) -> Reply {
        self.execute(json!({"command": command}))
    }

    /// Logs in and starts a shell, which on a busy machine would use up a test's short time limit.
    pub fn warmed(mut self) -> Self {
        self.execute(json!({"command": "true", "timeout": 60})).stdout();
        self
    }

    pub fn job(&mut self, job: &str, mut args: Value) -> Reply {
        args["job"] = job.into();
        self.call("job-status", args)
    }

    pub fn kill(&mut self, job: &str, mut args: Value) -> Reply {
        (args["job"], args["action"]) = (job.into(), "kill".into());
        self.call("job-control", args)
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["tools"].as_array().unwrap().clone()
    }

    /// Closes stdin and waits for a clean exit.
    pub fn close(mut self) {
        drop(self.process.stdin.take());
        super::eventually("the gateway to exit", || self.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success());
        self.incoming
            .iter()
            .for_each(|line| assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["jsonrpc"], "2.0"));
    }

    pub fn peak_megabytes(&self) -> u64 {
        super::megabytes(&self.process, "VmHWM")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Reply {
    pub fn of(result: &Value) -> Self {
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}")).to_owned();
        Self { fields: result["structuredContent"].clone(), text, is_error: result["isError"] == true }
    }

    /// A tool that does not exist is an error of the protocol, which carries the same fields.
    pub fn in_response(response: &Value) -> Self {
        match response.get("error") {
            Some(error) => Self { fields: error["data"].clone(), text: error["message"].to_string(), is_error: true },
            None => Self::of(&response["result"]),
        }
    }

    /// A text field, or nothing.
    pub fn get(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(!self.is_error, "{}", self.text);
        self
    }

    /// What a command that exited with 0 printed.
    #[track_caller]
    pub fn stdout(self) -> String {
        assert!(!self.is_error && self.fields["exitCode"] == 0, "{}", self.text);
        self.get("stdout").to_owned()
    }

    /// Checks these fields, and leaves the others alone.
    #[track_caller]
    pub fn has(self, expected: Value) -> Self {
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(&self.fields[name], value, "`{name}` in {}", self.text);
        }
        self
    }

    /// The id of a job that is still running.
    #[track_caller]
    pub fn running(self) -> String {
        self.ok().has(json!({"state": "running"})).get("job").to_owned()
    }

    #[track_caller]
    pub fn fails(self, code: &str) -> Self {
        assert!(self.is_error && self.get("code") == code, "expected {code}, got {}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.text.contains(part), "expected {part:?} in {}", self.text);
        self
    }
}
