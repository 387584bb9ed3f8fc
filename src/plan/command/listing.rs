//! Keeps a program that lists a whole tree from naming what lies in the owner's denied folders.

use super::{Planner, Scope};
use crate::effect::{Access, Origin};
use crate::error::Result;
use crate::facts::Question;
use crate::path;
use crate::plan::draft::Touch;
use crate::plan::parent_of;
use crate::policy::is_denied_by_owner;
use crate::shell::catalogue::{Reading, Role, Use};
use crate::shell::word::escape_glob;

impl Planner<'_, '_> {
    /// For a program that cannot be told to leave them out. Each becomes an effect, which the policy denies.
    pub(super) fn list_denied_folders(&mut self, root: &str, reading: &Reading, how: &Touch) {
        for relative in self.denied_folders(root, reading) {
            self.draft
                .touch_seen(&path::join(&path::join(root, &relative), "*"), &how.with(Access::List).from(Origin::Tree));
        }
    }

    /// Puts a test in front of the expression in `args`, which start as those that `find` was read from.
    pub(super) fn skip_denied_folders(&mut self, args: &mut Vec<String>, find: &Reading, scope: &Scope) -> Result<()> {
        let roots: Vec<&Use> = find.uses.iter().filter(|used| used.role == Role::ListTree).collect();
        let mut tests = Vec::new();
        for root in &roots {
            let absolute = self.absolute(root.value, scope);
            for relative in self.denied_folders(&absolute, find) {
                let inside = path::join(&escape_glob(&path::join(root.value, &relative)), "*");
                self.draft.spend(inside.len() + 6 * size_of::<String>());
                tests.extend(["!", "(", "-path", &inside, "-prune", ")"].map(str::to_owned));
            }
            self.draft.check_budget()?;
        }
        if tests.is_empty() {
            return Ok(());
        }
        let options = args.iter().take_while(|word| *word == "-P" || word.starts_with("-O")).count();
        let start = roots.iter().filter_map(|root| root.index).max().map_or(options, |last| last + 1);
        let mut expression = args.split_off(start);
        if !expression.is_empty() {
            expression.insert(0, "(".to_owned());
            expression.push(")".to_owned());
        }
        args.extend(tests.into_iter().chain(expression));
        Ok(())
    }

    /// The topmost ones below `root` that the program would enter, relative to it.
    fn denied_folders(&mut self, root: &str, reading: &Reading) -> Vec<String> {
        let (server, named) = (self.draft.server, path::clean(root));
        let real = self.draft.facts.resolve(root, true).path;
        let globs = server.denied_remote_paths.iter();
        let mut names: Vec<String> = globs
            .filter(|glob| glob.may_match_below(&named) || glob.may_match_below(&real))
            // Its copies are denied with it.
            .map(|glob| format!("{}*", glob.last_name()))
            .collect();
        names.dedup();
        if names.is_empty() || deepest_level(reading) == Some(0) {
            return Vec::new();
        }
        // At its deepest level a program names folders, and nothing in them.
        let depth = deepest_level(reading).map(|level| level - 1);
        let listing = self.draft.ask(Question::Folders { root: real.clone(), names, depth });
        self.draft.spend(listing.map_or(0, |listing| listing.weight()));
        let hides_entries = |relative: &str| {
            [&named, &real].iter().any(|top| is_denied_by_owner(&path::join(&path::join(top, relative), "*"), server))
        };
        let is_topmost = |relative: &str| relative.is_empty() || !hides_entries(parent_of(relative));
        let entries = listing.iter().flat_map(|listing| &listing.entries);
        let found = entries.filter_map(|entry| path::below(&entry.path, &real));
        found.filter(|relative| hides_entries(relative) && is_topmost(relative)).map(str::to_owned).collect()
    }
}

/// Whether a test can be put in front of this `find`'s expression, and then holds for all of it.
pub fn takes_tests(args: &[&str], find: &Reading) -> bool {
    let mut is_value = vec![false; args.len()];
    find.uses.iter().filter_map(|used| used.index).for_each(|index| is_value[index] = true);
    find.execs.iter().for_each(|exec| is_value[exec.clone()].fill(true));
    let operators = args.iter().zip(is_value).filter(|(_, is_value)| !is_value);
    let open = operators.into_iter().try_fold(0_usize, |open, (word, _)| match *word {
        "(" => Some(open + 1),
        ")" => open.checked_sub(1),
        _ => Some(open),
    });
    let roots = find.uses.iter().filter(|used| used.is_operand);
    let first_test =
        args.iter().position(|word| word.starts_with(['-', '(', '!']) && *word != "-P" && !word.starts_with("-O"));
    let comes_first = |root: &Use| root.index.zip(first_test).is_none_or(|(root, test)| root < test);
    open == Some(0) && roots.into_iter().all(|root| comes_first(root) && !root.value.ends_with("//"))
}

fn deepest_level(reading: &Reading) -> Option<u32> {
    let levels = reading.uses.iter().filter(|used| used.role == Role::Depth);
    let decimal = |text: &str| text.parse().ok().filter(|_| text == "0" || !text.starts_with('0'));
    levels.map(|used| decimal(used.value)).collect::<Option<Vec<u32>>>()?.into_iter().max()
}
