//! What each fuzz target does with its bytes, and what has to hold. The tests replay `corpus/` through these.

use std::sync::LazyLock;

use sshgate::audit::{self, Evidence};
use sshgate::config::{Config, LOCAL_AGENT};
use sshgate::facts::Facts;
use sshgate::plan::{Request, StandIns, Subject, assess};
use sshgate::policy::Policy;
use sshgate::redact::Redactor;
use sshgate::review::history::{Filter, Item, Reader, export, replay, show};
use sshgate::shell::catalogue::Catalogue;
use sshgate::shell::script::Language;
use sshgate::shell::syntax::{self, Command, List, Part};
use sshgate::source::Source;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 5] =
    [("shell", shell), ("programs", programs), ("redaction", redaction), ("known_hosts", known_hosts), ("audit", log)];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "state_dir = 'unused'\n[[server]]\nname = 'web'\nhost = 'web.invalid'\nusername = 'deploy'\n\
                profile = 'operator'\ncwd = '/srv/app'\nallowed_remote_paths = ['/var/log']\n\
                writable_remote_paths = ['/srv/app']\ndenied_remote_paths = ['*.db', '/srv/app/private']\n\
                blacklist = ['^reboot\\b']";
    let config = Config::parse(&Source { path: "fuzz.toml".into(), text: text.to_owned() });
    Policy::plain(config.expect("the config is valid"), Catalogue::default())
});

/// A line is planned and judged, and what would be sent leaves the host nothing to expand.
fn shell(bytes: &[u8]) {
    let subject = Subject::command(&String::from_utf8_lossy(bytes));
    let files = ["/srv/app/a.log", "/srv/app/private/b", "/srv/app/sub/c d", "/var/log/syslog"].map(str::to_owned);
    let links = [("/srv/app/out".to_owned(), "/etc".to_owned())].into();
    assess(&POLICY, &subject, &StandIns { files: &files, links, ..StandIns::new(LOCAL_AGENT, None) }).expect("judged");

    let request = Request::parse(&subject.tool, subject.args).expect("its arguments are right");
    let Ok(plan) = request.plan(&POLICY, &POLICY.config.servers[0], &Facts::default()) else { return };
    let command = plan.command().expect("it is a command");
    match syntax::parse(&command.sent, 0) {
        // The functions around sudo take variables of the gateway's own.
        Ok(sent) => assert!(command.sudo_stages > 0 || is_literal(&sent), "{}", command.sent),
        Err(error) => assert_eq!(error.code, sshgate::error::Code::LimitExceeded, "{}", command.sent),
    }
}

fn is_literal(list: &List) -> bool {
    let is_fixed = |part: &Part| match part {
        Part::Bare(text) => !text.contains(['*', '?', '[', '{', '~']),
        Part::Quoted(_) => true,
        Part::Expansion { .. } => false,
    };
    list.iter().flat_map(|pipeline| &pipeline.stages).all(|stage| match &stage.command {
        Command::Simple(simple) => {
            simple.assignments.is_empty() && simple.words.iter().flat_map(|word| &word.parts).all(is_fixed)
        }
        Command::Subshell(inner) | Command::Block(inner) => is_literal(inner),
        _ => false,
    })
}

/// A program that only prints does not stay harmless with a command added on a line of its own.
fn programs(bytes: &[u8]) {
    let program = String::from_utf8_lossy(bytes);
    for (language, addition) in
        [(Language::Awk, "\nEND { print > \"x\" }"), (Language::Sed, "\nw x"), (Language::Jq, "\n| $ENV")]
    {
        if language.only_prints(&program).is_ok() {
            assert!(language.only_prints(&format!("{program}{addition}")).is_err(), "{language:?}: {program}");
        }
    }
}

/// No text around a token keeps it from being hidden, wherever the text is cut.
fn redaction(bytes: &[u8]) {
    const BODY: &str = "0a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R";
    let (redactor, cut) = (Redactor::default(), bytes.len() / 2);
    let text = [&bytes[..cut], format!("\nghp_{BODY}\n").as_bytes(), &bytes[cut..]].concat();
    let start = cut + "\nghp_".len();
    assert!(redactor.spans(&text).any(|span| span.start <= start && span.end >= start + BODY.len()));
    assert!(redactor.spans(bytes).all(|span| span.start < span.end && span.end <= bytes.len()));
    redactor.window(bytes, cut / 2..cut);
    redactor.after_change(&bytes[..cut], bytes);
    redactor.narrowly(&String::from_utf8_lossy(bytes));
    assert!(redactor.settled(bytes) <= bytes.len());
}

/// No line changes what the lines after it say.
fn known_hosts(bytes: &[u8]) {
    const LINE: &[u8] =
        b"\n@revoked *.example.com ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJdD7y3aLq454yWBdwLWbieU1ebz9/cu7/QEXn9OIeZJ";
    let count = |file: &[u8]| sshgate::ssh::entries_for(file, "web.example.com").count();
    assert_eq!(count(&[bytes, LINE].concat()), count(bytes) + 1);
}

/// Any file can be verified, read, shown, exported and replayed.
fn log(bytes: &[u8]) {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().expect("a folder can be made"));
    let folder = FOLDER.with(|folder| folder.path().to_owned());
    std::fs::write(folder.join("000000000001.jsonl"), bytes).expect("the file can be written");
    let key = ed25519_dalek::SigningKey::from_bytes(&[7; 32]).verifying_key();
    let _ = audit::verify(&folder, Evidence::new(key, ""));
    let mut reader = Reader::new(&[folder], Filter::default()).with_other_records();
    while let Ok(Some(item)) = reader.next_item() {
        let shown = match item {
            Item::Other(record) => show::event(&record),
            Item::Call(entry) => {
                drop((export::csv_row(&entry), export::ocsf(&entry), replay::replay(&POLICY, &entry)));
                show::line(&entry, show::Paint(false)) + &show::whole(&entry, &[], show::Paint(false))
            }
        };
        assert!(!shown.contains('\x1b'), "{shown:?}");
    }
}
