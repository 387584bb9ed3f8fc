//! `dialect = "raw"`: the line goes to the host with nothing added, as a command or typed at its prompt.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::Host;
use super::command::Ending;
use super::pipe::{Message, Pipe, Start};
use super::worker::Output;
use crate::error::{Code, Result};
use crate::gate::Terms;
use crate::text::excerpt;

/// How long a terminal has to be still before text that looks like a prompt is taken for one: at first,
/// and for a prompt that has changed.
const STILLNESS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(1500)];

const LONGEST_LINE: usize = 64 * 1024;

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])").expect("valid")
});
static PAGER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?i) *<?-+ ?\(?more\b[^-]*-+>? *$").expect("valid"));

impl Host {
    /// An error means that the line was not sent.
    pub(super) async fn run_raw(
        &self,
        terms: &Terms,
        line: &str,
        stdin: Option<&str>,
        output: &mut Output<'_>,
    ) -> Result<Ending> {
        let server = terms.server();
        let start = match (server.login.is_terminal_only, server.pty) {
            (true, _) => Start::Shell,
            (false, true) => Start::ExecOnTerminal(line),
            (false, false) => Start::Exec(line),
        };
        let _share = self.pool.share(terms, &super::script::Role::Plain).await?;
        loop {
            let mut slot = self.pool.slot(terms).await?;
            terms.confirm()?;
            let Some(mut pipe) = terms.unless_stopped("opening a channel; nothing ran", slot.open(start)).await? else {
                continue;
            };
            let mut screen = Screen { prompt: server.prompt.as_ref().map(|prompt| &prompt.0), ..Screen::default() };
            if server.login.is_terminal_only {
                let greeted = terms
                    .unless_stopped("waiting for the prompt; nothing ran", screen.await_first_prompt(&mut pipe, terms));
                if let Err(error) = greeted.await.and_then(|()| terms.confirm()) {
                    let is_refused = slot.was_refused();
                    slot.close(pipe);
                    if is_refused { continue } else { return Err(error) }
                }
            }
            slot.answered();
            output.stdout.report("started");
            let run = async {
                match server.login.is_terminal_only {
                    true => screen.type_line(&mut pipe, line, output).await,
                    false => follow(&mut pipe, stdin, output).await,
                }
            };
            let ending = tokio::select! {
                biased;
                why = terms.killed() => Ending::Stopped { why, confirmed: false },
                ending = run => ending.unwrap_or(Ending::Lost { is_link: !slot.is_usable() }),
            };
            match ending {
                Ending::Lost { .. } if slot.was_refused() => continue,
                Ending::Stopped { .. } => {
                    output.stdout.push(shown(&screen.open_line).as_bytes());
                    pipe.interrupt().await;
                }
                _ => {}
            }
            slot.close(pipe);
            return Ok(ending);
        }
    }
}

/// Nothing if the channel closed without a word on how it went.
async fn follow(pipe: &mut Pipe, stdin: Option<&str>, output: &mut Output<'_>) -> Option<Ending> {
    if let Some(text) = stdin {
        pipe.send(text.to_owned()).await;
    }
    pipe.end_input().await;
    let mut code = None;
    loop {
        match pipe.next().await {
            Message::Stdout(bytes) => output.stdout.push(&bytes),
            Message::Stderr(bytes) => output.stderr.push(&bytes),
            Message::Exited(status) => code = Some(status),
            Message::Accepted => {}
            Message::Closed => return code.map(|code| Ending::Exited { code, reports: Vec::new() }),
        }
    }
}

/// A device's terminal. Each command gets a new one, so that none inherits a mode from another.
#[derive(Default)]
struct Screen<'a> {
    /// The owner's pattern for it.
    prompt: Option<&'a regex::bytes::Regex>,
    first_prompt: String,
    /// The line that has not ended yet.
    open_line: Vec<u8>,
}

enum Seen {
    Lines(Vec<String>),
    Stillness,
    Closed,
}

impl Screen<'_> {
    async fn await_first_prompt(&mut self, pipe: &mut Pipe, terms: &Terms) -> Result<()> {
        let wait = async {
            loop {
                match self.watch(pipe, STILLNESS[0]).await {
                    Seen::Closed => return false,
                    Seen::Stillness if self.shows_prompt() => return true,
                    Seen::Lines(_) if self.prompt.is_some() && self.shows_prompt() => return true,
                    _ => {}
                }
            }
        };
        let has_prompt = tokio::time::timeout(terms.server().login.shell_ready_timeout, wait).await;
        self.first_prompt = shown(&std::mem::take(&mut self.open_line));
        if has_prompt == Ok(true) {
            return Ok(());
        }
        Err(Code::CommandExecutionError
            .error(format!(
                "the host showed no prompt, so nothing ran; its last line was `{}`",
                excerpt(&self.first_prompt)
            ))
            .hint("The owner can describe the prompt with the regex `prompt`."))
    }

    async fn type_line(&mut self, pipe: &mut Pipe, line: &str, output: &mut Output<'_>) -> Option<Ending> {
        pipe.send(format!("{line}{}", pipe.enter_key())).await;
        let mut awaits_echo = true;
        loop {
            match self.watch(pipe, STILLNESS[1]).await {
                Seen::Closed => return None,
                Seen::Stillness if self.prompt.is_none() && self.shows_prompt() && self.keeps_stem() => break,
                Seen::Stillness => {}
                Seen::Lines(lines) => {
                    // Not every terminal echoes, and an answer may quote the line.
                    let is_echo = |text: &str| {
                        text.strip_prefix(self.first_prompt.trim_end()).unwrap_or(text).trim() == line.trim()
                    };
                    for text in lines.iter().filter(|text| !(std::mem::take(&mut awaits_echo) && is_echo(text))) {
                        output.stdout.push(format!("{text}\n").as_bytes());
                    }
                    let last = shown(&self.open_line);
                    if !awaits_echo && (last == self.first_prompt || (self.prompt.is_some() && self.shows_prompt())) {
                        break;
                    } else if PAGER.is_match(&last) {
                        self.open_line.clear();
                        pipe.send(" ".to_owned()).await;
                    }
                }
            }
        }
        Some(Ending::Prompted)
    }

    /// A device's prompt keeps its name in every mode, which tells it from `10%` or `[confirm]`.
    fn keeps_stem(&self) -> bool {
        let stem =
            |line: &str| line.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).map(str::to_owned);
        let last = shown(&self.open_line);
        last == self.first_prompt || stem(&last).is_some_and(|word| Some(word) == stem(&self.first_prompt))
    }

    fn shows_prompt(&self) -> bool {
        let last = shown(&self.open_line);
        self.prompt.map_or_else(
            || last.trim_end().ends_with(['>', '#', '$', '%', ']']),
            |prompt| prompt.is_match(last.as_bytes()),
        )
    }

    async fn watch(&mut self, pipe: &mut Pipe, stillness: Duration) -> Seen {
        match tokio::time::timeout(stillness, pipe.next()).await {
            Err(_) => return Seen::Stillness,
            Ok(Message::Closed) => return Seen::Closed,
            Ok(Message::Stdout(bytes) | Message::Stderr(bytes)) => self.open_line.extend_from_slice(&bytes),
            Ok(_) => {}
        }
        let ended = memchr::memrchr(b'\n', &self.open_line).map(|place| place + 1);
        let ended = ended.unwrap_or(if self.open_line.len() > LONGEST_LINE { self.open_line.len() } else { 0 });
        let lines = self.open_line[..ended].split_inclusive(|byte| *byte == b'\n').map(shown).collect();
        self.open_line.drain(..ended);
        Seen::Lines(lines)
    }
}

/// What a terminal would show of one line.
fn shown(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let text = ESCAPE.replace_all(&text, "");
    let mut line = String::new();
    for c in text.trim_end_matches(['\r', '\n']).rsplit('\r').next().unwrap_or_default().chars() {
        match c {
            '\u{8}' => drop(line.pop()),
            _ if c.is_control() && c != '\t' => {}
            _ => line.push(c),
        }
    }
    line
}
