//! Where a path stands: denied, a status file, or inside which root.

use std::sync::LazyLock;

use globset::{Candidate, GlobSet};
use serde::Deserialize;

use super::copies;
use crate::config::{Config, Root, Server, compile_globs};
use crate::effect::{Access, File, Origin};
use crate::facts::Facts;
use crate::{path, platform};

/// Stands for an entry where the list is not the user's.
pub const BUILT_IN: &str = "built-in";

#[derive(Deserialize)]
struct Lists {
    closed: Vec<String>,
    secret: Vec<String>,
    likely_secret: Vec<String>,
    public: Vec<String>,
    packed: Vec<String>,
    status: Vec<String>,
}

struct Globs {
    closed: GlobSet,
    secret: GlobSet,
    likely_secret: GlobSet,
    public: GlobSet,
    packed: GlobSet,
    status: GlobSet,
}

static GLOBS: LazyLock<Globs> = LazyLock::new(|| {
    let lists: Lists = toml::from_str(include_str!("../../policies/paths.toml")).expect("the built-in paths are valid");
    let exact = |globs: &[String]| compile_globs(globs).expect("the built-in globs are valid");
    let with_contents = |globs: &[String]| {
        exact(&globs.iter().flat_map(|glob| [glob.clone(), format!("{glob}/**")]).collect::<Vec<_>>())
    };
    Globs {
        closed: with_contents(&lists.closed),
        secret: with_contents(&lists.secret),
        likely_secret: with_contents(&lists.likely_secret),
        public: exact(&lists.public),
        packed: exact(&lists.packed),
        status: exact(&lists.status),
    }
});

pub fn warm_up() {
    LazyLock::force(&GLOBS);
}

pub fn is_built_in_secret(path: &str) -> bool {
    // Some hosts ignore case, so `.ENV` opens `.env`.
    let folded = path.to_lowercase();
    let originals = copies::originals(&folded);
    let names: Vec<Candidate> = [&folded].into_iter().chain(&originals).map(Candidate::new).collect();
    let matches = |globs: &GlobSet| names.iter().any(|name| globs.is_match_candidate(name));
    GLOBS.closed.is_match_candidate(&names[0])
        || matches(&GLOBS.secret)
        || (matches(&GLOBS.likely_secret) && !matches(&GLOBS.public))
}

/// Whether its content is denied.
pub fn is_denied(path: &str, server: &Server) -> bool {
    denied_by(path, Access::Read, server).is_some()
}

pub fn is_denied_by_owner(path: &str, server: &Server) -> bool {
    owners_entry(path, server).is_some()
}

/// What a server's lists say about one access.
#[derive(Default)]
pub struct Standing<'a> {
    pub denied_by: Option<&'a str>,
    /// The key and the entry that put it inside the roots.
    pub root: Option<(&'static str, &'a str)>,
    pub ask_root: Option<&'a str>,
    pub sudo_root: Option<&'a str>,
}

pub const OWN_FILES: &str = "the gateway's own files";

pub fn local_standing<'a>(file: &File, server: &'a Server, config: &Config) -> Standing<'a> {
    // Where case does not tell files apart, it must not hide a denied one.
    let folded = platform::FOLDS_CASE.then(|| crate::windows::folded(&file.path));
    let is_folded_in =
        |own: &String| folded.as_ref().is_some_and(|it| path::is_within(it, &crate::windows::folded(own)));
    let is_own = config
        .own_files
        .iter()
        .any(|own| own.holds(&file.path) || is_folded_in(&own.written) || is_folded_in(&own.real));
    let is_ambiguous = platform::ambiguity(&file.path).is_some();
    let root = server.allowed_local_paths.iter().find(|root| root.holds(&file.path) && !is_ambiguous);
    Standing {
        denied_by: is_own
            .then_some(OWN_FILES)
            .or_else(|| denied_by(&file.path, file.access, server))
            .or_else(|| denied_by(folded.as_ref()?, file.access, server)),
        root: root.map(|root| ("allowed_local_paths", root.written.as_str())),
        ..Standing::default()
    }
}

/// A built-in secret hides its content. The owner's denial hides all, and so also the names in a folder.
fn denied_by<'a>(path: &str, access: Access, server: &'a Server) -> Option<&'a str> {
    let folded = server.is_raw.then(|| crate::windows::folded(path));
    let path = folded.as_deref().unwrap_or(path);
    let is_built_in = || match access {
        Access::List => GLOBS.closed.is_match(path.to_lowercase()),
        _ => is_built_in_secret(path),
    };
    owners_entry(path, server).or_else(|| is_built_in().then_some(BUILT_IN))
}

fn owners_entry<'a>(path: &str, server: &'a Server) -> Option<&'a str> {
    let globs = &server.denied_remote_paths;
    let originals = if globs.is_empty() { Vec::new() } else { copies::originals(path) };
    let found =
        globs.iter().find(|glob| glob.is_match(path) || originals.iter().any(|original| glob.is_match(original)));
    found.map(|glob| glob.text.as_str())
}

pub fn standing<'a>(file: &File, server: &'a Server, facts: &Facts) -> Standing<'a> {
    let aliases = aliases(file, server, facts);
    let names = || [&file.path].into_iter().chain(&aliases);
    let links = file.detour.iter().flat_map(|detour| &detour.links);
    let is_packed = || file.access == Access::Read && file.origin == Origin::Named && GLOBS.packed.is_match(&file.path);
    let denied_by = names().chain(links).find_map(|path| denied_by(path, file.access, server));
    let denied_by = denied_by.or_else(|| is_packed().then_some(BUILT_IN));
    let within = |roots: &'a [Root]| {
        roots.iter().map(|root| root.0.as_str()).find(|root| names().any(|path| server.is_within(path, root)))
    };
    let keys = [
        ("listable_remote_paths", &server.listable_remote_paths, file.access == Access::List),
        ("allowed_remote_paths", &server.allowed_remote_paths, !file.access.changes()),
        ("writable_remote_paths", &server.writable_remote_paths, true),
        ("ask_remote_paths", &server.ask_remote_paths, true),
    ];
    // A bare word is taken for a path once the host shows that it is a link.
    let unbound = (file.origin == Origin::Guessed && file.detour.is_none()).then_some("");
    let root = keys.into_iter().filter(|key| key.2).find_map(|(key, roots, _)| Some((key, within(roots)?)));
    Standing {
        denied_by,
        root: unbound
            .map(|none| (none, none))
            .or(root)
            .or_else(|| (is_status(file) && !server.is_raw).then_some(("status-file", ""))),
        ask_root: within(&server.ask_remote_paths).filter(|_| file.access.changes() && !file.preview),
        sudo_root: unbound.or_else(|| within(&server.sudo_remote_paths)),
    }
}

/// A root may itself lie behind links (`/srv/app` → `/data/app`). These are the path's names under such
/// roots. A link that the agent could replace gives no such name.
fn aliases(file: &File, server: &Server, facts: &Facts) -> Vec<String> {
    if file.detour.is_none() {
        return Vec::new();
    }
    let roots = [
        &server.listable_remote_paths,
        &server.allowed_remote_paths,
        &server.writable_remote_paths,
        &server.ask_remote_paths,
    ];
    let is_replaceable =
        |link: &String| server.changeable_roots().any(|root| server.is_within(path::parent(link), root) && link != "/");
    let alias = |Root(root): &Root| {
        let real = facts.resolve(root, true);
        let is_fixed = !real.links.is_empty() && real.problem.is_none() && !real.links.iter().any(is_replaceable);
        path::below(&file.path, &real.path).filter(|_| is_fixed).map(|rest| path::clean(&path::join(root, rest)))
    };
    roots.into_iter().flatten().filter_map(alias).collect()
}

fn is_status(file: &File) -> bool {
    let is_kernel = |link: &String| path::is_within(link, "/sys") || path::is_within(link, "/proc");
    let leads_from_status = |written: &str, links: &[String]| {
        GLOBS.status.is_match(written)
            && (links.first().is_some_and(|link| link == "/etc/os-release") || links.iter().all(is_kernel))
    };
    let is_process_folder =
        file.origin == Origin::Glob && (file.path == "/proc" || path::parent(&file.path) == "/proc");
    !file.access.changes()
        && (is_process_folder
            || GLOBS.status.is_match(&file.path)
            || file.detour.as_ref().is_some_and(|detour| leads_from_status(&detour.written, &detour.links)))
}

/// Whether the agent could plant settings that a program run in `folder` would obey.
pub fn is_writable_repository(folder: &str, server: &Server) -> bool {
    server
        .changeable_roots()
        .any(|root| path::is_within(folder, root) || path::names(root).any(|name| name.ends_with(".git")))
}
