use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::{Batch, Mirror, Place, Summary, already_exists, flaw, parent_of, unread_folders};
use super::draft::Touch;
use super::{Action, Draft, Planner};
use crate::effect::{Access, Origin};
use crate::error::{Code, Result};
use crate::facts::{Entry, Kind, Question, Tally};
use crate::path;
use crate::text::excerpt;

const ZIP_MEMBER_BYTES: usize = 400;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Archive {
    action: Verb,
    /// The folder
    remote_path: String,
    archive_path: String,
    /// Leading folders to drop when extracting
    strip: Option<usize>,
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    sudo: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Create,
    Extract,
}

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Tar,
    TarGz,
    Zip,
}

/// Making an archive of a folder's contents.
#[derive(Debug)]
pub struct Pack {
    pub source: Place,
    /// With their paths relative to the source.
    pub members: Vec<Entry>,
    pub left_out: Vec<(String, &'static str)>,
    pub archive: String,
    pub replaced: Option<Entry>,
    pub format: Format,
}

impl Format {
    pub fn of(path: &str) -> Result<Self> {
        let endings = [(".tar", Self::Tar), (".tar.gz", Self::TarGz), (".tgz", Self::TarGz), (".zip", Self::Zip)];
        let found = endings.into_iter().find(|(ending, _)| path.to_lowercase().ends_with(ending));
        found
            .map(|(_, format)| format)
            .ok_or_else(|| Code::InvalidArgument.error("an archive's name ends in .tar, .tar.gz, .tgz or .zip"))
    }
}

impl Planner for Archive {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let (how, format) = (draft.acting(self.sudo), Format::of(&self.archive_path)?);
        match self.action {
            Verb::Create if self.strip.is_some() => Err(Code::InvalidArgument.error("`strip` is for extracting")),
            Verb::Create => self.create(draft, &how, format),
            Verb::Extract => self.extract(draft, &how),
        }
    }
}

impl Archive {
    fn create(&self, draft: &mut Draft, how: &Touch, format: Format) -> Result<Action> {
        let (source, archive) =
            (draft.place(&self.remote_path, how)?, draft.place(&self.archive_path, &how.with(Access::Write))?);
        let (listing, present) = (
            draft.ask(Question::tree(&source.real, None, None)),
            draft.ask(Question::tree(&archive.real, Some(0), None)),
        );
        let Some((listing, present)) = listing.zip(present) else { return Ok(Action::Undecided) };
        if source.top(listing)?.kind != Kind::Folder {
            return Err(Code::InvalidArgument.error(format!("{} is not a folder", excerpt(&source.named))));
        }
        let replaced = present.entries.first().cloned();
        if replaced.as_ref().is_some_and(|old| !self.overwrite || old.kind != Kind::File) {
            return Err(already_exists(&archive.named));
        }
        let (mut members, mut left_out) = (Vec::new(), Vec::new());
        left_out.extend(unread_folders(listing));
        for (relative, entry) in source
            .entries(listing)
            .skip(1)
            .filter(|(relative, entry)| entry.path != archive.real && !path::is_partial(relative))
        {
            draft.touch_below(&source, relative, &how.from(Origin::Optional));
            // What could not be extracted again is not packed.
            match flaw(relative, entry) {
                Some(why) => left_out.push((relative.to_owned(), why)),
                None => members.push(Entry { path: relative.to_owned(), ..entry.clone() }),
            }
        }
        // The directory of a zip is held until its end.
        if matches!(format, Format::Zip) {
            draft.spend(members.iter().map(|member| ZIP_MEMBER_BYTES + 3 * member.path.len()).sum());
        }
        Ok(Action::Pack(Pack { source, members, left_out, archive: archive.real, replaced, format }))
    }

    fn extract(&self, draft: &mut Draft, how: &Touch) -> Result<Action> {
        let (archive, destination) =
            (draft.place(&self.archive_path, how)?, draft.place(&self.remote_path, &how.with(Access::Write))?);
        let (unpacked, present) =
            (draft.ask(Question::Members(archive.real)), draft.ask(Question::tree(&destination.real, None, None)));
        let Some((unpacked, present)) = unpacked.zip(present) else { return Ok(Action::Undecided) };
        let refuse = |name: &str, why: &str| {
            Code::RemotePathNotAllowed
                .error(format!("nothing was extracted, because of the member {}: {why}", excerpt(name)))
                .with("decision", "deny")
        };
        // Of two members with one name the later counts, as in tar.
        let mut members: BTreeMap<String, &Entry> = BTreeMap::new();
        for member in &unpacked.entries {
            if member.path.starts_with('/')
                || member.path.contains('\0')
                || member.path.len() > 4096
                || path::names(&member.path).any(|name| name == "..")
            {
                return Err(refuse(&member.path, "its name may lead out of the folder"));
            }
            let relative = path::names(&member.path).skip(self.strip.unwrap_or(0)).collect::<Vec<_>>().join("/");
            if relative.is_empty() && member.kind != Kind::Folder {
                return Err(refuse(&member.path, "no name is left of it"));
            }
            let is_set_id = member.kind == Kind::File && member.mode & 0o6000 != 0;
            if let Some(why) = flaw(&relative, member).or(is_set_id.then_some("it has a set-id bit")) {
                return Err(refuse(&member.path, why));
            }
            members.insert(relative, member);
        }
        let newest = unpacked.entries.iter().map(|member| member.modified).max().unwrap_or_default();
        let implied = Entry { kind: Kind::Folder, mode: 0o755, modified: newest, ..Entry::default() };
        let tally = Tally::default();
        for name in members.keys().cloned().chain([String::new()]).collect::<Vec<_>>() {
            let mut folder = parent_of(&name);
            while !members.contains_key(folder) {
                tally.add(&Entry::missing(folder))?;
                // Each of its folders is looked at for it.
                draft.spend(folder.len() * path::names(folder).count() / 16);
                draft.check_budget()?;
                members.insert(folder.to_owned(), &implied);
                folder = parent_of(folder);
            }
            if members.get(folder).is_none_or(|entry| entry.kind != Kind::Folder) {
                return Err(refuse(&name, "it lies below a member that is no folder"));
            }
        }
        if present.entries.first().is_some_and(|top| top.kind != Kind::Folder) {
            return Err(Code::InvalidArgument.error(format!("{} is not a folder", excerpt(&destination.named))));
        }
        let highest_folder = Some(draft.highest_folder(&destination.real));
        let mut batch = Batch {
            spool: unpacked.spool.clone(),
            destination,
            highest_folder,
            summary: Summary::Extraction,
            ..Batch::default()
        };
        let wanted: Vec<(&str, &Entry)> = members.iter().map(|(name, entry)| (name.as_str(), *entry)).collect();
        let rules = Mirror::copying(self.overwrite)?;
        batch.mirror(draft, &how.from(Origin::Tree), &wanted, present, &rules)?;
        Ok(Action::Batch(batch))
    }
}
