//! What a plan will do, in words for the person who approves it. Whatever is left out is said to be.

use std::collections::{BTreeSet, HashSet};

use super::{Action, Batch, Change, Command, Deed, ForwardAction, JobAction, Place, Plan, Write, diff};
use crate::effect::Effect;
use crate::facts::{Facts, Kind, Listing};
use crate::policy::Verdict;
use crate::shell::quote;
use crate::text::{escape_invalid, one_line, utf8_end};

/// Of a line, an input or a diff.
const SHOWN_BYTES: usize = 64 * 1024;
const SHOWN_ITEMS: usize = 100;

impl Plan {
    pub fn describe(&self, facts: &Facts, verdict: &Verdict) -> String {
        let mut lines = match &self.action {
            Action::Command(command) => self.describe_command(command),
            Action::Write(write) => describe_write(write),
            Action::Batch(batch) => describe_batch(batch, verdict),
            Action::Pack(pack) => {
                let replacing = if pack.replaced.is_some() { ", replacing it" } else { "" };
                let (source, archive) = (place(&pack.source, ""), one_line(&pack.archive));
                let members =
                    pack.members.iter().filter(|member| !verdict.skipped.contains(&pack.source.named_at(&member.path)));
                let heading = format!("pack {source} into {archive}{replacing}:");
                [heading].into_iter().chain(some(members.map(|member| one_line(&member.path)))).collect()
            }
            Action::Transfer(transfer) => {
                let (local, remote) = (one_line(&transfer.local.path), one_line(&transfer.remote));
                let replacing = if transfer.overwrite { ", replacing what is there" } else { "" };
                let (size, mode) = (transfer.local.size, transfer.local.mode & 0o777);
                vec![match transfer.is_upload {
                    true => {
                        format!("upload the gateway's {local} ({size} bytes, mode {mode:04o}) to {remote}{replacing}")
                    }
                    false => format!("download {remote} to the gateway's {local}{replacing}"),
                }]
            }
            _ => self.describe_effects(),
        };
        lines.extend(self.sudo.iter().map(|user| format!("(as {user}, through sudo)")));
        lines.extend(self.handover.background.then(|| "(as a background job)".to_owned()));
        lines.extend(some(self.detours()));
        lines.extend(describe_inputs(facts));
        let open =
            |root: &String| format!("NOT SHOWN: what else it may open in {}, where the agent writes", one_line(root));
        lines.extend(some(self.inputs.open_roots.iter().map(open)));
        lines.join("\n")
    }

    /// What an approval has to cover besides the arguments and the effects.
    pub fn particulars(&self, facts: &Facts) -> impl serde::Serialize {
        let action = match &self.action {
            Action::Command(command) => format!("{:?}", (&command.cwd, &command.sent)),
            Action::Write(write) => write.expected_sha256.clone().unwrap_or_default(),
            Action::Transfer(transfer) if transfer.is_upload => transfer.local.mode.to_string(),
            Action::Batch(batch) => {
                crate::text::sha256_of_all(batch.changes.iter().map(|change| format!("{change:?}")))
            }
            _ => String::new(),
        };
        let inputs = facts.inputs().map(|(path, is_local, input)| format!("{:?}", (path, is_local, &input.sha256)));
        (action, crate::text::sha256_of_all(inputs))
    }

    fn describe_command(&self, command: &Command) -> Vec<String> {
        let cwd = command.cwd.as_ref().map_or_else(String::new, |cwd| format!("cd {} && ", quote(cwd)));
        let mut lines = vec![content(format!("{cwd}{}", command.shown).as_bytes(), None)];
        for effect in &self.effects {
            if let Effect::Template { name, .. } = effect {
                lines.push(format!("(the template {name})"));
            }
        }
        let seconds = self.handover.lifetime.unwrap_or(command.timeout).as_secs_f64();
        lines.push(format!("(for up to {seconds} s)"));
        if let Some(stdin) = &command.stdin {
            lines.push(format!("with {} bytes of input:\n{}", stdin.len(), quoted(&content(stdin.as_bytes(), None))));
        }
        lines
    }

    fn describe_effects(&self) -> Vec<String> {
        let mut lines = some(self.effects.iter().map(|effect| one_line(&effect.in_full())));
        match &self.action {
            Action::Job(JobAction::Kill { kill, .. }) => lines.push(format!("(with the signal {})", kill.signal)),
            Action::Forward(ForwardAction::Open(_)) => {
                lines.extend(self.handover.lifetime.map(|time| format!("(for {} s)", time.as_secs_f64())));
            }
            Action::Manage(change) => {
                lines.extend(change.new.iter().map(|new| format!("(with the login and rules of {})", new.like)));
            }
            _ => {}
        }
        lines
    }

    /// Each named path that is not where it seems to be.
    fn detours(&self) -> impl Iterator<Item = String> {
        let files = self.effects.iter().filter_map(Effect::file);
        let linked =
            files.filter_map(|file| Some((file.detour.as_ref().filter(|it| !it.links.is_empty())?, &file.path)));
        let pairs: BTreeSet<_> = linked.map(|(detour, real)| (&detour.written, real)).collect();
        pairs.into_iter().map(|(written, real)| format!("({} leads to {})", one_line(written), one_line(real)))
    }
}

fn describe_write(write: &Write) -> Vec<String> {
    let verb = if write.append { "append to" } else { "write" };
    let mode = write.mode.map_or_else(String::new, |mode| format!(", mode {mode:04o}"));
    let mut lines = vec![format!("{verb} {} ({} bytes{mode})", one_line(&write.path), write.bytes.len())];
    lines.extend(write.highest_folder.as_ref().map(|_| "(making the folders that are missing)".to_owned()));
    lines.extend(write.backup().map(|backup| format!("(keeping the old file as {})", one_line(backup))));
    if let Some(size) = write.unread_bytes {
        lines.push(format!(
            "NOT SHOWN: the {size} bytes that the file holds now, which are too many or cannot be read. \
             All of them are replaced by this:"
        ));
    }
    lines.push(diff(&write.path, write.old.as_deref().unwrap_or_default(), &write.bytes, SHOWN_BYTES));
    lines
}

/// The changes that need the approval come first, then removals.
fn describe_batch(batch: &Batch, verdict: &Verdict) -> Vec<String> {
    let named = |change: &Change| batch.destination.named_at(&change.path);
    let asked: HashSet<&str> = verdict.asks.iter().filter_map(|ask| ask.path.as_deref()).collect();
    let is_shown = |change: &&Change| {
        !matches!(change.deed, Deed::Expire { .. } | Deed::OpenFolder { .. })
            && !verdict.skipped.contains(&named(change))
    };
    let mut changes: Vec<&Change> = batch.changes.iter().filter(is_shown).collect();
    changes.sort_by_cached_key(|change| {
        (!asked.contains(batch.destination.at(&change.path).as_str()), !matches!(change.deed, Deed::Remove { .. }))
    });
    let mut lines = some(changes.iter().map(|change| describe_change(batch, change)));
    if changes.len() > SHOWN_ITEMS {
        let removals = changes.iter().filter(|change| matches!(change.deed, Deed::Remove { .. })).count();
        lines.push(format!("({} changes in all, of which {removals} delete)", changes.len()));
    }
    if lines.is_empty() {
        lines.push(format!("nothing has to change in {}", place(&batch.destination, "")));
    }
    lines
}

fn describe_change(batch: &Batch, change: &Change) -> String {
    let path = place(&batch.destination, &change.path);
    let source = match &batch.source {
        Some(source) => place(source, &change.path),
        None => format!("the archive's {}", one_line(&change.path)),
    };
    let replacing = |replaces: bool| if replaces { ", replacing it" } else { "" };
    match &change.deed {
        Deed::Remove { .. } | Deed::Expire { .. } => format!("delete {path}"),
        Deed::MakeFolder => format!("mkdir {path}"),
        Deed::Put { size, stamp, replaces, .. } => {
            let mode = stamp.mode.map_or_else(String::new, |mode| format!(", mode {mode:04o}"));
            format!("copy {source} ({size} bytes{mode}) to {path}{}", replacing(*replaces))
        }
        Deed::Link { target, replaces } => {
            format!("make {path} a link to {}{}", one_line(target), replacing(*replaces))
        }
        Deed::Move { replaces } => format!("move {source} to {path}{}", replacing(*replaces)),
        Deed::OpenFolder { mode } => format!("chmod {mode:04o} {path}"),
        Deed::Restamp { stamp, .. } => format!("chmod {:04o} {path}", stamp.mode.unwrap_or_default()),
    }
}

fn place(place: &Place, relative: &str) -> String {
    format!("{}{}", if place.is_local { "the gateway's " } else { "" }, one_line(&place.at(relative)))
}

fn describe_inputs(facts: &Facts) -> Vec<String> {
    let files = facts.inputs().filter_map(|(path, _, input)| {
        let entry = input.entries.first().filter(|entry| entry.kind == Kind::File)?;
        Some((input.content.is_empty() && entry.size > 0, path, entry.size, input))
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|(is_unshown, ..)| *is_unshown);
    some(files.into_iter().map(|(_, path, size, input)| describe_input(&one_line(path), size, input)))
}

fn describe_input(path: &str, size: u64, input: &Listing) -> String {
    let Some(sha256) = &input.sha256 else {
        return format!("NOT SHOWN: {path}, which the agent can change; it is too large to hash, or cannot be read");
    };
    let heading = format!("{path}, which the agent can change, holds {size} bytes with the SHA-256 {sha256}");
    match &input.content {
        _ if size == 0 => heading,
        head if head.is_empty() => format!("{heading}; they are NOT SHOWN"),
        head if is_binary(head) => format!("{heading}; they are no text, and are NOT SHOWN"),
        head => format!("{heading}:\n{}", quoted(&content(head, Some(size)))),
    }
}

/// A shell runs a script that has a few odd bytes in it, so those must not keep it from being shown.
fn is_binary(bytes: &[u8]) -> bool {
    let odd = bytes.utf8_chunks().map(|chunk| chunk.invalid().len() + chunk.valid().matches('\0').count());
    odd.sum::<usize>() > bytes.len() / 4
}

/// `size` is that of the whole, if `bytes` are only its start.
fn content(bytes: &[u8], size: Option<u64>) -> String {
    let shown = utf8_end(bytes, bytes.len().min(SHOWN_BYTES));
    let text = escape_invalid(&bytes[..shown]);
    match size.unwrap_or(bytes.len() as u64).saturating_sub(shown as u64) {
        0 => text,
        left => format!("{text}\nNOT SHOWN: {left} more bytes"),
    }
}

/// So that a file's lines cannot pose as the gateway's.
fn quoted(text: &str) -> String {
    text.split_inclusive('\n').map(|line| format!("| {line}")).collect::<String>().trim_end_matches('\n').to_owned()
}

fn some(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items = items.fuse();
    let mut shown: Vec<String> = items.by_ref().take(SHOWN_ITEMS).collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("NOT SHOWN: {more} more")),
    }
    shown
}
