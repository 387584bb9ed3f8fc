//! The file effects of one program, from the roles that the catalogue gives its arguments.

use std::collections::HashSet;

use super::{Arg, Planner, Scope};
use crate::effect::{Access, Class, Origin};
use crate::error::Result;
use crate::facts::{Kind, Question};
use crate::path;
use crate::plan::draft::{Touch, check_path};
use crate::policy::is_built_in_secret;
use crate::shell::catalogue::{Reading, Role, Use};

/// More than a real path has.
const MAX_CLIMBS: usize = 128;

/// What it takes to check on the host, for one entry of a copied tree, that no link is in its place.
const GUARD_BYTES: usize = 150;

/// A file or tree that ends up at the stage's target.
struct Source {
    name: String,
    /// The paths below it, relative.
    entries: Vec<String>,
}

impl Planner<'_, '_> {
    /// Returns the repositories that the program works in.
    pub(super) fn files(
        &mut self,
        name: &str,
        reading: &Reading,
        args: &[Arg],
        scope: &Scope,
        command: &str,
        skips_denied: bool,
    ) -> Result<Vec<String>> {
        let first = self.draft.effects.len();
        let how = scope.touch(command);
        let is_known = |used: &&Use| used.index.is_none_or(|index| !args[index].is_dynamic);
        let uses = || reading.uses.iter().filter(is_known);
        let with_role = |role| uses().filter(move |used| used.role == role);

        let mut scope = scope.clone();
        for folder in with_role(Role::Chdir) {
            let folder = self.absolute(folder.value, &scope);
            check_path(&folder)?;
            scope.cwd = Some(folder);
        }
        if let Some(cwd) = scope.cwd.as_ref().filter(|_| scope.cwd_is_chosen && reading.class == Class::Unknown) {
            // Its bare words cannot be told from file names, so the folder has to answer for them.
            let is_secret =
                [cwd, &self.draft.facts.resolve(cwd, true).path].into_iter().any(|it| is_built_in_secret(it));
            self.draft
                .touch(cwd, &Touch { sudo: None, ..how.with(if is_secret { Access::Read } else { Access::List }) });
        }
        let suffixes: Vec<&str> =
            reading.suffixes.iter().copied().chain(with_role(Role::Suffix).map(|used| used.value)).collect();
        self.draft.spend(suffixes.len() * reading.uses.len());
        if suffixes.iter().any(|suffix| suffix.contains(['/', '*'])) {
            self.obscure(format!("`{name}` is given a suffix that names other folders"));
        }
        let has_target = with_role(Role::Target).next().is_some();
        let (mut sources, mut repositories) = (Vec::new(), Vec::new());
        for used in uses() {
            self.draft.check_budget()?;
            match used.role {
                Role::Guess => self.guess(used, args, &scope, &how),
                Role::Repository => {
                    let folder = self.absolute(used.value, &scope);
                    repositories.extend([self.draft.touch(&folder, &how), path::clean(&folder)]);
                }
                _ if is_no_file(name, used, has_target) => {}
                Role::ListTree => {
                    let root = self.absolute(used.value, &scope);
                    self.draft.touch(&root, &how.with(Access::List));
                    if !skips_denied {
                        self.list_denied_folders(&root, reading, &how);
                    }
                }
                role => {
                    let Some(entries) = self.use_path(role, used.value, &suffixes, &scope, &how)? else { continue };
                    if has_target
                        && used.is_operand
                        && matches!(role, Role::Read | Role::ReadTree | Role::Edit | Role::Move | Role::Symlink)
                    {
                        sources.push(Source { name: path::base_name(used.value).to_owned(), entries });
                    }
                }
            }
        }
        let pointees: Vec<&Use> = with_role(Role::Symlink).collect();
        for target in with_role(Role::Target) {
            let target = self.absolute(target.value, &scope);
            self.fill_target(&target, &sources, &suffixes, &how)?;
            for pointee in &pointees {
                self.draft.check_budget()?;
                // The link lands at the target, or in it if that is a folder, and points from there.
                let real = self.draft.facts.resolve(&target, false).path;
                for folder in [path::parent(&real), &target] {
                    for access in [Access::Read, Access::Write] {
                        self.draft.touch(&path::join(folder, pointee.value), &how.with(access));
                    }
                }
            }
        }
        self.draft.relinks |= reading.links;
        self.file_users += usize::from(self.draft.effects.len() > first);
        if reading.class != Class::Known {
            let home = || self.draft.facts.home.clone().unwrap_or_else(|| self.draft.server.assumed_home());
            let cwd = scope.cwd.clone().unwrap_or_else(home);
            let words: Vec<&str> = [name].into_iter().chain(args.iter().map(|arg| arg.text.as_str())).collect();
            self.draft.note_program(&words, &cwd, first, reading.class != Class::Changes);
        }
        Ok(repositories)
    }

    /// Returns the entries below the path, or nothing if the role names no path.
    fn use_path(
        &mut self,
        role: Role,
        given: &str,
        suffixes: &[&str],
        scope: &Scope,
        how: &Touch,
    ) -> Result<Option<Vec<String>>> {
        let (read, write, delete) = (how.with(Access::Read), how.with(Access::Write), how.with(Access::Delete));
        let (touches, is_tree) = match role {
            Role::List => (vec![how.with(Access::List)], false),
            Role::Read | Role::ReadTree => (vec![read], role == Role::ReadTree),
            Role::Write | Role::Output | Role::WriteTree => (vec![write], role == Role::WriteTree),
            Role::Edit => (vec![read, write], false),
            Role::Delete | Role::DeleteTree => (vec![delete], role == Role::DeleteTree),
            Role::Move => (vec![read.itself(), delete], true),
            Role::Symlink => return Ok(Some(Vec::new())),
            _ => return Ok(None),
        };
        let path = self.absolute(given, scope);
        if touches.iter().any(|touch| touch.access == Access::Write) {
            // `mkdir -p a/../b` makes `a` on its way.
            for (at, _) in given
                .match_indices("/..")
                .take(MAX_CLIMBS)
                .filter(|(at, _)| path::names(&given[..*at]).any(|name| name != ".."))
            {
                let passed = self.absolute(&given[..at], scope);
                self.draft.touch(&passed, &how.with(Access::Write));
            }
        }
        let mut entries = Vec::new();
        for touch in &touches {
            let real = self.touch_with_siblings(&path, suffixes, touch);
            if is_tree {
                entries = self.tree(&path, real, suffixes, touch)?;
            }
        }
        Ok(Some(entries))
    }

    fn touch_with_siblings(&mut self, path: &str, suffixes: &[&str], how: &Touch) -> String {
        let real = self.draft.touch(path, how);
        // Some programs write through a link and others replace it, so both places count.
        if how.access == Access::Write && real != self.draft.facts.resolve(path, false).path {
            self.draft.touch(path, &how.itself());
        }
        for suffix in suffixes.iter().filter(|suffix| !suffix.is_empty()) {
            let access = if how.access.changes() { Access::Write } else { how.access };
            self.draft.touch(&format!("{}{suffix}", path.trim_end_matches('/')), &how.with(access));
        }
        real
    }

    /// Touches every entry below a path, and below whatever its links lead to.
    fn tree(&mut self, named: &str, real: String, suffixes: &[&str], how: &Touch) -> Result<Vec<String>> {
        let mut relatives = Vec::new();
        let mut walked: HashSet<String> = HashSet::new();
        let mut pending = vec![(String::new(), real)];
        while let Some((prefix, root)) = pending.pop() {
            if path::with_ancestors(&root).any(|folder| walked.contains(folder)) {
                continue;
            }
            // To name a repository's store is to name the objects in it.
            let is_in_store = how.access == Access::Read && path::names(&root).any(|name| name.ends_with(".git"));
            let each = how.from(if is_in_store { Origin::Named } else { Origin::Tree });
            let question = Question::tree(&root, None, how.sudo.as_deref());
            let listing = self.draft.ask(question);
            if listing.is_some_and(|listing| listing.partial) {
                self.partial_trees.push((root.clone(), each.clone()));
            }
            for entry in listing.iter().flat_map(|listing| &listing.entries) {
                let Some(rest) =
                    path::below(&entry.path, &root).filter(|rest| !rest.is_empty() && !path::is_partial(rest))
                else {
                    continue;
                };
                self.draft.check_budget()?;
                let relative = format!("{prefix}{rest}");
                let path = path::join(named, &relative);
                let is_followed = entry.kind == Kind::Link && !how.link_itself;
                if is_followed && path::is_mended(rest) {
                    self.draft.unresolved(&path, &each, "it is a link whose name is not UTF-8");
                } else if is_followed {
                    pending.push((format!("{relative}/"), self.touch_with_siblings(&path, suffixes, &each)));
                } else if suffixes.is_empty() {
                    self.draft.touch_seen(&path, &each);
                } else {
                    self.touch_with_siblings(&path, suffixes, &each);
                }
                relatives.push(relative);
            }
            walked.insert(root);
        }
        Ok(relatives)
    }

    /// Whether the target is a folder is not known, so both readings are judged.
    fn fill_target(&mut self, target: &str, sources: &[Source], suffixes: &[&str], how: &Touch) -> Result<()> {
        let write = how.with(Access::Write);
        self.touch_with_siblings(target, suffixes, &write);
        for source in sources {
            self.draft.check_budget()?;
            let inside = path::join(target, &source.name);
            self.touch_with_siblings(&inside, suffixes, &write);
            let folders = if sources.len() == 1 { vec![inside.as_str(), target] } else { vec![inside.as_str()] };
            for (folder, entry) in
                folders.into_iter().flat_map(|folder| source.entries.iter().map(move |entry| (folder, entry)))
            {
                self.touch_with_siblings(&path::join(folder, entry), suffixes, &write.from(Origin::Tree));
                self.draft.spend(GUARD_BYTES);
                self.draft.check_budget()?;
            }
        }
        Ok(())
    }

    /// A word whose meaning is not known is read if it looks like a path, and else checked against the denied ones.
    fn guess(&mut self, used: &Use, args: &[Arg], scope: &Scope, how: &Touch) {
        let word = used.value;
        let is_surely_path = used.index.is_some_and(|index| args[index].is_path);
        let value = match word.split_once('=') {
            _ if is_surely_path || word.starts_with(['/', '.']) => word,
            Some((name, value)) if !name.contains([' ', '/']) => value,
            _ if word.starts_with('-') => word.find(['/', '.']).map_or("", |start| &word[start..]),
            _ => word,
        };
        let value = value.strip_prefix('@').unwrap_or(value);
        let value = value.strip_prefix("file://").or_else(|| value.strip_prefix("file:")).unwrap_or(value);
        let is_prose = value.contains(char::is_whitespace) || value.contains("://");
        let is_path = is_surely_path || value.starts_with(['/', '.']) || (value.contains('/') && !is_prose);
        if (is_path && value != "/dev/null") || !(is_path || value.is_empty() || is_prose || value.len() > 255) {
            let path = self.absolute(value, scope);
            self.draft.touch(&path, &how.from(if is_path { Origin::Named } else { Origin::Guessed }));
        }
    }
}

/// Standard input and the null device are no files, unless the program would replace or alter them.
fn is_no_file(program: &str, used: &Use, has_target: bool) -> bool {
    match (used.value, used.role) {
        ("-" | "/dev/stdin", Role::Read) => !has_target,
        ("/dev/null", Role::Read | Role::ReadTree | Role::List | Role::ListTree) => true,
        ("-" | "/dev/null" | "/dev/stdout" | "/dev/stderr", Role::Output) => true,
        ("/dev/null" | "/dev/stdout" | "/dev/stderr", Role::Write) => !used.is_operand || program == "tee",
        _ => false,
    }
}
