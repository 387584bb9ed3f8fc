use jiff::Timestamp;
use serde_json::{Value, json};

use super::reply::{MAX_SKIPPED, within_budget};
use crate::error::{Code, Result};
use crate::facts::{Entry, Kind};
use crate::gate::Permit;
use crate::path;
use crate::plan::Listed;
use crate::text::excerpt;

/// About what one entry costs of `result_bytes`, besides its name.
const ENTRY_BYTES: usize = 32;

pub fn run(permit: &Permit, listed: &Listed) -> Result<Value> {
    let listing = permit.facts().listings.get(&listed.tree);
    let Some((listing, top)) = listing.and_then(|listing| Some((listing, listing.entries.first()?))) else {
        return Err(Code::NotFound.error(format!("{} does not exist", excerpt(&listed.named))));
    };
    if listing.partial && listing.entries.len() == 1 && listed.depth > 0 {
        return Err(
            Code::SftpError.error(format!("{}: the host denies permission to this login", excerpt(&listed.named)))
        );
    }
    let (mut found, mut skipped, mut total_size) = (Vec::new(), Vec::new(), 0u64);
    for entry in &listing.entries[usize::from(top.kind == Kind::Folder)..] {
        let relative = path::below(&entry.path, &listed.root)
            .filter(|rest| !rest.is_empty())
            .unwrap_or(path::base_name(&listed.named));
        let named = path::join(&listed.named, relative);
        let is_shown = path::names(relative).count() <= listed.depth as usize && listed.filter.admits(relative);
        if permit.skipped().contains(&named) {
            // What lies in a denied folder is not even named.
            let is_shown = is_shown && !path::base_name(relative).starts_with(".sshgate-");
            skipped.extend((is_shown && !permit.skipped().contains(path::parent(&named))).then_some(relative));
            continue;
        }
        if entry.kind == Kind::File && listed.filter.admits(relative) {
            total_size = total_size.saturating_add(entry.size);
        }
        found.extend(is_shown.then_some((relative, entry)));
    }

    if listed.depth == 0 {
        found = vec![(path::base_name(&listed.named), top)];
    }
    let rest = found.get(listed.offset..).unwrap_or_default();
    let shown = within_budget(rest, permit.server().result_bytes, |(name, _)| name.len() + ENTRY_BYTES);
    let entries: Vec<Value> = shown.iter().map(|(name, entry)| describe(name, entry)).collect();
    let mut result =
        json!({"path": listed.named, "total": found.len(), "truncated": shown.len() < rest.len(), "entries": entries});
    if shown.len() < rest.len() {
        result["nextOffset"] = (listed.offset + shown.len().max(1)).into();
    }
    if listed.total_size {
        result["totalSize"] = total_size.into();
    }
    if !skipped.is_empty() {
        result["skipped"] = skipped[..skipped.len().min(MAX_SKIPPED)].into();
    }
    if listing.partial {
        result["unreadableFolders"] = true.into();
    }
    Ok(result)
}

fn describe(name: &str, entry: &Entry) -> Value {
    let mut described = json!({
        "name": name,
        "size": entry.size,
        "mode": format!("{:04o}", entry.mode),
        "modTime": Timestamp::from_second(entry.modified).unwrap_or_default().to_string(),
        "isDir": entry.kind == Kind::Folder,
        "owner": entry.owner.as_deref().map(str::to_owned).or(entry.ids.map(|ids| ids.0.to_string())),
    });
    if let Some((_, group)) = entry.ids {
        described["gid"] = group.into();
    }
    if entry.kind == Kind::Special {
        described["special"] = true.into();
    }
    if let Some(target) = &entry.target {
        described["link"] = (**target).into();
    }
    described
}
