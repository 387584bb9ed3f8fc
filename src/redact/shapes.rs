//! Secrets that show by their own form or their place, with no name beside them.

use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::Regex;

use super::values::is_stand_in;
use super::{Found, compile, pattern};

/// A word of a command line, quoted or not.
const WORD: &str = r#"(?:'([^'\n]+)'|"([^"\n]+)"|([^\s\x00'"|;&<>-][^\s\x00'"]*))"#;
/// Other words of the same command, and the blank before the next.
const WORDS: &str = r"(?:[ \x00][^\n|;&]*?)?[ \x00]";

/// How the tokens of `TOKENS` start.
const TOKEN_STARTS: &str = "AKIA ASIA ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- glsa_ glc_ xox xapp- \
    sk_ rk_ sk- whsec_ AIza ya29. GOCSPX- npm_ pypi- sshgate_ hvs. hvb. eyJ SG. dckr_pat_ dop_v1_ hf_ shpat_ shpss_ tskey- \
    AGE-SECRET-KEY- dp.st. dp.pt. lin_api_ NRAK- PMAK- sntrys_ ATATT .atlasv1.";

const TOKENS: &str = r"(?x) \b (?:
    (?:AKIA|ASIA)[A-Z0-9]{16}\b | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{22,} | gl(?:pat|rt|dt|ptt)-[\w-]{16,}
  | gl(?:sa|c)_[\w=+/-]{32,} | (?:xox[abeprs]|xapp)-[\w-]{10,} | [sr]k_(?:live|test)_\w{16,} | sk-[\w-]{32,}
  | whsec_[\w+/=]{24,} | AIza[\w-]{35} | ya29\.[\w.-]{30,} | GOCSPX-[\w-]{20,} | npm_[A-Za-z0-9]{36} | pypi-AgE[\w-]{30,}
  | sshgate_[0-9a-f]{64} | hv[sb]\.[\w-]{24,} | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]* | SG\.[\w-]{16,}\.[\w-]{30,}
  | dckr_pat_[\w-]{20,} | dop_v1_\w{40,} | hf_[A-Za-z0-9]{30,} | shp(?:at|ss)_\w{30,} | tskey-[\w-]{20,}
  | AGE-SECRET-KEY-1[A-Z0-9]{40,} | dp\.[sp]t\.[\w.-]{30,} | lin_api_\w{30,} | NRAK-\w{24,} | PMAK-[\w-]{40,}
  | sntrys_[\w+/=]{40,} | ATATT[\w=-]{40,} | \w{14}\.atlasv1\.[\w-]{40,} )";

struct Shape {
    kind: &'static str,
    /// It is looked for only in a text that holds one of these, in any case.
    clues: &'static str,
    /// Where it has groups, only those that took part are hidden. `WORD` and `WORDS` stand for the patterns above.
    pattern: &'static str,
}

const fn token(clues: &'static str, pattern: &'static str) -> Shape {
    Shape { kind: "token", clues, pattern }
}

const fn password(clues: &'static str, pattern: &'static str) -> Shape {
    Shape { kind: "password", clues, pattern }
}

const SHAPES: &[Shape] = &[
    token(TOKEN_STARTS, TOKENS),
    token(
        "authorization",
        r#"(?i)authorization\\*["']?[:= ] *[\\"'\[]*(?:bearer|basic|token|apikey|negotiate|bot) +([\w.~+/=:-]{8,})"#,
    ),
    token("bearer", r"\bBearer +([\w.~+/=-]*[0-9][\w.~+/=-]{15,})"),
    token("://", r"\b(?:https?|git\+https)://([\w-]{16,})(?::|:x-oauth-basic)?@"),
    token(
        "hooks.slack.com /api/webhooks/ api.telegram.org",
        r"(?:hooks\.slack\.com/services/\w+/\w+/|/api/webhooks/[0-9]+/|telegram\.org/bot[0-9]+:)([\w-]{20,})",
    ),
    token(":AA", r"\b[0-9]{8,10}:AA[\w-]{33}"),
    // Addresses with an account.
    password("://", r#"://[^\s:/"'\[]*:(?:([^\s/"]+)|([A-Za-z][^\s"'@:]*/[^\s"'@:]*))@"#),
    password("@tcp( @unix(", r#"[\w.-]+:([^\s"'`]+)@(?:tcp|unix)\("#),
    password(
        "oracle: sqlplus expdp impdp",
        r#"(?:jdbc:oracle:\w+:|\b(?:sqlplus|expdp|impdp) +(?:-\w+ +)*)\w+/([^\s@"']+)"#,
    ),
    // Hashes, which a weak password can be guessed from.
    password(
        "$1$ $2a$ $2b$ $2y$ $5$ $6$ $7$ $8$ $9$ $y$ $gy$ $apr1$ $P$ $H$ $argon2 $pbkdf2",
        r"\$(?:[156789yPH]|2[aby]|gy|apr1|argon2i?d?|pbkdf2[\w-]*)\$[\w./$=,+-]{20,}",
    ),
    password(
        "{sha {ssha {md5 {smd5 {crypt {pbkdf2 scram-sha-256$ pbkdf2_sha grub. \"md5",
        r"\{(?:S?SHA|S?MD5|CRYPT|PBKDF2)[\w-]*\}[\w./$+=]{12,}|\bmd5[0-9a-f]{32}\b|grub\.pbkdf2\.[\w.]{40,}|(?:SCRAM-SHA-256|pbkdf2_sha256)\$[\w+/=$:]{30,}",
    ),
    // Statements and directives.
    password(
        "identified",
        r#"(?i)\bIDENTIFIED (?:WITH \S+ )?(?:BY|AS) (?:password )?(?:'((?:[^'\n]|'')+)'|"([^"\n]+)"|(\w*[0-9_]\w*))"#,
    ),
    password("temporary generated", r"(?i)(?:temporary|generated) password (?:is|for) [^:\n]*: (\S+)"),
    password("\"auth\"", r#"(?i)\] "AUTH" (?:"[^"\n]+" )?"([^"\n]+)""#),
    password(
        ":5432: :6432: :*:",
        r"(?m)(?:^|:)[\w.*-]+:(?:[56]43[0-9]|\*):(?:\*|[A-Za-z_][\w-]*):[A-Za-z_][\w.-]*:(\S{2,})\r?$",
    ),
    password("]:587 ]:465 ]:25", r"(?m)\[[\w.-]+\]:(?:587|465|25)[ \t]+[^\s:]+:(\S+)\r?$"),
    password("auth-pass", r"\bsentinel auth-pass \S+ WORD"),
    password("user", r"(?m)\buser \S+ on (?:\S+ )*?>(\S+)"),
    password("stats", r"\bstats auth [^\s:]+:(\S+)"),
    password("createuser", r"\bcreateUser \S+ (?:MD5|SHA\S*) WORD(?: (?:DES|AES\S*) WORD)?"),
    password(
        "snmp-server tacacs radius isakmp",
        r"\b(?:snmp-server community|(?:tacacs|radius)-server (?:host \S+ )?key|isakmp key) (?:[067] )?WORD",
    ),
    password(
        "connect( pdo mysqli(",
        r#"\b(?:mysqli?_connect|new \\?(?:PDO|mysqli)|PDO->__construct)\((?:[^,\n]+, *){2}(?:'([^'\n]+)'|"([^"\n]+)")"#,
    ),
    password(
        "auth=( basicauth( .login( credential",
        r#"(?:auth=|BasicAuth|\.login|Credentials?)\([^,\n]+, *(?:'([^'\n]+)'|"([^"\n]+)")\)"#,
    ),
    // Programs that take a password after a letter, or by its place.
    password(
        "mysql mariadb innobackupex",
        r"(?:\A|[^\w/-]|bin/|\./)(?:mysql\w*|mariadb(?:-[a-z]+)?|innobackupex)WORDS-pWORD",
    ),
    password("7z zip", r"\b(?:7z[ar]?WORDS-p|(?:un)?zipWORDS-P[ \x00])WORD"),
    password(
        "mongo sshpass login influx cqlsh",
        r"\b(?:mongo(?:sh|dump|restore|export|import|stat)?|cqlsh|(?:docker|podman|helm registry|skopeo|oc|az) login)WORDS-p[ \x00]WORD|\bsshpass[ \x00]-p[ \x00]?WORD",
    ),
    password(
        "redis-cli valkey-cli redis-benchmark",
        r"\b(?:redis|valkey)-(?:cli|benchmark)WORDS(?:-a|AUTH|auth)[ \x00]WORD",
    ),
    password("ldap", r"\bldap(?:search|add|modify|delete|passwd|whoami)WORDS-w[ \x00]?WORD"),
    password("ipmitool sqlcmd bcp mosquitto_", r"\b(?:ipmitool|sqlcmd|bcp|mosquitto_[ps]ub)WORDS-P[ \x00]?WORD"),
    password("snmp", r"\bsnmp(?:walk|get|set|bulkwalk|trap)WORDS-[cA][ \x00]?WORD(?:WORDS-X[ \x00]?WORD)?"),
    password(
        "curl etcdctl",
        r#"\b(?:curl|etcdctl)WORDS(?:-[a-zA-Z]*[uU][ \x00]?|--(?:proxy-)?user[ =\x00])(?:'[^':\n]*:([^'\n]+)'|"[^":\n]*:([^"\n]+)"|[^\s:'"]*:WORD)"#,
    ),
    password(
        "smbclient lftp rpcclient",
        r#"\b(?:(?:smb|rpc)clientWORDS-U ?['"]?[^\s%]+%|lftpWORDS-u ['"]?[^\s,]+,)([^\s'"]+)"#,
    ),
    password("pass:", r#"-(?:pass(?:in|out|word)?|k)[ \x00]['"]?pass:([^\s\x00'"]+)"#),
    password("openssl xfreerdp", r"\b(?:openssl encWORDS-k[ \x00]|xfreerdpWORDS/p:)WORD"),
    password("htpasswd", r"(?m)\bhtpasswd -\w*b\w* (?:\S+ ){1,2}WORD\r?$"),
    password("rabbitmqctl", r"\brabbitmqctl (?:add_user|change_password|authenticate_user) \S+ WORD"),
    password("chpasswd", r#"\becho ['"]?[\w.-]+:([^\s'"]+)['"]? *\| *(?:sudo )?chpasswd"#),
    password("sudo", r"\becho WORD *\| *sudo -S"),
];

/// Where a token may have begun, or an address that may hold a password.
pub fn opening(word: &[u8]) -> Option<usize> {
    let starts = || TOKEN_STARTS.split_ascii_whitespace().map(regex::escape).collect::<Vec<_>>().join("|");
    pattern!(&format!(r"\b(?:{})|://", starts())).find(word).map(|opening| opening.start())
}

/// The clues of all shapes, each with its shape's place.
static CLUES: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
    let of_shape =
        |(place, shape): (usize, &Shape)| shape.clues.split_ascii_whitespace().map(move |clue| (clue, place));
    let (clues, places): (Vec<&str>, _) = SHAPES.iter().enumerate().flat_map(of_shape).unzip();
    let searcher = AhoCorasick::builder().ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA)).build(clues);
    (searcher.expect("the clues are valid"), places)
});

pub fn find(text: &[u8], found: &mut Found) {
    static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let (searcher, places) = &*CLUES;
    let mut is_possible = [false; SHAPES.len()];
    searcher.find_overlapping_iter(text).for_each(|clue| is_possible[places[clue.pattern()]] = true);
    for (place, shape) in SHAPES.iter().enumerate().filter(|(place, _)| is_possible[*place]) {
        let regex = COMPILED[place].get_or_init(|| shape.compile());
        for groups in regex.captures_iter(text) {
            let has_groups = groups.iter().skip(1).any(|group| group.is_some());
            let secrets = groups.iter().skip(has_groups.into()).flatten().filter(|it| !is_stand_in(it.as_bytes()));
            found.extend(secrets.map(|secret| (secret.range(), shape.kind)));
        }
    }
    kubernetes_secrets(text, found);
}

impl Shape {
    fn compile(&self) -> Regex {
        compile(&self.pattern.replace("WORDS", WORDS).replace("WORD", WORD))
    }
}

/// Every value of a Secret, whatever its name.
fn kubernetes_secrets(text: &[u8], found: &mut Found) {
    if memchr::memmem::find(text, b"kind: Secret").is_none() {
        return;
    }
    let mut start = 0;
    for end in pattern!(r"(?m)^---").find_iter(text).map(|divider| divider.start()).chain([text.len()]) {
        let document = &text[start..end];
        let is_secret = pattern!(r"(?m)^kind: Secret\r?$").is_match(document);
        for data in pattern!(r"(?m)^(?:data|stringData):\r?\n(?: +.*\n?)+").find_iter(document).filter(|_| is_secret) {
            let lines = pattern!(r"(?m)^  [\w.-]+: +([^\s|>].*?)\r?$|^    +(\S.*?)\r?$").captures_iter(data.as_bytes());
            let values = lines.filter_map(|line| line.get(1).or(line.get(2))).filter(|it| !is_stand_in(it.as_bytes()));
            let offset = start + data.start();
            found.extend(values.map(|value| (offset + value.start()..offset + value.end(), "password")));
        }
        start = end;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_shape_compiles() {
        super::SHAPES.iter().for_each(|shape| drop(shape.compile()));
    }
}
