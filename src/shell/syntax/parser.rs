//! The parser's place in its text, and the limits on how deep and how far ahead it may go.

use super::redirects::OpenDocument;
use crate::error::{Code, Error, Result};
use crate::shell::{MAX_DEPTH, too_deep};
use crate::text::shorten;

/// bash removes this before it reads anything else, so it may stand inside any token.
const CONTINUATION: &str = "\\\n";

pub(super) struct Parser<'t> {
    text: &'t str,
    pub at: usize,
    depth: usize,
    /// How many more bytes [`Self::opens_arithmetic`] may look at.
    lookahead: usize,
    /// The here-documents whose text starts after the next line break.
    pub documents: Vec<OpenDocument>,
    /// The bracket that ends the substitution which is being read.
    pub closer: Option<char>,
}

pub fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '|' | '&' | ';' | '(' | ')' | '<' | '>')
}

impl<'t> Parser<'t> {
    pub fn new(text: &'t str, depth: usize) -> Self {
        Self { text, at: 0, depth, lookahead: text.len() * (MAX_DEPTH + 1), documents: Vec::new(), closer: None }
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    /// For text that had to be cut out before it could be read.
    pub fn reread<T>(&mut self, text: &str, read: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
        self.nested(|parser| read(&mut Parser::new(text, parser.depth)))
    }

    pub fn rest(&self) -> &'t str {
        &self.text[self.at..]
    }

    pub fn since(&self, start: usize) -> &'t str {
        &self.text[start..self.at]
    }

    pub fn peek(&mut self) -> Option<char> {
        while self.rest().starts_with(CONTINUATION) {
            self.at += CONTINUATION.len();
        }
        self.rest().chars().next()
    }

    /// The very next character, also if it starts a continuation.
    pub fn take(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        Some(c)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|c| wanted(*c)).and_then(|_| self.take())).collect()
    }

    /// A variable's name, or nothing.
    pub fn name(&mut self) -> String {
        if self.peek().is_some_and(|c| c.is_ascii_digit()) {
            return String::new();
        }
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    /// Reads past `token` if it comes next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.attempt(|parser| token.chars().all(|c| parser.peek() == Some(c) && parser.take().is_some()))
    }

    pub fn eat_any(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        tokens.iter().copied().find(|token| self.eat(token))
    }

    /// The same for a whole word.
    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.attempt(|parser| parser.eat(keyword) && parser.peek().is_none_or(ends_word))
    }

    pub fn is_at(&mut self, tokens: &[&'static str]) -> bool {
        self.look(|parser| parser.eat_any(tokens).is_some())
    }

    pub fn is_at_keyword(&mut self, keywords: &[&str]) -> bool {
        self.look(|parser| keywords.iter().any(|keyword| parser.eat_keyword(keyword)))
    }

    /// Goes back if `read` fails. It may read a few tokens, and never a rule that nests.
    pub fn attempt(&mut self, read: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.at;
        let has_read = read(self);
        if !has_read {
            self.at = start;
        }
        has_read
    }

    /// The same, but it always goes back.
    pub fn look(&mut self, read: impl FnOnce(&mut Self) -> bool) -> bool {
        self.peek();
        let start = self.at;
        let has_read = read(self);
        self.at = start;
        has_read
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expect_keyword(&mut self, keyword: &str) -> Result<()> {
        if self.eat_keyword(keyword) { Ok(()) } else { Err(self.expected(&format!("`{keyword}`"))) }
    }

    /// Skips to the next token on this line.
    pub fn skip_blanks(&mut self) {
        while matches!(self.peek(), Some(' ' | '\t')) {
            self.at += 1;
        }
        if self.peek() == Some('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    /// Skips to the next token on any line.
    pub fn skip_lines(&mut self) -> Result<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_documents()?;
            self.skip_blanks();
        }
        Ok(())
    }

    /// Whether a `((` comes next that starts a sum, and not two subshells. As in bash, that shows by
    /// whether the inner parenthesis closes right before the outer one.
    pub fn opens_arithmetic(&mut self) -> Result<bool> {
        let start = self.at;
        if !self.eat("((") {
            return Ok(false);
        }
        let (mut open, mut quote) = (1, None);
        while open > 0
            && let Some(c) = self.take()
        {
            match (c, quote) {
                ('\\', None | Some('"' | '`')) => drop(self.take()),
                ('\'' | '"' | '`', None) => quote = Some(c),
                (_, Some(_)) => quote = quote.filter(|quote| *quote != c),
                ('(', _) => open += 1,
                (')', _) => open -= 1,
                _ => {}
            }
        }
        let is_arithmetic = self.eat(")");
        self.lookahead = self.lookahead.checked_sub(self.at - start).ok_or_else(too_deep)?;
        self.at = start;
        Ok(is_arithmetic)
    }

    pub fn expected(&self, what: &str) -> Error {
        match self.rest().split('\n').next().unwrap_or_default() {
            _ if self.rest().is_empty() => self.error(&format!("it ends where {what} should follow")),
            "" => self.error(&format!("a line ends where {what} should follow")),
            found => self.error(&format!("`{}` stands where {what} should", shorten(found, 40))),
        }
    }

    pub fn error(&self, why: &str) -> Error {
        let place = match self.text.trim_end().contains('\n') {
            true => format!(" in line {}", 1 + self.since(0).matches('\n').count()),
            false => String::new(),
        };
        let hint = match self.text.contains("\r\n") {
            true => "Its lines end in CRLF, and a shell takes the CR for part of a word.",
            false => "Check its quotes and brackets.",
        };
        Code::CommandValidationFailed.error(format!("the line is not valid shell syntax{place}: {why}")).hint(hint)
    }
}
