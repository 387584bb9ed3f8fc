//! Paths on a host. They are POSIX text whatever the gateway runs on, so `std::path` is not used.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_stops_at_the_top() {
        assert_eq!(clean("/srv//app/./../../../etc/"), "/etc");
        assert_eq!(clean("/.."), "/");
    }

    #[test]
    fn a_root_holds_whole_names_only() {
        assert_eq!(below("/var/log/a/b", "/var/log"), Some("a/b"));
        assert_eq!(below("/var", "/"), Some("var"));
        assert_eq!(below("/", "/"), Some(""));
        assert_eq!(below("/var/logs", "/var/log"), None);
    }
}
