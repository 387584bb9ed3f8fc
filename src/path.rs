//! Paths on a host. They are POSIX text whatever the gateway runs on, so `std::path` is not used.

use crate::error::{Code, Result};

/// `path` as seen from `base`, with `..` left in place for the host's links to decide.
pub fn join(base: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", base.trim_end_matches('/')) }
}

/// Removes `.`, `..` and repeated slashes from an absolute path, as if it held no link.
pub fn clean(path: &str) -> String {
    let mut cleaned = String::with_capacity(path.len());
    for name in names(path) {
        if name == ".." {
            cleaned.truncate(cleaned.rfind('/').unwrap_or(0));
        } else {
            cleaned.push('/');
            cleaned.push_str(name);
        }
    }
    if cleaned.is_empty() { "/".to_owned() } else { cleaned }
}

pub fn names(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

pub fn parent(path: &str) -> &str {
    match path.trim_end_matches('/').rfind('/') {
        Some(0) | None => "/",
        Some(slash) => &path[..slash],
    }
}

/// A clean absolute path, then each folder around it.
pub fn with_ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(parent(path)).filter(|_| *path != "/"))
}

pub fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// What is left of `path` below `root`: empty for the root itself. Both must be clean.
pub fn below<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    match path.strip_prefix(root.trim_end_matches('/'))? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

pub fn is_within(path: &str, root: &str) -> bool {
    below(path, root).is_some()
}

pub fn overlap(a: &str, b: &str) -> bool {
    is_within(a, b) || is_within(b, a)
}

/// The name of an unfinished file beside `path`. No tool can name it, since the policy denies it.
pub fn partial_beside(path: &str, id: &str) -> String {
    join(parent(path), &format!(".sshgate-{id}.part"))
}

pub fn is_partial(path: &str) -> bool {
    base_name(path).starts_with(".sshgate-") && path.ends_with(".part")
}

/// A name that was not UTF-8 has been mended on its way here, and no longer names its file.
pub fn is_mended(path: &str) -> bool {
    path.contains(char::REPLACEMENT_CHARACTER)
}

/// gitignore-style patterns over paths relative to a tree's root.
pub struct Excludes {
    patterns: ignore::gitignore::Gitignore,
    /// The last folder that was found to be taken. The next entry mostly shares its way, which may be long.
    taken: parking_lot::Mutex<String>,
}

impl Excludes {
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut builder = ignore::gitignore::GitignoreBuilder::new("");
        let built = patterns
            .iter()
            .try_for_each(|pattern| builder.add_line(None, pattern).map(drop))
            .and_then(|()| builder.build());
        let patterns = built.map_err(|error| Code::InvalidArgument.error(format!("bad `exclude`: {error}")))?;
        Ok(Self { patterns, taken: Default::default() })
    }

    /// Whether it or a folder around it is excluded.
    pub fn cover(&self, relative: &str, is_folder: bool) -> bool {
        if self.patterns.is_empty() || relative.is_empty() {
            return false;
        }
        let mut taken = self.taken.lock();
        let shared = relative.bytes().zip(taken.bytes()).take_while(|(one, other)| one == other).count();
        let mut new_folders = relative.match_indices('/').map(|(slash, _)| slash).filter(|slash| *slash >= shared);
        if new_folders.any(|slash| self.patterns.matched(&relative[..slash], true).is_ignore()) {
            return true;
        }
        relative[..relative.rfind('/').map_or(0, |slash| slash + 1)].clone_into(&mut taken);
        self.patterns.matched(relative, is_folder).is_ignore()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_stops_at_the_top() {
        assert_eq!(clean("/srv//app/./../../../etc/"), "/etc");
        assert_eq!(clean("/.."), "/");
    }

    #[test]
    fn what_is_excluded_does_not_depend_on_what_was_asked_before() {
        let patterns = ["ab/", "/a/b", "!a/b/a"].map(str::to_owned);
        let (used, mut random) = (Excludes::new(&patterns).unwrap(), fastrand::Rng::with_seed(8));
        for _ in 0..300 {
            let names: Vec<&str> = (0..random.usize(1..4)).map(|_| ["a", "ab", "b"][random.usize(..3)]).collect();
            let (path, is_folder) = (names.join("/"), random.bool());
            assert_eq!(
                used.cover(&path, is_folder),
                Excludes::new(&patterns).unwrap().cover(&path, is_folder),
                "{path}"
            );
        }
    }

    #[test]
    fn a_root_holds_whole_names_only() {
        assert_eq!(below("/var/log/a/b", "/var/log"), Some("a/b"));
        assert_eq!(below("/var", "/"), Some("var"));
        assert_eq!(below("/", "/"), Some(""));
        assert_eq!(below("/var/logs", "/var/log"), None);
    }
}
