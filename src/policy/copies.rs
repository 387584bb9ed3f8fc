//! The names that editors, packages, rotation and databases give to copies of a file.

use std::sync::LazyLock;

use regex::Regex;

/// How many such marks are taken off one name, as in `.env.bak.1.gz`.
const MAX_MARKS: usize = 4;

/// So that a deep path does not cost its length squared.
const MAX_ORIGINALS: usize = 32;

/// What is added at the end of a name. After a word such as `bak`, a date or another tag may follow.
static ENDING: LazyLock<Regex> = LazyLock::new(|| {
    let endings = r"(?xi-u)
        [._-] (?: bak|bk(?:u?p)?|backup|old|orig(?:inal)?|sav(?:ed?)?|before|pre|expired|rotated )
              (?: [._0-9-][\w.:-]* )? \z
      | [._-] (?: back|copy|prev(?:ious)?|new|tmp|temp|disabled|off|rej ) (?: [._-]?[0-9][0-9TZ._:-]* )? \z
      | \. (?: sw[a-p]|un~|rpm(?:save|new|orig)|(?:dpkg|ucf)-[a-z]+|pac(?:save|new)|apk-new|part|lock ) \z
      | \. (?: gz|bz2|xz|zst|lz4|lzma|z|zip|7z|tar|tgz ) \z
      | - (?: wal|shm|journal ) \z
      # A number, a date, or the time and hash of this gateway's own backups.
      | [._-] [0-9][0-9TZ_:@-]* (?: -[0-9a-f]{6} )? \z | [._-] (?:19|20)[0-9]{2} [\w:-]* \z
      | \x20 (?: (?:-\x20)?copy (?:\x20[0-9]+)? | \( (?: [0-9]+ | (?:\w+\x20)?copy ) \) ) \z
      | \.~[0-9]+~ \z | ,v \z | [~-] \z";
    Regex::new(endings).expect("valid")
});

/// What a path may be a copy of: itself with the marks taken off one of its names.
pub fn originals(path: &str) -> Vec<String> {
    let (mut originals, mut end) = (Vec::new(), path.len());
    // From the last name up, since the limit must not cut off the one that matters most.
    for name in path.rsplit('/') {
        let (before, after) = (&path[..end - name.len()], &path[end..]);
        end = before.len().saturating_sub(1);
        for stem in stems(name) {
            originals.push([before, &stem, after].concat());
        }
        if originals.len() > MAX_ORIGINALS {
            break;
        }
    }
    originals
}

fn stems(name: &str) -> impl Iterator<Item = String> {
    let unmarked = std::iter::successors(Some(name), |name| without_mark(name)).take(1 + MAX_MARKS);
    unmarked.flat_map(move |stem| {
        let is_changed = stem.len() < name.len();
        // Vim's `.NAME.swp` is the copy of `NAME`, and also of `.NAME`.
        let unhidden = stem.strip_prefix('.').filter(|_| is_changed && is_vims(name));
        // `NAME-old.EXT`
        let inner = stem.rsplit_once('.').and_then(|(base, ending)| Some([without_mark(base)?, ending].join(".")));
        is_changed.then_some(stem).into_iter().chain(unhidden).map(str::to_owned).chain(inner)
    })
}

fn without_mark(name: &str) -> Option<&str> {
    let emacs = name.strip_prefix('#').and_then(|name| name.strip_suffix('#'));
    // `.env2` is a second `.env`, but `app2` is no copy of `app`.
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let numbered = Some(unnumbered).filter(|stem| stem.len() < name.len() && name.starts_with('.'));
    let marked = || Some(&name[..ENDING.find(name)?.start()]);
    let stem = emacs.or_else(|| name.strip_prefix("._")).or_else(marked).or(numbered);
    stem.filter(|stem| !matches!(*stem, "" | "." | ".."))
}

fn is_vims(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|ending| ending == "un~" || (ending.len() == 3 && ending.starts_with("sw")))
}
