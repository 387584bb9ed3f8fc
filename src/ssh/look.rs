//! Gathers a command's facts through a shell, so that they are seen from where the command will run.

use std::collections::HashSet;

use super::Host;
use super::capture::{Capture, Whole};
use super::command::Ending;
use super::script::{self, IS_VISIBLE, Script};
use super::worker::Output;
use crate::error::{Code, Error, Result};
use crate::facts::{
    Entry, Facts, Kind, Listing, MAX_ENTRIES, MAX_HASHED_BYTES, Node, Question, Tally, too_many_entries,
};
use crate::gate::Terms;
use crate::path;
use crate::shell::word::escape_glob;
use crate::shell::{join, quote};
use crate::text::excerpt;

/// Ends a list of names: an empty field, then the status of what printed it.
const END_LIST: &str = r"printf '\000%s\000' $?";

/// The host's answer: fields that each end in a NUL.
struct Fields {
    answer: Vec<u8>,
    at: usize,
    tally: Tally,
}

impl Host {
    pub(super) async fn look_by_shell(&self, terms: &Terms) -> Result<Facts> {
        let plan = terms.plan();
        let steps = terms.facts().steps(&plan.routes);
        // The guard comes first, so that nothing is listed through a link that has not been judged.
        let mut body = script::guard(terms.facts(), steps.clone());
        if plan.questions.iter().any(|question| matches!(question, Question::Input { .. })) {
            body += &script::INPUT;
        }
        body.extend(plan.questions.iter().map(asking));
        let Some(mut fields) = self.query(terms, body, None).await? else { return self.settle_by_shell(terms).await };
        let mut facts = terms.facts().clone();
        facts.examined.extend(steps);
        for question in &plan.questions {
            if *question == Question::Home {
                facts.home = Some(fields.text()?).filter(|home| home.starts_with('/')).or(Some("/".to_owned()));
                continue;
            }
            let mut listing = match question {
                Question::Input { path, .. } => fields.input(path)?,
                _ => fields.listing(question)?,
            };
            if let Question::Tree { root, sudo: Some(user), .. } = question
                && (listing.partial || facts.privileged.contains(root))
            {
                let privileged = self.query(terms, asking(question), Some(user)).await?;
                listing = privileged
                    .map_or(Ok(Listing { partial: true, ..listing }), |mut fields| fields.listing(question))?;
            }
            facts.listings.insert(question.clone(), listing.into());
        }
        Ok(facts)
    }

    /// Examines the plan's paths afresh, following each link that turns up.
    pub(super) async fn settle_by_shell(&self, terms: &Terms) -> Result<Facts> {
        let routes = &terms.plan().routes;
        let mut facts = Facts { examined: HashSet::new(), ..terms.facts().clone() };
        loop {
            let steps = facts.unexamined(routes);
            if steps.is_empty() {
                return Ok(facts);
            }
            self.examine(terms, steps, None, &mut facts).await?;
            // Where only sudo can see, sudo has to look. If it will not, the path stays unresolved.
            for route in routes.iter().filter(|route| route.sudo.is_some()) {
                let is_untried =
                    |step: &String, facts: &Facts| facts.hidden.contains(step) && !facts.privileged.contains(step);
                while let Some(step) = facts.steps([route]).into_iter().find(|step| is_untried(step, &facts)) {
                    if !self.examine(terms, vec![step], route.sudo.as_deref(), &mut facts).await? {
                        return Ok(facts);
                    }
                }
            }
        }
    }

    /// Says whether it got an answer, which sudo may refuse.
    async fn examine(&self, terms: &Terms, steps: Vec<String>, sudo: Option<&str>, facts: &mut Facts) -> Result<bool> {
        let body = format!(
            r#"for p in {}; do if [ -L "$p" ]; then printf L; readlink -n "$p"; elif {IS_VISIBLE}; then printf P; else printf H; fi; printf '\000'; done"#,
            join(&steps)
        );
        let Some(mut fields) = self.query(terms, body, sudo).await? else {
            return if sudo.is_some() { Ok(false) } else { Err(garbled()) };
        };
        for step in steps {
            let node = match String::from_utf8(fields.bytes()?).as_deref().map(|field| field.split_at_checked(1)) {
                Ok(Some(("L", target))) if !target.is_empty() => Node::Link(target.to_owned()),
                // Below a folder that the login cannot enter, a path only seems to be missing.
                Ok(Some(("P", _))) if sudo.is_some() || !is_beyond_login(path::parent(&step), facts) => Node::Plain,
                _ => Node::Hidden,
            };
            if sudo.is_some() {
                facts.privileged.insert(step.clone());
            }
            facts.learn(step, node);
        }
        Ok(true)
    }

    /// Nothing if the guard found other paths than were judged, or sudo refused.
    async fn query(&self, terms: &Terms, body: String, sudo: Option<&str>) -> Result<Option<Fields>> {
        // A `command_template` may print things of its own, so the answer starts at a known field.
        const BEGIN: &[u8] = b"\0sshgate-facts\0";
        let mut script =
            Script { body: format!("printf '\\000sshgate-facts\\000'\n{body}"), is_tame: true, ..Script::default() };
        if let Some(user) = sudo {
            script = script.under_sudo(user, terms.server());
        }
        let (mut answer, mut complaint) = (Whole::default(), Capture::new(400));
        match self.execute(terms, &script, &mut Output { stdout: &mut answer, stderr: &mut complaint }).await? {
            Ending::Stopped { why, .. } => Err(why.error(terms, "while its paths were being resolved; nothing ran")),
            Ending::Lost { .. } | Ending::Prompted => Err(Code::SshConnectionFailed
                .error("the connection was lost while the paths were being resolved; nothing ran")),
            ending if ending.reported("stale") => Ok(None),
            Ending::Exited { code: 0, .. } => {
                let at = memchr::memmem::find(&answer.0, BEGIN).ok_or_else(garbled)? + BEGIN.len();
                Ok(Some(Fields { answer: answer.0, at, tally: Tally::default() }))
            }
            Ending::Exited { .. } if sudo.is_some() => Ok(None),
            Ending::Exited { .. } => {
                let said = complaint.finish(&self.redactor).text;
                Err(Code::CommandExecutionError
                    .error(format!("the host could not resolve the paths, so nothing ran: {}", said.trim())))
            }
        }
    }
}

fn is_beyond_login(path: &str, facts: &Facts) -> bool {
    facts.hidden.contains(path) || facts.privileged.contains(path)
}

fn asking(question: &Question) -> String {
    const EXISTS: &str = r#"[ -e "$p" ] || [ -L "$p" ]"#;
    match question {
        Question::Home => "printf '%s\\000' \"$HOME\"\n".to_owned(),
        Question::Glob(pattern) => {
            format!("for p in {pattern}; do if {EXISTS}; then printf '%s\\000' \"$p\"; fi; done; {END_LIST}\n")
        }
        Question::Tree { root, .. } => {
            let list = |test| format!("if {EXISTS}; then find \"$p\" {test}-print0 2>/dev/null; fi; {END_LIST}\n");
            format!("p={}\n{}{}", quote(root), list(""), list("-type l "))
        }
        Question::Find { cwd, words, .. } => {
            format!("(cd -P {} && exec find {}) 2>/dev/null; {END_LIST}\n", quote(cwd), join(words))
        }
        Question::Folders { root, names, depth } => {
            let depth = depth.map_or_else(String::new, |depth| format!("-maxdepth {depth} "));
            let tests: Vec<String> = names.iter().map(|name| format!("-name {}", quote(name))).collect();
            let (itself, tests) = (escape_glob(root), tests.join(" -o "));
            let (root, itself) = (quote(root), quote(&itself));
            format!("find {root} {depth}-type d \\( -path {itself} -o {tests} \\) -print0 2>/dev/null; {END_LIST}\n")
        }
        Question::Input { path, shown, .. } => format!("describe_input {} {shown} {MAX_HASHED_BYTES}\n", quote(path)),
        // Only file tools ask the others.
        _ => String::new(),
    }
}

impl Fields {
    fn bytes(&mut self) -> Result<Vec<u8>> {
        let rest = &self.answer[self.at..];
        let length = memchr::memchr(0, rest).ok_or_else(garbled)?;
        self.at += length + 1;
        Ok(rest[..length].to_vec())
    }

    fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| garbled())
    }

    /// The names, and whether their list is incomplete.
    fn names(&mut self) -> Result<(Vec<Vec<u8>>, bool)> {
        let mut names = Vec::new();
        while let name = self.bytes()?
            && !name.is_empty()
        {
            self.tally.add_bytes(name.len())?;
            if names.len() == MAX_ENTRIES {
                return Err(too_many_entries());
            }
            names.push(name);
        }
        Ok((names, self.text()? != "0"))
    }

    /// What `input.sh` prints.
    fn input(&mut self, path: &str) -> Result<Listing> {
        let (kind, size, hash, content) = (self.text()?, self.text()?, self.text()?, self.bytes()?);
        let entry = Entry { path: path.to_owned(), size: size.trim().parse().unwrap_or(0), ..Entry::default() };
        Ok(Listing {
            entries: (kind == "file").then_some(entry).into_iter().collect(),
            sha256: hash.get(..64).map(str::to_owned),
            content,
            ..Listing::default()
        })
    }

    fn listing(&mut self, question: &Question) -> Result<Listing> {
        let (names, partial) = self.names()?;
        let links: HashSet<Vec<u8>> = if matches!(question, Question::Tree { .. }) {
            self.names()?.0.into_iter().collect()
        } else {
            HashSet::new()
        };
        let mut entries = Vec::with_capacity(names.len());
        for name in names {
            let path = String::from_utf8_lossy(&name).into_owned();
            // A match becomes a word of the line, where it has to be exact; a tree's entry is only judged.
            if path.as_bytes() != name && !matches!(question, Question::Tree { .. }) {
                let message =
                    format!("the match {} has a name that is not UTF-8, so it cannot be judged", excerpt(&path));
                return Err(Code::InvalidArgument.error(message).hint("Use a pattern that leaves it out."));
            }
            self.tally.add_bytes(size_of::<Entry>())?;
            let kind = if links.contains(&name) { Kind::Link } else { Kind::File };
            entries.push(Entry { path, kind, ..Entry::default() });
        }
        if let Question::Glob(pattern) = question {
            // Older shells let `.*` match `.` and `..`.
            let dots = |path: &str| path.split('/').filter(|name| matches!(*name, "." | "..")).count();
            entries.retain(|entry| dots(&entry.path) <= dots(pattern));
        }
        Ok(Listing { entries, partial, ..Listing::default() })
    }
}

fn garbled() -> Error {
    Code::CommandExecutionError.error("the host's answer about its paths could not be read, so nothing ran")
}
