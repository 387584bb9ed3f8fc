//! What stands between `[[` and `]]`.

use super::parser::Parser;
use super::tree::{Condition, Word};
use crate::error::Result;

const UNARY_LETTERS: &str = "abcdefghknoprstuvwxzGLNORS";
const BINARY: [&str; 13] = ["==", "=", "!=", "=~", "-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-nt", "-ot", "-ef"];

impl Parser<'_> {
    pub fn test(&mut self) -> Result<Condition> {
        let condition = self.any()?;
        self.expect_keyword("]]")?;
        Ok(condition)
    }

    fn any(&mut self) -> Result<Condition> {
        self.joined("||", Self::all).map(Condition::Any)
    }

    fn all(&mut self) -> Result<Condition> {
        self.joined("&&", Self::negation).map(Condition::All)
    }

    fn joined(&mut self, operator: &str, read: fn(&mut Self) -> Result<Condition>) -> Result<Vec<Condition>> {
        let mut conditions = vec![read(self)?];
        while self.eat(operator) {
            conditions.push(read(self)?);
        }
        Ok(conditions)
    }

    fn negation(&mut self) -> Result<Condition> {
        let mut is_negated = false;
        self.skip_lines()?;
        while self.eat_keyword("!") {
            is_negated = !is_negated;
            self.skip_lines()?;
        }
        let condition = if self.eat("(") {
            let inner = self.nested(Self::any)?;
            self.expect(")")?;
            inner
        } else {
            self.comparison()?
        };
        self.skip_lines()?;
        Ok(if is_negated { Condition::Not(condition.into()) } else { condition })
    }

    fn comparison(&mut self) -> Result<Condition> {
        let first = self.operand()?;
        if first.typed.strip_prefix('-').is_some_and(|letter| letter.len() == 1 && UNARY_LETTERS.contains(letter)) {
            return Ok(Condition::Test { operator: first.typed, operands: vec![self.operand()?] });
        }
        self.skip_blanks();
        let operator = self.eat_any(&["<", ">"]).or_else(|| BINARY.into_iter().find(|name| self.eat_keyword(name)));
        let operands = match operator {
            Some("=~") => vec![first, self.regex()?],
            Some(_) => vec![first, self.operand()?],
            None => vec![first],
        };
        Ok(Condition::Test { operator: operator.unwrap_or("-n").to_owned(), operands })
    }

    fn operand(&mut self) -> Result<Word> {
        self.skip_blanks();
        if self.is_at_keyword(&["]]"]) {
            return Err(self.expected("a word"));
        }
        self.next_word()
    }
}
