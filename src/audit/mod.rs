//! The append-only log: one hash chain for each folder, shared by any number of processes.
//! `docs/audit.md` specifies the format.

mod files;
mod log;
mod record;
mod signing;
mod verify;

pub use log::Log;
pub use record::{ApprovalNote, Decided, Event, Grant, json_schema};
pub use verify::{Report, verify};
