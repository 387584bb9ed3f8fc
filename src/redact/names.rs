//! What a setting's name says of its value.

/// Every name that says anything holds one of these.
pub const KEYWORDS: &str = "pass|pw|secret|token|key|auth|credential|psk|salt|pepper|cookie|sess|sig|encrypt|community";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    /// Many things are called so, and only a random value is a secret: `key`, `auth`, `salt`.
    Weak,
    /// It may hold a secret or say something about one, and a made-up value tells: `PASSWORD_DB`, `RESET_TOKEN`.
    Possible,
    /// A secret in a config, but common in code: `token`.
    Likely,
    /// Any literal is a secret: `password`.
    Strong,
}

/// Words after the one that matters, as in `DB_PASSWORD_PROD`.
const QUALIFIERS: &str = "b64 base base64 clear data dev hash hex live new old plain plaintext prod production raw sha1 sha256 \
                          stage staging string test text value";

/// Words that make a name a switch or a question, as in `--ask-pass`.
const SWITCHES: &str = "allow ask automount check disable enable existing expire forgot generate has is missing need needs \
                        no prompt require requires reset show skip update use using with without";

const BEFORE_SECRET_KEY: &str = "access account api app application auth authentication client consumer crypto \
                                 encryption hmac jwt licence license master preshared priv private secret shared signing subscription";
const BEFORE_OTHER_KEY: &str = "cache foreign gpg host idempotency object partition primary pub public row \
                                sort ssh websocket";
const BEFORE_OTHER_PASS: &str = "by com fastcgi first grpc memcached mini multi one over proxy render scgi second single \
                                 sur tres two under uwsgi";
const BEFORE_OTHER_TOKEN: &str =
    "bos cancellation cls continuation end eos idempotency mask next pad page sep start unk";

/// Last words that make a name say something about a secret.
const ABOUT: &str = "age algo algorithm arn backend cipher class cmd command count digest dir driver encoder encoding \
    encryption endpoint env error expiration expire expires expiry field file format function hasher hashers header host id ids \
    interval issuer kind label length lifetime limit location manager method mode model name names owner param path \
    pattern plugin policy prefix provider ref regex scheme scope service size source store time timeout ttl type uri url \
    user username var version";

pub fn hint(name: &str) -> Option<Hint> {
    by_ending(name).or_else(|| {
        let words = words(name);
        let (last, before) = words.split_last()?;
        let is_key = |pair: &[String]| pair[1] == "key" && is_in("api secret", &pair[0]);
        let has_keyword =
            before.iter().any(|word| is_in("password passwd secret token", word)) || before.windows(2).any(is_key);
        (name == "PROXY_PASS" || (has_keyword && !is_in(ABOUT, last))).then_some(Hint::Possible)
    })
}

fn by_ending(name: &str) -> Option<Hint> {
    let mut words = words(name);
    while words.len() > 1 && words.last().is_some_and(|last| is_qualifier(last)) {
        words.pop();
    }
    let (last, before) = words.split_last()?;
    let last = last.trim_end_matches(|c: char| c.is_ascii_digit());
    // What stands before an ending, be it in the same word or the one before.
    let preceding = |ending: &str| match last.strip_suffix(ending)? {
        "" => Some(before.last().map_or("", String::as_str)),
        start => Some(start),
    };
    let ends = |endings: &str| endings.split(' ').any(|ending| last.ends_with(ending));
    let hint = match last {
        "nopasswd" | "oldpwd" | "chpasswd" | "htpasswd" | "gpasswd" | "kpasswd" | "askpass" | "getpass" => return None,
        "sshpass" if name != "SSHPASS" => return None,
        "pepper" if !before.is_empty() => Hint::Likely,
        "requirepass" | "masterauth" | "authtok" | "psk" | "pepper" | "bindpw" | "rootpw" | "rocommunity"
        | "rwcommunity" => Hint::Strong,
        "pass" | "pw" | "pwd" if before.is_empty() => Hint::Likely,
        "pw" => Hint::Strong,
        _ if ends("password passwd passphrase pwd secret") => Hint::Strong,
        "phrase" if before.last().is_some_and(|word| word == "pass") => Hint::Strong,
        _ if let Some(word) = preceding("pass") => Some(Hint::Strong).filter(|_| !is_in(BEFORE_OTHER_PASS, word))?,
        _ if let Some(word) = preceding("token") => Some(Hint::Likely).filter(|_| !is_in(BEFORE_OTHER_TOKEN, word))?,
        _ if let Some(word) = preceding("key") => match word {
            _ if is_in(BEFORE_SECRET_KEY, word) => Hint::Likely,
            _ if is_in(BEFORE_OTHER_KEY, word) => return None,
            _ => Hint::Weak,
        },
        "keys" if before.last().is_some_and(|word| is_in(BEFORE_OTHER_KEY, word)) => return None,
        "community" if before.iter().any(|word| word.starts_with("snmp")) => Hint::Strong,
        "id" if before.last().is_some_and(|word| word == "secret") => Hint::Weak,
        "sig" | "encrypt" | "authorization" => Hint::Weak,
        _ if ends("credential credentials") => Hint::Possible,
        _ if ends("keys tokens secrets passwords auth salt cookie signature session sessid sessionid") => Hint::Weak,
        _ => return None,
    };
    let is_switch = before.first().is_some_and(|word| is_in(SWITCHES, word));
    Some(if is_switch { hint.min(Hint::Possible) } else { hint })
}

fn is_qualifier(word: &str) -> bool {
    is_in(QUALIFIERS, word) || word.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// In lower case: `dbPassword`, `DB_PASSWORD` and `db.password` all give `db` and `password`.
pub fn words(name: &str) -> Vec<String> {
    let (mut words, mut last) = (Vec::<String>::new(), ' ');
    let mut letters = name.chars().peekable();
    while let Some(c) = letters.next() {
        let ends_acronym = last.is_ascii_uppercase() && letters.peek().is_some_and(char::is_ascii_lowercase);
        let starts_word =
            c.is_ascii_uppercase() && (last.is_ascii_lowercase() || last.is_ascii_digit() || ends_acronym);
        match words.last_mut() {
            _ if !c.is_ascii_alphanumeric() => {}
            Some(word) if last.is_ascii_alphanumeric() && !starts_word => word.push(c.to_ascii_lowercase()),
            _ => words.push(c.to_ascii_lowercase().into()),
        }
        last = c;
    }
    words
}
