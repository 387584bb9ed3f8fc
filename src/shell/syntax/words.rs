//! Words: their quotes and their expansions.

use super::escapes;
use super::parser::{Parser, ends_word};
use super::tree::{Expansion, List, Part, Variable, Word};
use crate::error::Result;

const SPECIAL_VARIABLES: &str = "@*#?-$!";

/// Where one starts another, the longer comes first.
const DEFAULTS: [&str; 8] = [":-", ":=", ":+", ":?", "-", "=", "+", "?"];
const OTHER_OPERATORS: [&str; 14] = ["##", "#", "%%", "%", "//", "/#", "/%", "/", "^^", "^", ",,", ",", "@", ":"];

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Bare,
    DoubleQuotes,
    Document,
    /// A sum, or a default value in double quotes. Single quotes pair up, but what they hold is expanded.
    Expression,
}

impl Context {
    fn takes_quotes(self) -> bool {
        matches!(self, Self::Bare | Self::Expression)
    }
}

impl Parser<'_> {
    pub fn is_at_word(&mut self) -> bool {
        self.peek().is_some_and(|c| !ends_word(c)) || self.is_at(&["<(", ">("])
    }

    /// A word that has to follow on this line.
    pub fn next_word(&mut self) -> Result<Word> {
        self.skip_blanks();
        if self.is_at_word() { self.word() } else { Err(self.expected("a word")) }
    }

    pub fn word(&mut self) -> Result<Word> {
        self.rest_of_word(self.at, Vec::new())
    }

    fn rest_of_word(&mut self, start: usize, mut parts: Vec<Part>) -> Result<Word> {
        while self.is_at_word() {
            self.word_part(&mut parts)?;
        }
        Ok(self.finish(start, parts))
    }

    fn finish(&self, start: usize, parts: Vec<Part>) -> Word {
        Word { typed: self.since(start).trim_end_matches("\\\n").to_owned(), parts }
    }

    /// Also says whether it is an assignment. A subscript may hold blanks only before the program's name.
    pub fn assignment_or_word(&mut self, takes_subscript: bool) -> Result<(Word, bool)> {
        let (start, name, mut parts) = (self.at, self.name(), Vec::new());
        if name.is_empty() {
            return Ok((self.word()?, false));
        }
        push_bare(&mut parts, &name);
        if takes_subscript {
            self.subscript(&mut parts)?;
        }
        let sign = self.eat_any(&["=", "+="]);
        if let Some(sign) = sign {
            push_bare(&mut parts, sign);
            if self.eat("(") {
                parts.push(unquoted(Expansion::Array(self.nested(Self::array)?)));
            }
        }
        Ok((self.rest_of_word(start, parts)?, sign.is_some()))
    }

    /// Brackets that no `=` follows are a glob's.
    fn subscript(&mut self, parts: &mut Vec<Part>) -> Result<()> {
        if !self.eat("[") {
            return Ok(());
        }
        let inner = self.enclosed('[', ']', Context::Expression)?;
        if self.is_at(&["=", "+="]) {
            parts.push(unquoted(Expansion::Subscript(inner)));
        } else {
            push_bare(parts, "[");
            parts.extend(inner);
            push_bare(parts, "]");
        }
        Ok(())
    }

    fn array(&mut self) -> Result<Vec<Word>> {
        let mut elements = Vec::new();
        self.skip_lines()?;
        while self.is_at_word() {
            let (start, mut parts) = (self.at, Vec::new());
            self.subscript(&mut parts)?;
            elements.push(self.rest_of_word(start, parts)?);
            self.skip_lines()?;
        }
        self.expect(")")?;
        Ok(elements)
    }

    /// What follows `=~`, where parentheses and bars belong to the word.
    pub fn regex(&mut self) -> Result<Word> {
        self.skip_blanks();
        let (start, mut parts) = (self.at, Vec::new());
        loop {
            if self.eat("(") {
                push_bare(&mut parts, "(");
                parts.extend(self.enclosed('(', ')', Context::Bare)?);
                push_bare(&mut parts, ")");
            } else if self.is_at_word() || self.is_at(&["|"]) {
                self.part(&mut parts, Context::Bare)?;
            } else if parts.is_empty() {
                return Err(self.expected("a regex"));
            } else {
                return Ok(self.finish(start, parts));
            }
        }
    }

    /// `(( … ))`
    pub fn arithmetic(&mut self) -> Result<Word> {
        let start = self.at;
        self.expect("((")?;
        let parts = self.enclosed('(', ')', Context::Expression)?;
        self.expect(")")?;
        Ok(self.finish(start, parts))
    }

    /// All of the text, read as a here-document is.
    pub fn expanded_text(&mut self) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        while self.peek().is_some() {
            self.part(&mut parts, Context::Document)?;
        }
        Ok(parts)
    }

    /// Reads up to and past the partner of a bracket that has just been read.
    fn enclosed(&mut self, open: char, close: char, context: Context) -> Result<Vec<Part>> {
        let (mut parts, mut inner_brackets) = (Vec::new(), 0_usize);
        loop {
            match self.peek() {
                None => return Err(self.expected(&format!("`{close}`"))),
                Some(c) if c == close && inner_brackets == 0 => {
                    self.take();
                    return Ok(parts);
                }
                Some(c) if c == close => inner_brackets -= 1,
                Some(c) if c == open => inner_brackets += 1,
                Some(_) => {}
            }
            self.part(&mut parts, context)?;
        }
    }

    /// The same where no inner bracket counts.
    fn until(&mut self, close: char, context: Context) -> Result<Vec<Part>> {
        self.enclosed(close, close, context)
    }

    /// A part outside all quotes and brackets.
    fn word_part(&mut self, parts: &mut Vec<Part>) -> Result<()> {
        if self.eat("<(") {
            parts.push(unquoted(Expansion::ProcessOutput(self.substitution(')')?)));
        } else if self.eat(">(") {
            parts.push(unquoted(Expansion::ProcessInput(self.substitution(')')?)));
        } else if let Some(opening) = self.eat_any(&["?(", "*(", "+(", "@(", "!("]) {
            let mut pattern = vec![Part::Bare(opening.to_owned())];
            pattern.extend(self.enclosed('(', ')', Context::Bare)?);
            push_bare(&mut pattern, ")");
            parts.push(unquoted(Expansion::ExtendedGlob(pattern)));
        } else {
            self.part(parts, Context::Bare)?;
        }
        Ok(())
    }

    /// Reads one character, or all that it opens.
    fn part(&mut self, parts: &mut Vec<Part>, context: Context) -> Result<()> {
        let start = self.at;
        match self.take() {
            Some('\\') => self.escaped(parts, context),
            Some('\'') if context == Context::Bare => push_quoted(parts, self.raw_until('\'', false)?),
            Some('\'') if context == Context::Expression => {
                self.raw_until('\'', false)?;
                parts.extend(self.reread(self.since(start), |parser| parser.expanded_text())?);
            }
            Some('"') if context.takes_quotes() => {
                push_quoted(parts, "");
                parts.extend(self.until('"', Context::DoubleQuotes)?);
            }
            Some('`') => {
                let expansion = Expansion::Command(self.backticks(context)?);
                parts.push(Part::Expansion { expansion, is_quoted: context != Context::Bare });
            }
            Some('$') => self.dollar(parts, context)?,
            _ if context.takes_quotes() => push_bare(parts, self.since(start)),
            _ => push_quoted(parts, self.since(start)),
        }
        Ok(())
    }

    fn escaped(&mut self, parts: &mut Vec<Part>, context: Context) {
        let is_escape = |c: char| match context {
            Context::Bare | Context::Expression => true,
            Context::DoubleQuotes => "$`\\\"".contains(c),
            Context::Document => "$`\\".contains(c),
        };
        let start = self.at;
        let has_escaped = self.attempt(|parser| parser.take().is_some_and(is_escape));
        push_quoted(parts, if has_escaped { self.since(start) } else { "\\" });
    }

    fn backticks(&mut self, context: Context) -> Result<List> {
        let mut typed = self.raw_until('`', true)?.chars().peekable();
        let is_escape = |c: &char| "$`\\".contains(*c) || (*c == '"' && context == Context::DoubleQuotes);
        let mut script = String::new();
        while let Some(c) = typed.next() {
            script.push(typed.next_if(|next| c == '\\' && is_escape(next)).unwrap_or(c));
        }
        self.reread(&script, |parser| parser.script())
    }

    fn dollar(&mut self, parts: &mut Vec<Part>, context: Context) -> Result<()> {
        let expansion = if self.opens_arithmetic()? {
            Expansion::Arithmetic(self.nested(Self::arithmetic)?.parts)
        } else if self.eat("(") {
            Expansion::Command(self.substitution(')')?)
        } else if self.eat("[") {
            Expansion::Arithmetic(self.nested(|parser| parser.enclosed('[', ']', Context::Expression))?)
        } else if self.eat("{") {
            self.braced(context)?
        } else if context.takes_quotes() && self.eat("'") {
            let bytes = escapes::decode(self.raw_until('\'', true)?);
            match std::str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) {
                Some(text) => {
                    push_quoted(parts, text);
                    return Ok(());
                }
                None => Expansion::Bytes(bytes),
            }
        } else if context.takes_quotes() && self.is_at(&["\""]) {
            // `$"…"` is looked up in a message catalogue, and without one it is `"…"`.
            return Ok(());
        } else {
            let name = self.variable_name(false);
            if name.is_empty() {
                push_quoted(parts, "$");
                return Ok(());
            }
            Expansion::Variable(Variable { name, ..Variable::default() }.into())
        };
        parts.push(Part::Expansion { expansion, is_quoted: context != Context::Bare });
        Ok(())
    }

    fn variable_name(&mut self, is_braced: bool) -> String {
        match self.peek() {
            Some('0'..='9') if is_braced => self.take_while(|c| c.is_ascii_digit()),
            // In `${$(…)}` the sign starts a substitution.
            Some('$') if is_braced && self.is_at(&["$(", "${", "$[", "$'", "$\""]) => String::new(),
            Some(c) if c.is_ascii_digit() || SPECIAL_VARIABLES.contains(c) => self.take().into_iter().collect(),
            _ => self.name(),
        }
    }

    fn braced(&mut self, context: Context) -> Result<Expansion> {
        if self.is_at(&[" ", "\t", "\n"]) || self.eat("|") {
            return self.substitution('}').map(Expansion::SharedCommand);
        }
        Ok(Expansion::Variable(self.nested(|parser| parser.variable(context))?.into()))
    }

    /// As in bash, a form that means nothing is an error only once it is expanded.
    fn variable(&mut self, context: Context) -> Result<Variable> {
        let has_prefix = self.is_at(&["#", "!"]) && !self.is_at(&["#}", "!}"]);
        let prefix = if has_prefix { self.take() } else { None };
        let name = self.variable_name(true);
        let subscript = self.eat("[").then(|| self.enclosed('[', ']', Context::Expression)).transpose()?;
        let operator = self.eat_any(&DEFAULTS).or_else(|| self.eat_any(&OTHER_OPERATORS)).unwrap_or_default();
        let is_expression = operator == ":" || (context != Context::Bare && DEFAULTS.contains(&operator));
        let operand = self.until('}', if is_expression { Context::Expression } else { Context::Bare })?;
        Ok(Variable { prefix, name, subscript, operator, operand })
    }

    /// The lines around it keep their own here-documents.
    fn substitution(&mut self, closer: char) -> Result<List> {
        let outer_documents = std::mem::take(&mut self.documents);
        let outer_closer = self.closer.replace(closer);
        let list = self.nested(Self::list)?;
        self.expect(&closer.to_string())?;
        self.closer = outer_closer;
        let unread = std::mem::replace(&mut self.documents, outer_documents);
        self.documents.extend(unread);
        Ok(list)
    }
}

impl<'t> Parser<'t> {
    /// The text as typed up to `close`, which is read too.
    fn raw_until(&mut self, close: char, has_escapes: bool) -> Result<&'t str> {
        let start = self.at;
        loop {
            let text = self.since(start);
            match self.take() {
                None => return Err(self.expected(&format!("a closing {close}"))),
                Some(c) if c == close => return Ok(text),
                Some('\\') if has_escapes => drop(self.take()),
                Some(_) => {}
            }
        }
    }
}

fn unquoted(expansion: Expansion) -> Part {
    Part::Expansion { expansion, is_quoted: false }
}

fn push_bare(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Bare(last)) => last.push_str(text),
        _ => parts.push(Part::Bare(text.to_owned())),
    }
}

fn push_quoted(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Quoted(last)) => last.push_str(text),
        _ => parts.push(Part::Quoted(text.to_owned())),
    }
}
