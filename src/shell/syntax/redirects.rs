//! Redirects, and the text of here-documents.

use std::cell::OnceCell;
use std::rc::Rc;

use super::parser::Parser;
use super::tree::{Operator, Part, Redirect, Word};
use crate::error::Result;
use crate::text::excerpt;

/// Where one starts another, the longer comes first.
const OPERATORS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];

/// A here-document whose text is still to come.
pub struct OpenDocument {
    delimiter: String,
    strips_tabs: bool,
    is_expanded: bool,
    text: Rc<OnceCell<Word>>,
}

impl Parser<'_> {
    pub fn redirect(&mut self) -> Result<Option<Redirect>> {
        let start = self.at;
        let descriptor = self.attempt(Self::eat_descriptor).then(|| self.since(start).replace("\\\n", ""));
        if self.is_at(&["<(", ">("]) {
            self.at = start;
            return Ok(None);
        }
        let Some(operator) = self.eat_any(&OPERATORS) else { return Ok(None) };
        let word = self.next_word()?;
        let operator = match operator {
            "<<<" => Operator::HereString(word),
            "<<" | "<<-" => self.open_document(&word, operator == "<<-"),
            "<&" => Operator::DuplicateInput(word),
            "<>" => Operator::ReadAndWrite(word),
            "<" => Operator::Read(word),
            ">>" => Operator::Append(word),
            ">&" => Operator::DuplicateOutput(word),
            "&>>" => Operator::AppendBoth(word),
            "&>" => Operator::WriteBoth(word),
            _ => Operator::Write(word),
        };
        Ok(Some(Redirect { descriptor, operator }))
    }

    /// A number that is too large for a descriptor is a word.
    fn eat_descriptor(&mut self) -> bool {
        let is_descriptor = match self.eat("{") {
            true => !self.name().is_empty() && self.eat("}"),
            false => self.take_while(|c| c.is_ascii_digit()).parse::<i32>().is_ok(),
        };
        is_descriptor && self.is_at(&["<", ">"])
    }

    fn open_document(&mut self, word: &Word, strips_tabs: bool) -> Operator {
        let typed = word.typed.replace("\\\n", "");
        let literal = |part: &Part| match part {
            Part::Bare(text) | Part::Quoted(text) => Some(text.clone()),
            Part::Expansion { .. } => None,
        };
        // Nothing in a delimiter is expanded.
        let delimiter = word.parts.iter().map(literal).collect::<Option<String>>();
        let text = Rc::<OnceCell<Word>>::default();
        self.documents.push(OpenDocument {
            delimiter: delimiter.unwrap_or_else(|| typed.replace(['\'', '"'], "")),
            strips_tabs,
            is_expanded: !typed.contains(['\'', '"', '\\']),
            text: text.clone(),
        });
        Operator::HereDocument(text)
    }

    /// Called at the start of a line.
    pub fn read_documents(&mut self) -> Result<()> {
        for document in std::mem::take(&mut self.documents) {
            let typed = self.document_text(&document)?;
            let parts = match document.is_expanded && typed.contains(['$', '`', '\\']) {
                true => self.reread(&typed, |parser| parser.expanded_text())?,
                false => vec![Part::Quoted(typed.clone())],
            };
            document.text.get_or_init(|| Word { typed, parts });
        }
        Ok(())
    }

    /// bash only warns of a missing delimiter, and then takes the rest of the script for text.
    fn document_text(&mut self, document: &OpenDocument) -> Result<String> {
        let mut text = String::new();
        loop {
            if document.strips_tabs {
                self.at += self.rest().bytes().take_while(|byte| *byte == b'\t').count();
            }
            let (start, is_last) = (self.at, self.rest().is_empty());
            let line = self.document_line(document.is_expanded);
            match line.strip_prefix(&document.delimiter) {
                Some("") => return Ok(text),
                Some(after)
                    if self.closer == Some(')')
                        && after.starts_with(')')
                        && self.since(start).starts_with(&document.delimiter) =>
                {
                    self.at = start + document.delimiter.len();
                    return Ok(text);
                }
                _ if is_last => {
                    let delimiter = excerpt(&document.delimiter);
                    return Err(self.error(&format!("a here-document needs `{delimiter}` alone on its last line")));
                }
                _ => text.extend([&line, "\n"]),
            }
        }
    }

    fn document_line(&mut self, joins_lines: bool) -> String {
        let mut line = String::new();
        while let Some(c) = self.take().filter(|c| *c != '\n') {
            match (c == '\\' && joins_lines).then(|| self.take()) {
                Some(Some('\n')) => {}
                escaped => line.extend([c].into_iter().chain(escaped.flatten())),
            }
        }
        line
    }
}
