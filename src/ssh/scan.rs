//! Hashing and searching on the host, so that a large file need not cross the link. Each gives nothing
//! where the host has no shell or lacks the programs, and the caller then reads the file instead.

use std::collections::HashMap;
use std::fmt::Write;

use super::Files;
use super::capture::{Capture, Whole};
use super::command::Ending;
use super::script::{self, Role, Script};
use super::worker::Output;
use crate::error::{Code, Error, Result};
use crate::plan::Search;
use crate::shell::{join, quote};

/// Of the names in one command, well within any system's limit on its length.
const BATCH_BYTES: usize = 64 * 1024;

/// Enough of a line to recognise a secret that the result's own cut would split.
pub const LINE_BYTES: usize = 4000;

/// A line of a file, and whether it matches or is only context.
pub struct Line {
    pub number: u64,
    pub is_match: bool,
    pub bytes: Vec<u8>,
}

impl Line {
    /// As `grep -n` prints it.
    fn parse(printed: &[u8]) -> Option<Self> {
        let (number, rest) = printed.split_at(printed.iter().position(|byte| !byte.is_ascii_digit())?);
        let number = std::str::from_utf8(number).ok()?.parse().ok()?;
        Some(Self { number, is_match: rest[0] == b':', bytes: rest[1..].to_vec() })
    }
}

impl Files<'_> {
    /// The SHA-256 of each file that can be read.
    pub async fn hashes_on_host(&self, paths: &[String]) -> Result<Option<HashMap<String, String>>> {
        let mut body =
            "sum='sha256sum'; command -v $sum >/dev/null || sum='shasum -a 256'; $sum </dev/null >/dev/null || exit\n"
                .to_owned();
        // A name with a line break or a backslash is escaped in the output, so it is left to the caller.
        for batch in batches(paths) {
            let _ = writeln!(body, "$sum -- {}", join(batch));
        }
        let Some(output) = self.run(body + "true").await? else { return Ok(None) };
        let text = String::from_utf8_lossy(&output);
        Ok(Some(
            text.lines().filter_map(|line| Some((line.get(66..)?.to_owned(), line.get(..64)?.to_owned()))).collect(),
        ))
    }

    /// How many lines match in each file; none for a file that cannot be read.
    pub async fn count_on_host(&self, search: &Search, paths: &[String]) -> Result<Option<Vec<Option<u64>>>> {
        let mut body = self.define_search(search) + "search -c </dev/null >/dev/null; [ $? = 1 ] || exit 2\n";
        for batch in paths.chunk_by(|a, b| !is_packed(a) && !is_packed(b)).flat_map(batches) {
            let _ = match batch {
                // gzip's failure shows as a missing count.
                [one] if is_packed(one) => writeln!(
                    body,
                    "p={}; n=$({{ {{ gzip -dc <\"$p\" || echo x >&3; }} | search -c; }} 3>&1); case $n in *x*) ;; *) printf '%s:%s\\n' \"$p\" \"$n\";; esac",
                    quote(one)
                ),
                _ => writeln!(body, "search -H -c -- {}", join(batch)),
            };
        }
        let Some(output) = self.run(body + "true").await? else { return Ok(None) };
        let mut rest = output.as_slice();
        let mut count = |path: &String| {
            let after = rest.strip_prefix(path.as_bytes())?.strip_prefix(b":")?;
            let end = memchr::memchr(b'\n', after)?;
            let count = std::str::from_utf8(&after[..end]).ok()?.parse().ok()?;
            rest = &after[end + 1..];
            Some(count)
        };
        Ok(Some(paths.iter().map(&mut count).collect()))
    }

    /// The first matches of each file, as many as is given with it.
    pub async fn lines_on_host(&self, search: &Search, wanted: &[(&String, u64)]) -> Result<Option<Vec<Vec<Line>>>> {
        let mut body = self.define_search(search);
        for (path, count) in wanted {
            let reader = if is_packed(path) { "gzip -dc" } else { "cat" };
            let _ = writeln!(
                body,
                "{reader} <{} | search -n -m {count} -C {} | cut -b 1-{LINE_BYTES}; echo =",
                quote(path),
                search.context
            );
        }
        let Some(output) = self.run(body).await? else { return Ok(None) };
        let (mut lines, mut files) = (output.split(|byte| *byte == b'\n'), Vec::new());
        for (_, count) in wanted {
            let mut of_file = lines.by_ref().take_while(|line| *line != b"=").fuse();
            // No more than was asked for, whatever the host sends.
            let most = *count as usize * (2 * search.context + 1);
            files.push(of_file.by_ref().filter_map(Line::parse).take(most).collect());
            of_file.for_each(drop);
        }
        Ok(Some(files))
    }

    /// Defines `search`, which is grep with the pattern and within the limits on reads.
    fn define_search(&self, search: &Search) -> String {
        let limits = script::limits(self.shell().1.server());
        let (case, pattern) = (if search.ignore_case { "-i" } else { "" }, quote(&search.extended));
        format!("{limits}export LC_ALL=C\nsearch() (limited grep -a -E {case} -e {pattern} \"$@\")\n")
    }

    pub(super) async fn run(&self, body: String) -> Result<Option<Vec<u8>>> {
        self.run_as(self.shell().1.plan().sudo.as_deref(), body).await
    }

    /// What it printed, if it could be run and succeeded.
    pub(super) async fn run_as(&self, user: Option<&str>, body: String) -> Result<Option<Vec<u8>>> {
        let (host, terms) = self.shell();
        let mut script =
            Script { body, is_tame: true, is_unwrapped: true, role: Role::BesideFiles, ..Script::default() };
        if let Some(user) = user {
            script = script.under_sudo(user, terms.server());
        }
        let (mut output, mut complaint) = (Whole::default(), Capture::new(0));
        match host.execute(terms, &script, &mut Output { stdout: &mut output, stderr: &mut complaint }).await {
            Ok(Ending::Exited { code: 0, .. }) => Ok(Some(output.0)),
            Ok(Ending::Stopped { why, .. }) => Err(why.error(terms, "while the host was reading the files")),
            Err(error) if !is_lack_of_shell(&error) => Err(error),
            _ => Ok(None),
        }
    }
}

pub(super) fn is_lack_of_shell(error: &Error) -> bool {
    matches!(error.code, Code::CommandExecutionError | Code::SshConnectionTimeout | Code::PolicyChanged | Code::Busy)
}

fn batches(paths: &[String]) -> impl Iterator<Item = &[String]> {
    paths.chunks((BATCH_BYTES / paths.iter().map(|path| path.len() + 8).max().unwrap_or(1)).max(1))
}

pub fn is_packed(path: &str) -> bool {
    path.ends_with(".gz")
}
