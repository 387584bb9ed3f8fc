//! Turns repeated refusals into the narrowest config entries that would allow them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Entry;
use super::replay::{Replayed, replay, scene};
use crate::config::Server;
use crate::effect::{Decision, Effect, Origin};
use crate::policy::{Opening, Policy};
use crate::text::{excerpt, one_line};

#[derive(Serialize)]
pub struct Suggestion {
    pub server: String,
    pub key: &'static str,
    pub entry: String,
    /// How many refused calls needed it.
    pub count: u64,
    pub example: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<&'static str>,
}

#[derive(Default)]
pub struct Suggestions {
    found: BTreeMap<(String, Opening), Suggestion>,
    /// How many calls each rule refused that no entry can lift.
    pub firm: BTreeMap<String, u64>,
}

impl Suggestions {
    /// Counts the call if `policy` still denies it.
    pub fn add(&mut self, policy: &Policy, entry: &Entry) {
        let Replayed::Judged(judged) = replay(policy, entry) else { return };
        let Some((agent, server)) = judged.parties.filter(|_| judged.verdict.decision == Decision::Deny) else {
            return;
        };
        let scene = scene(entry, (agent, server), &judged.facts);
        let mut needed = BTreeMap::new();
        for effect in
            judged.effects.iter().filter(|effect| effect.file().is_none_or(|file| file.origin != Origin::Optional))
        {
            match policy.openings(effect, &scene) {
                Ok(openings) if openings.iter().any(is_sweeping) => {
                    return *self.firm.entry("a top folder as root".into()).or_default() += 1;
                }
                // A tree's root covers its entries.
                Ok(_)
                    if effect.file().is_some_and(|file| {
                        file.origin == Origin::Tree
                            && needed.keys().any(|it: &Opening| crate::path::is_within(&file.path, &it.entry))
                    }) => {}
                Ok(openings) => needed.extend(openings.into_iter().map(|opening| (opening, warning(policy, effect)))),
                Err(rule) => return *self.firm.entry(rule).or_default() += 1,
            }
        }
        for (opening, warning) in needed {
            let (key, text, example) = (opening.key, opening.entry.clone(), excerpt(&entry.summary()).into_owned());
            let new = Suggestion { server: server.name.clone(), key, entry: text, count: 0, example, warning };
            self.found.entry((server.name.clone(), opening)).or_insert(new).count += 1;
        }
    }

    /// By server and key.
    pub fn repeated(self, times: u64) -> Vec<Suggestion> {
        // What cannot be read cannot be reviewed.
        self.found.into_values().filter(|it| it.count >= times && one_line(&it.entry) == it.entry).collect()
    }
}

fn is_sweeping(opening: &Opening) -> bool {
    opening.key.ends_with("_paths")
        && opening.key != "listable_remote_paths"
        && crate::path::names(&opening.entry).count() < 2
}

fn warning(policy: &Policy, effect: &Effect) -> Option<&'static str> {
    match effect {
        Effect::Run(run) if policy.catalogue.is_interpreter(&run.program) => {
            Some("an interpreter does whatever its script says")
        }
        Effect::Run(run) if run.class != crate::effect::Class::Known => {
            Some("it changes the system, or the catalogue does not know it")
        }
        Effect::File(file) if file.access.changes() => Some("ask_remote_paths would have a person approve each change"),
        _ => None,
    }
}

/// One server's suggestions as config text. A key replaces the one in force, so that one's entries are repeated.
pub fn as_config(server: &Server, suggestions: &[Suggestion]) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut text = format!("[[server]]\nname = {}\n", quoted(&server.name));
    let is_listing_too = suggestions.iter().any(|it| it.key == "listable_remote_paths");
    for suggestions in suggestions.chunk_by(|a, b| a.key == b.key) {
        let key = suggestions[0].key;
        if !(key == "allowed_remote_paths" && is_listing_too) {
            text.extend(server.line_beside(key).map(|line| line + "\n"));
        }
        let note = |it: &Suggestion| {
            let warning = it.warning.map_or_else(String::new, |warning| format!(" (careful: {warning})"));
            format!("# refused {} times, as in `{}`{warning}", it.count, one_line(&it.example))
        };
        if key == "allow_background" {
            text += &format!("{key} = true  {}\n", note(&suggestions[0]));
            continue;
        }
        let kept = server.entries(key).into_iter().flatten().map(|entry| format!("  {},\n", quoted(entry)));
        let new = suggestions.iter().map(|it| format!("  {},  {}\n", quoted(&it.entry), note(it)));
        text += &format!("{key} = [\n{}]\n", kept.chain(new).collect::<String>());
    }
    text
}
