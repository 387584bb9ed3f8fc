//! What a value looks like: a stand-in for a secret, code, a sentence, or random.

use super::names::{self, KEYWORDS, is_in};
use super::pattern;

const CONSTANTS: &str = "null none nil undefined true false yes no on off enabled disabled required optional always \
                         never auto default empty unset hidden masked redacted filtered n/a";

const TYPES: &str = "any bool boolean byte bytes char dict float int integer list number object str string text \
                     unicode varchar void";

const SMALL_WORDS: &str = "a an and are as at be been but by can cannot could does for from has if in is it may must no not of \
                           on or should that the this to used using was when which will with you your";

/// What follows `password` in messages.
const MESSAGE_WORDS: &str = "again authentication change entry error failure field file hash incorrect input invalid length manager \
                             match mismatch ok policy prompt protection reset success successful wrong";

/// Whether it only names where a secret comes from, or shows that there is none.
pub fn is_stand_in(value: &[u8]) -> bool {
    let stand_in = pattern!(
        r#"(?x) \A (?:
            \$ (?: [({] | [A-Za-z_][A-Za-z0-9_]* (?: \z | [\[\s"'\\/:,;)] | -> ) | [0-9@*] \z | env: )
          | [\\$]+\$ [({] | \\+\$ | required \| | `[\w/.-]+\ | \{\{ | \{% | <% | <\?php | \#\{ | \{[A-Za-z0-9_.]*\} \z | %[(\{] | (?: %[a-zA-Z] \W* )+ \z | %\w+% \z | @\w+@ \z
          | < [A-Za-z][A-Za-z\ _-]* > [,;.]? \z | \( [a-z\ ]+ \) \z | \[ (?i: redacted|filtered|hidden|masked|omitted )
          | [*.\#?_-]+ \z | [xX]{3,} \z | (?: \xe2\x80[\xa2\xa6] )+ \z | ! (?: vault|secret|env|Ref|Sub ) \b | ENC[(\[]
          | (?: file|env|vault|op|secret|arn|classpath|fd|hash|https? ) : (?: [/A-Z$] | aws: | [0-9]+ \z )
          | (?: ~ | \.\.? )? (?: / [a-z0-9_.@$\{\}*-]+ )+ (?: / [\w.@$\{\}*-]+ )? /? [,;:]? (?: \z | \s )
          | AAAA (?: B3NzaC1 | C3NzaC1 | E2VjZHNh ) | [0-9]{1,2} (?: \.[0-9_]+ )+ \z | (?: [0-9.]+ : )? [0-9]{2,5} : [0-9]{2,5} \z
          | [\w./-]+ \. (?: pem|key|crt|txt|json|ya?ml|p12|jks|gpg ) \z
        )"#
    );
    value.is_empty()
        || is_in(CONSTANTS, lower(value).trim_end_matches([',', ';', ')', '}']))
        || (stand_in.is_match(value) && !is_password_with_dollar(value))
}

/// `$tr0ngPassw0rd`, unlike `$password2` and `$S3_KEY`.
fn is_password_with_dollar(value: &[u8]) -> bool {
    let is_word = pattern!(r"\A\$[A-Za-z][A-Za-z0-9]{7,}\z").is_match(value);
    is_word
        && value.iter().any(u8::is_ascii_lowercase)
        && value.iter().any(u8::is_ascii_digit)
        && !names_a_secret(value)
}

/// Whether a text that runs to the end of its line starts an expression.
pub fn is_expression(text: &[u8]) -> bool {
    let expression = pattern!(
        r#"(?x) \A (?:
            [\[({] (?: \s | \z | [\])}] | ["'] | [a-z_]+ \W )
          | (?: new|await|lambda|function|async|not|typeof|mut|dyn|impl|const|struct|unsafe|match|if|yield ) \s
          | [&*!@] '? [a-z_]+ (?: [\s.,;)\[:<(] | \z ) | &\[ | &[A-Z][a-z]\w* [,;)<\s]
          | [A-Za-z_]+ (?: ! [\[(] | (?: :: \w+ )* ::< ) | qr / | < [A-Z]\w* [!\ <:] | \w+ \. [a-z_]+ \(
          | \\? [A-Za-z_][A-Za-z_]* [0-9]{0,3} (?: (?: \??\. | :: | -> | \\ ) [A-Za-z_][A-Za-z0-9_]* )*
            (?: !? \( (?: \s* \z | [^()]* (?: , \s* \z | \( | \) (?: [\s.,;:?)\]}] | \z ) ) )
              | \[ [^\]]* \] (?: [\s.,;:)\[] | \z ) | < [A-Za-z&'(\[] [^>]* >
              | \s+ (?: [-+*/%|&?]{1,2} | [=!<>]=?=? | or|and|if|as ) \s )
        )"#
    );
    expression.is_match(text)
}

/// `settings.PASSWORD`, `this->token`, `Token::End`
pub fn is_member(word: &[u8]) -> bool {
    pattern!(r"\A[A-Za-z_]+(?:(?:\??\.|::|->)[A-Za-z_]+[0-9]{0,2}(?:_[a-z_]+)?)+[!?]?\z|\A\w+::[A-Za-z_:]+\z")
        .is_match(word)
        && !is_random(word)
}

/// Letters and underscores, as people name variables.
pub fn is_identifier(word: &[u8]) -> bool {
    pattern!(r"\A_*[A-Za-z][A-Za-z_]*\z").is_match(word) && !is_random(word)
}

/// The same, unless it starts as a sentence does, which only a property that is named for a secret would.
pub fn is_variable(word: &[u8]) -> bool {
    let is_capitalised = pattern!(r"\A[A-Z][a-z]").is_match(word);
    is_identifier(word) && (!is_capitalised || (names_a_secret(word) && !word.contains(&b'_')))
}

pub fn is_type(word: &[u8]) -> bool {
    is_in(TYPES, &lower(word)) || pattern!(r"\A[uif](?:8|16|32|64|size)\z").is_match(word)
}

/// Whether it speaks of a secret, as a label or a variable does.
pub fn names_a_secret(text: &[u8]) -> bool {
    let words = names::words(&String::from_utf8_lossy(text));
    // Not `supersecret`.
    let is_keyword = |word: &str| pattern!(&format!(r"\A(?:api|new|old)?(?:{KEYWORDS})")).is_match(word.as_bytes());
    words.iter().any(|word| (names::hint(word).is_some() && is_keyword(word)) || word == "tok")
}

pub fn is_sentence(text: &[u8]) -> bool {
    let text = lower(text);
    let mut words = text.split_ascii_whitespace().map(|word| word.trim_matches(|c: char| c.is_ascii_punctuation()));
    text.contains(' ') && words.any(|word| is_in(SMALL_WORDS, word) || is_in("password token secret bytes", word))
}

/// Whether a message could go on with this word.
pub fn is_message_word(word: &[u8]) -> bool {
    let word = lower(word);
    let word = word.trim_end_matches(|c: char| c.is_ascii_punctuation());
    let is_inflected =
        word.bytes().all(|byte| byte.is_ascii_lowercase()) && (word.ends_with("ed") || word.ends_with("ing"));
    is_inflected || is_in(SMALL_WORDS, word) || is_in(MESSAGE_WORDS, word)
}

/// Letters with digits among them, as no word of a message has.
pub fn is_made_up(word: &[u8]) -> bool {
    let is_name = pattern!(
        r"(?i)\A(?:(?:sha|md|aes|utf|ipv|rfc|pbkdf|scram-sha|v|0x|#)-?[0-9]|[0-9]+[a-z]{1,5}\W*\z|[0-9T:.,/+Z-]+\z)|="
    );
    let has_both = word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic);
    is_random(word) || (word.len() >= 6 && has_both && !is_name.is_match(word) && !is_expression(word))
}

/// Long, and changing between digits, capitals and small letters far more often than words do.
pub fn is_random(word: &[u8]) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    // A capital that starts a word is no change.
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && class(&pair[0]) != class(&pair[1])
            && !(pair[0].is_ascii_uppercase() && pair[1].is_ascii_lowercase())
    };
    let changes = word.windows(2).filter(is_change).count();
    let needed = if word.iter().any(u8::is_ascii_digit) { word.len().min(48) / 5 } else { word.len() / 4 + 1 };
    word.len() >= 16 && changes >= needed && !word.contains(&b' ')
}

fn lower(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).to_ascii_lowercase()
}
