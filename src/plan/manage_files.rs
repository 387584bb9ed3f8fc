use schemars::JsonSchema;
use serde::Deserialize;

use super::changes::{Batch, Change, Deed, Mirror, NOT_UTF8, Place, already_exists, unread_folders};
use super::draft::Touch;
use super::list_remote::NameFilter;
use super::write_file::parse_mode;
use super::{Action, Draft, Planner};
use crate::effect::{Access, Origin};
use crate::error::{Code, Result};
use crate::facts::{Entry, Kind, Listing, Question, Stamp};
use crate::path;
use crate::text::excerpt;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ManageFiles {
    action: Verb,
    remote_path: String,
    /// The new path, for copy and move
    destination: Option<String>,
    /// Only the files in remotePath whose names match
    glob: Option<String>,
    #[serde(default)]
    recursive: bool,
    #[serde(default)]
    overwrite: bool,
    /// Octal, such as 0644
    mode: Option<String>,
    /// Default: true for a recursive or glob delete
    dry_run: Option<bool>,
    #[serde(default)]
    sudo: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Mkdir,
    Copy,
    Move,
    Delete,
    Chmod,
}

impl Planner for ManageFiles {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let misfits = [
            ("destination", self.destination.is_some() && !matches!(self.action, Verb::Copy | Verb::Move)),
            ("glob", self.glob.is_some() && matches!(self.action, Verb::Mkdir | Verb::Move)),
            ("mode", self.mode.is_some() && !matches!(self.action, Verb::Mkdir | Verb::Chmod)),
        ];
        if let Some((name, _)) = misfits.iter().find(|(_, is_misfit)| *is_misfit) {
            return Err(Code::InvalidArgument.error(format!("this action takes no `{name}`")));
        }
        let is_dry_run = self.dry_run.unwrap_or(self.action == Verb::Delete && (self.recursive || self.glob.is_some()));
        let how = Touch { preview: is_dry_run, ..draft.acting(self.sudo) };
        let mut batch = Batch { is_dry_run, ..Batch::default() };
        let planned = match self.action {
            Verb::Mkdir => self.mkdir(draft, &how, &mut batch),
            Verb::Copy => self.copy(draft, &how, &mut batch),
            Verb::Move => self.rename(draft, &how, &mut batch),
            Verb::Delete => self.delete(draft, &how, &mut batch),
            Verb::Chmod => self.chmod(draft, &how, &mut batch),
        };
        Ok(planned?.map_or(Action::Undecided, |()| Action::Batch(batch)))
    }
}

/// Each of these gives nothing while the host is still to be asked.
impl ManageFiles {
    fn mkdir(&self, draft: &mut Draft, how: &Touch, batch: &mut Batch) -> Result<Option<()>> {
        let stamp = Stamp { mode: parse_mode(self.mode.as_deref())?, ..Stamp::default() };
        batch.destination = draft.place(&self.remote_path, &how.with(Access::Write))?;
        batch.highest_folder = Some(draft.highest_folder(&batch.destination.real));
        let Some(found) = draft.ask(Question::tree(&batch.destination.real, Some(0), None)) else { return Ok(None) };
        match found.entries.first().map(|entry| entry.kind) {
            Some(Kind::Folder) => {}
            Some(_) => {
                return Err(
                    Code::AlreadyExists.error(format!("{} exists and is no folder", excerpt(&batch.destination.named)))
                );
            }
            None => {
                let deeds =
                    [Deed::MakeFolder].into_iter().chain(stamp.mode.map(|_| Deed::Restamp { stamp, is_folder: false }));
                batch.changes.extend(deeds.map(|deed| Change { path: String::new(), deed }));
            }
        }
        Ok(Some(()))
    }

    fn copy(&self, draft: &mut Draft, how: &Touch, batch: &mut Batch) -> Result<Option<()>> {
        let filter = NameFilter::new(self.glob.as_deref())?;
        let source = draft.place(&self.remote_path, how)?;
        batch.destination = self.destination(draft, &how.with(Access::Write), &source)?;
        let depth = Some(1).filter(|_| self.glob.is_some() && !self.recursive);
        let (wanted, present) = (
            draft.ask(Question::tree(&source.real, depth, None)),
            draft.ask(Question::tree(&batch.destination.real, depth, None)),
        );
        let Some((wanted, present)) = wanted.zip(present) else { return Ok(None) };
        if source.top(wanted)?.kind != Kind::Folder
            && present.entries.first().is_some_and(|top| top.kind == Kind::Folder)
        {
            return Err(Code::AlreadyExists.error("`destination` is a folder").hint("Name the new file itself."));
        }
        let is_wanted = |(relative, entry): &(&str, &Entry)| match entry.kind {
            Kind::Folder => relative.is_empty() || depth.is_none(),
            _ => filter.admits(relative),
        };
        let entries: Vec<_> = source.entries(wanted).filter(is_wanted).collect();
        batch.highest_folder = Some(draft.highest_folder(&batch.destination.real));
        batch.source = Some(source);
        batch.left_out.extend(unread_folders(wanted));
        let rules = Mirror::copying(self.overwrite)?;
        batch.mirror(draft, &how.from(Origin::Optional), &entries, present, &rules).map(Some)
    }

    fn rename(&self, draft: &mut Draft, how: &Touch, batch: &mut Batch) -> Result<Option<()>> {
        let source = self.removable(draft, how)?;
        batch.destination = self.destination(draft, &how.with(Access::Write).itself(), &source)?;
        draft.relinks = true;
        let (moved, present) = (
            draft.ask(Question::tree(&source.real, None, None)),
            draft.ask(Question::tree(&batch.destination.real, Some(0), None)),
        );
        let Some((moved, present)) = moved.zip(present) else { return Ok(None) };
        source.top(moved)?;
        if !present.entries.is_empty() && !self.overwrite {
            return Err(already_exists(&batch.destination.named));
        }
        let each = how.from(Origin::Tree);
        for (relative, _) in whole(draft, &source, moved, how).filter(|(relative, _)| !path::is_partial(relative)) {
            draft.touch_below(&source, relative, &each);
            draft.touch_below(&source, relative, &each.with(Access::Delete));
            draft.touch_below(&batch.destination, relative, &each.with(Access::Write));
        }
        batch.changes.push(Change { path: String::new(), deed: Deed::Move { replaces: !present.entries.is_empty() } });
        batch.source = Some(source);
        Ok(Some(()))
    }

    fn delete(&self, draft: &mut Draft, how: &Touch, batch: &mut Batch) -> Result<Option<()>> {
        batch.destination = match self.glob {
            Some(_) => draft.place(&self.remote_path, &how.with(Access::List))?,
            None => self.removable(draft, how)?,
        };
        let Some(entries) = self.selected(draft, &batch.destination, how, 1)? else { return Ok(None) };
        if self.glob.is_none() && !self.recursive && entries.len() > 1 {
            return Err(Code::InvalidArgument
                .error(format!("{} is not empty", excerpt(&batch.destination.named)))
                .hint("Set `recursive`."));
        }
        for (relative, entry) in entries {
            let deed = Deed::Remove { is_folder: entry.kind == Kind::Folder };
            match path::is_partial(relative) {
                true if self.glob.is_some() => {}
                true => batch.changes.push(Change { path: relative.to_owned(), deed }),
                false => batch.add(draft, &how.from(Origin::Tree), relative, deed),
            }
        }
        Ok(Some(()))
    }

    fn chmod(&self, draft: &mut Draft, how: &Touch, batch: &mut Batch) -> Result<Option<()>> {
        let mode =
            parse_mode(self.mode.as_deref())?.ok_or_else(|| Code::InvalidArgument.error("chmod needs a `mode`"))?;
        batch.destination = draft
            .place(&self.remote_path, &how.with(if self.glob.is_some() { Access::List } else { Access::Write }))?;
        let Some(entries) = self.selected(draft, &batch.destination, how, self.glob.iter().count() as u32)? else {
            return Ok(None);
        };
        // A link has no mode, and the host would change its target's.
        for (relative, _) in
            entries.into_iter().filter(|(relative, entry)| entry.kind != Kind::Link && !path::is_partial(relative))
        {
            let stamp = Stamp { mode: Some(mode), ..Stamp::default() };
            batch.add(draft, &how.from(Origin::Tree), relative, Deed::Restamp { stamp, is_folder: false });
        }
        Ok(Some(()))
    }

    /// The place and what is below it, or just the files that `glob` matches.
    fn selected<'a>(
        &self,
        draft: &mut Draft<'a>,
        place: &Place,
        how: &Touch,
        depth: u32,
    ) -> Result<Option<Vec<(&'a str, &'a Entry)>>> {
        let filter = NameFilter::new(self.glob.as_deref())?;
        let Some(listing) = draft.ask(Question::tree(&place.real, Some(depth).filter(|_| !self.recursive), None))
        else {
            return Ok(None);
        };
        place.top(listing)?;
        let is_selected = |(relative, entry): &(&str, &Entry)| {
            self.glob.is_none() || (entry.kind != Kind::Folder && filter.admits(relative))
        };
        let selected: Vec<_> = whole(draft, place, listing, how).filter(is_selected).collect();
        match selected.iter().find(|(relative, _)| path::is_mended(relative)) {
            Some((relative, _)) => Err(Code::InvalidArgument
                .error(format!("{}: {NOT_UTF8}, so nothing was changed", excerpt(&place.named_at(relative))))),
            None => Ok(Some(selected)),
        }
    }

    fn removable(&self, draft: &mut Draft, how: &Touch) -> Result<Place> {
        let place = draft.place(&self.remote_path, &how.with(Access::Delete))?;
        if place.real == "/" {
            return Err(Code::RemotePathNotAllowed.error("`/` cannot be moved or deleted"));
        }
        Ok(place)
    }

    fn destination(&self, draft: &mut Draft, how: &Touch, source: &Place) -> Result<Place> {
        let given = self
            .destination
            .as_deref()
            .ok_or_else(|| Code::InvalidArgument.error("this action needs a `destination`"))?;
        let destination = draft.place(given, how)?;
        if path::is_within(&destination.real, &source.real) {
            return Err(Code::InvalidArgument.error("`destination` lies inside what is to be put there"));
        }
        Ok(destination)
    }
}

/// The entries of a tree that has to be known in full.
fn whole<'a>(
    draft: &mut Draft,
    place: &Place,
    listing: &'a Listing,
    how: &Touch,
) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
    if listing.partial {
        draft.unresolved(&place.named, &how.with(Access::List), "some folder in it cannot be listed");
    }
    place.entries(listing)
}
