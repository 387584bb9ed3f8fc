//! Lists, pipelines and commands.

use super::parser::Parser;
use super::tree::*;
use crate::error::Result;

const OPENERS: [&str; 8] = ["{", "[[", "if", "while", "until", "for", "select", "case"];
const CLOSERS: [&str; 8] = ["}", "then", "elif", "else", "fi", "do", "done", "esac"];
const ARM_ENDINGS: [&str; 3] = [";;&", ";;", ";&"];

/// The builtins whose arguments may assign arrays.
const DECLARATIONS: [&str; 8] = ["declare", "typeset", "local", "export", "readonly", "alias", "eval", "let"];

impl Parser<'_> {
    /// All of the text.
    pub fn script(&mut self) -> Result<List> {
        let list = self.list()?;
        if self.peek().is_some() {
            return Err(self.expected("a command or the end"));
        }
        self.read_documents()?;
        Ok(list)
    }

    /// It may be empty, and ends at the first token that cannot go on with it.
    pub fn list(&mut self) -> Result<List> {
        let mut list = List::new();
        loop {
            self.skip_lines()?;
            if self.is_at_list_end() {
                return Ok(list);
            }
            let chain = self.chain()?;
            if self.eat("&") {
                list.push(alone(";", Command::Background(chain)));
                continue;
            }
            list.extend(chain);
            if self.is_at(&ARM_ENDINGS) || !(self.eat(";") || self.is_at(&["\n"])) {
                return Ok(list);
            }
        }
    }

    fn is_at_list_end(&mut self) -> bool {
        let next = self.peek();
        matches!(next, None | Some(')'))
            || next == self.closer
            || self.is_at(&ARM_ENDINGS)
            || self.is_at_keyword(&CLOSERS)
    }

    /// A list that may not be empty.
    fn body(&mut self) -> Result<List> {
        Some(self.list()?).filter(|list| !list.is_empty()).ok_or_else(|| self.expected("a command"))
    }

    fn body_until(&mut self, keyword: &str) -> Result<List> {
        let body = self.body()?;
        self.expect_keyword(keyword)?;
        Ok(body)
    }

    fn chain(&mut self) -> Result<List> {
        let mut chain = vec![self.pipeline(";")?];
        while let Some(joint) = self.eat_any(&["&&", "||"]) {
            self.skip_lines()?;
            chain.push(self.pipeline(joint)?);
        }
        Ok(chain)
    }

    fn pipeline(&mut self, joint: &'static str) -> Result<Pipeline> {
        let (mut bangs, mut is_timed) = (0, false);
        loop {
            if self.eat_keyword("!") {
                bangs += 1;
            } else if self.eat_keyword("time") {
                is_timed = true;
                for option in ["-p", "--"] {
                    self.skip_blanks();
                    self.eat_keyword(option);
                }
            } else {
                break;
            }
            self.skip_blanks();
        }
        let is_empty = (bangs > 0 || is_timed) && matches!(self.peek(), None | Some(';' | '\n'));
        let stages = if is_empty { vec![Command::Simple(Simple::default()).into()] } else { self.stages()? };
        let pipeline = Pipeline { joint, negated: bangs % 2 == 1, stages };
        Ok(match is_timed {
            true => alone(joint, Command::Timed(vec![Pipeline { joint: ";", ..pipeline }])),
            false => pipeline,
        })
    }

    fn stages(&mut self) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        loop {
            let mut stage = self.stage()?;
            let pipe = if self.is_at(&["||"]) { None } else { self.eat_any(&["|&", "|"]) };
            if pipe == Some("|&") {
                let operator = Operator::DuplicateOutput(Word::bare("1"));
                stage.redirects.push(Redirect { descriptor: Some("2".to_owned()), operator });
            }
            stages.push(stage);
            if pipe.is_none() {
                return Ok(stages);
            }
            self.skip_lines()?;
        }
    }

    /// Ends at the next token.
    fn stage(&mut self) -> Result<Stage> {
        if self.is_at_compound() {
            self.compound()
        } else if self.eat_keyword("function") {
            let name = self.next_word()?;
            self.eat_empty_parentheses();
            self.function(name)
        } else if self.eat_keyword("coproc") {
            self.coprocess()
        } else if self.is_at_keyword(&CLOSERS) || self.is_at_keyword(&["!", "in", "]]"]) {
            Err(self.expected("a command"))
        } else {
            self.simple()
        }
    }

    fn simple(&mut self) -> Result<Stage> {
        let (mut simple, mut redirects) = (Simple::default(), Vec::new());
        loop {
            self.skip_blanks();
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
                continue;
            }
            if !self.is_at_word() {
                break;
            }
            match simple.words.first() {
                Some(program) if DECLARATIONS.contains(&program.typed.as_str()) => {
                    simple.words.push(self.assignment_or_word(false)?.0);
                }
                Some(_) => simple.words.push(self.word()?),
                None => match self.assignment_or_word(true)? {
                    (assignment, true) => simple.assignments.push(assignment),
                    (name, _)
                        if simple.assignments.is_empty() && redirects.is_empty() && self.eat_empty_parentheses() =>
                    {
                        return self.function(name);
                    }
                    (program, _) => simple.words.push(program),
                },
            }
        }
        if simple.words.is_empty() && simple.assignments.is_empty() && redirects.is_empty() {
            return Err(self.expected("a command"));
        }
        Ok(Stage { command: Command::Simple(simple), redirects })
    }

    fn eat_empty_parentheses(&mut self) -> bool {
        self.attempt(|parser| {
            ["(", ")"].iter().all(|parenthesis| {
                parser.skip_blanks();
                parser.eat(parenthesis)
            })
        })
    }

    fn function(&mut self, name: Word) -> Result<Stage> {
        self.skip_lines()?;
        Ok(Command::Function { name, body: self.compound()?.into() }.into())
    }

    fn coprocess(&mut self) -> Result<Stage> {
        self.skip_blanks();
        // Only a compound command can be given a name.
        let is_compound = self.is_at_compound()
            || self.attempt(|parser| {
                parser.name();
                parser.skip_blanks();
                parser.is_at_compound()
            });
        let stage = if is_compound { self.compound()? } else { self.simple()? };
        Ok(Command::Coprocess(stage.into()).into())
    }

    fn is_at_compound(&mut self) -> bool {
        self.is_at(&["("]) || self.is_at_keyword(&OPENERS)
    }

    fn compound(&mut self) -> Result<Stage> {
        let mut stage = Stage::from(self.nested(Self::compound_command)?);
        self.skip_blanks();
        while let Some(redirect) = self.redirect()? {
            stage.redirects.push(redirect);
            self.skip_blanks();
        }
        Ok(stage)
    }

    fn compound_command(&mut self) -> Result<Command> {
        if self.opens_arithmetic()? {
            return self.arithmetic().map(Command::Arithmetic);
        }
        if self.eat("(") {
            let body = self.body()?;
            self.expect(")")?;
            return Ok(Command::Subshell(body));
        }
        match OPENERS.into_iter().find(|keyword| self.eat_keyword(keyword)) {
            Some("{") => self.body_until("}").map(Command::Block),
            Some("[[") => self.test().map(Command::Test),
            Some("if") => self.conditional(),
            Some("while") => self.repetition().map(Command::While),
            Some("until") => self.repetition().map(Command::Until),
            Some("for") => self.for_loop(),
            Some("select") => self.iteration().map(Command::Select),
            Some("case") => self.case(),
            _ => Err(self.expected("`{` or another compound command")),
        }
    }

    fn conditional(&mut self) -> Result<Command> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat_keyword("elif") {
            branches.push(Branch { condition: self.body_until("then")?, body: self.body()? });
        }
        let otherwise = if self.eat_keyword("else") { self.body()? } else { List::new() };
        self.expect_keyword("fi")?;
        Ok(Command::If { branches, otherwise })
    }

    fn repetition(&mut self) -> Result<Branch> {
        Ok(Branch { condition: self.body_until("do")?, body: self.body_until("done")? })
    }

    fn for_loop(&mut self) -> Result<Command> {
        self.skip_blanks();
        if self.is_at(&["(("]) {
            return Ok(Command::Counting { header: self.arithmetic()?, body: self.loop_body()? });
        }
        self.iteration().map(Command::For)
    }

    fn iteration(&mut self) -> Result<Iteration> {
        let name = self.next_word()?;
        self.skip_lines()?;
        let mut values = self.eat_keyword("in").then(Vec::new);
        if let Some(values) = &mut values {
            self.skip_blanks();
            while self.is_at_word() {
                values.push(self.word()?);
                self.skip_blanks();
            }
        }
        Ok(Iteration { name, values, body: self.loop_body()? })
    }

    fn loop_body(&mut self) -> Result<List> {
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        if self.eat_keyword("{") {
            return self.body_until("}");
        }
        self.expect_keyword("do")?;
        self.body_until("done")
    }

    fn case(&mut self) -> Result<Command> {
        let subject = self.next_word()?;
        self.skip_lines()?;
        self.expect_keyword("in")?;
        self.skip_lines()?;
        let mut arms = Vec::new();
        while !self.eat_keyword("esac") {
            arms.push(self.arm()?);
            self.skip_lines()?;
        }
        Ok(Command::Case { subject, arms })
    }

    fn arm(&mut self) -> Result<Arm> {
        self.eat("(");
        let mut patterns = Vec::new();
        while patterns.is_empty() || self.eat("|") {
            patterns.push(self.next_word()?);
            self.skip_blanks();
        }
        self.expect(")")?;
        let body = self.list()?;
        let ending = self.eat_any(&ARM_ENDINGS).or_else(|| self.is_at_keyword(&["esac"]).then_some(";;"));
        Ok(Arm { patterns, body, ending: ending.ok_or_else(|| self.expected("`;;` or `esac`"))? })
    }
}

fn alone(joint: &'static str, command: Command) -> Pipeline {
    Pipeline { joint, negated: false, stages: vec![command.into()] }
}
