//! Black-box tests: the real binary against a real sshd. Run them with `tests/run`.

#![allow(clippy::unwrap_used)]

mod lab;

mod approvals;
mod audit;
mod bounds;
mod catalogue;
mod commands;
mod config;
mod connections;
mod files;
mod fleet;
mod forwards;
mod fuzzed;
mod hosts;
mod http;
mod jobs;
mod known_reads;
mod locks;
mod logins;
mod manual;
mod mcp;
mod oidc;
mod openssh;
mod parser;
mod paths;
mod policy;
mod policy_commands;
mod prompts;
mod raw;
mod redaction;
mod reload;
mod replay;
mod replicas;
mod review;
mod rotation;
mod routes;
mod search;
mod secrets;
mod servers;
mod setup;
mod spooling;
mod status;
mod store;
mod sudo;
mod sync;
mod templates;
mod transfers;
mod trees;
mod writing;
