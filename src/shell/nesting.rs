//! Bounds the parser's work before it starts: it backtracks, recurses and cannot be interrupted.

use brush_parser::Token;

use super::{MAX_DEPTH, too_deep};
use crate::error::{Code, Result};

/// How many constructs a line may hold that each could cost a stack frame.
const MAX_RECURSIVE: usize = 256;

/// The grammar may read a token twice for each level around it.
const MAX_WORK: usize = 1 << 18;

/// The tokenizer recurses into substitutions. They are counted without regard to quotes, so that no
/// trick of quoting can hide one.
pub fn check_text(line: &str) -> Result<()> {
    let openers = line.as_bytes().windows(2).filter(|pair| pair[0] == b'$' && b"({[".contains(&pair[1]));
    if openers.count() > MAX_RECURSIVE {
        return Err(Code::LimitExceeded.error(format!("the line holds more than {MAX_RECURSIVE} substitutions")));
    }
    Ok(())
}

pub fn check_tokens(tokens: &[Token], outer_depth: usize) -> Result<()> {
    let mut closers: Vec<&str> = Vec::new();
    let (mut work, mut recursive) = (0, 0);
    for (index, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        let before = |distance| index.checked_sub(distance).map(|earlier| &tokens[earlier]);
        let is_operator = matches!(token, Token::Operator(..));
        // An opener counts wherever it might open, a closer only where it surely closes.
        let may_open = before(1).is_none_or(may_precede_command)
            || before(2).is_some_and(|token| matches!(token.to_str(), "function" | "coproc"));
        let closes = is_operator || before(1).is_some_and(ends_command);
        match closer_of(text) {
            Some(closer) if is_operator || may_open => closers.push(closer),
            _ if closes && closers.last() == Some(&text) => drop(closers.pop()),
            _ => {}
        }
        recursive += usize::from(matches!(text, "!" | "coproc" | "function"));
        work += 1 << closers.len();
        if outer_depth + closers.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        if work > MAX_WORK || recursive > MAX_RECURSIVE {
            return Err(Code::LimitExceeded
                .error("the line is too long for how deeply it nests")
                .hint("Split it into simpler commands."));
        }
    }
    Ok(())
}

fn closer_of(opener: &str) -> Option<&'static str> {
    match opener {
        "(" => Some(")"),
        "{" => Some("}"),
        "if" => Some("fi"),
        "case" => Some("esac"),
        "for" | "while" | "until" | "select" => Some("done"),
        _ => None,
    }
}

fn may_precede_command(token: &Token) -> bool {
    const KEYWORDS: [&str; 13] =
        ["!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "-p", "coproc", "in"];
    matches!(token, Token::Operator(..)) || KEYWORDS.contains(&token.to_str())
}

fn ends_command(token: &Token) -> bool {
    matches!(token, Token::Operator(text, _) if matches!(text.as_str(), ";" | ";;" | "\n" | "&"))
}
