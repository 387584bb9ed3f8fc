//! A parsed line.

use std::cell::OnceCell;
use std::rc::Rc;

pub type List = Vec<Pipeline>;

#[derive(Debug)]
pub struct Pipeline {
    /// What joins it to the pipeline before: `;`, `&&` or `||`.
    pub joint: &'static str,
    pub negated: bool,
    pub stages: Vec<Stage>,
}

#[derive(Debug)]
pub struct Stage {
    pub command: Command,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug)]
pub enum Command {
    Simple(Simple),
    /// `( … )`
    Subshell(List),
    /// `{ …; }`
    Block(List),
    If {
        branches: Vec<Branch>,
        otherwise: List,
    },
    While(Branch),
    Until(Branch),
    For(Iteration),
    Select(Iteration),
    /// `for ((…))`
    Counting {
        header: Word,
        body: List,
    },
    Case {
        subject: Word,
        arms: Vec<Arm>,
    },
    /// `(( … ))`
    Arithmetic(Word),
    /// `[[ … ]]`
    Test(Condition),
    Function {
        name: Word,
        body: Box<Stage>,
    },
    Coprocess(Box<Stage>),
    /// `… &`
    Background(List),
    /// `time …`
    Timed(List),
}

#[derive(Debug, Default)]
pub struct Simple {
    /// Each whole, with its name.
    pub assignments: Vec<Word>,
    pub words: Vec<Word>,
}

#[derive(Debug)]
pub struct Branch {
    pub condition: List,
    pub body: List,
}

#[derive(Debug)]
pub struct Iteration {
    pub name: Word,
    /// Unset for the positional parameters.
    pub values: Option<Vec<Word>>,
    pub body: List,
}

#[derive(Debug)]
pub struct Arm {
    pub patterns: Vec<Word>,
    pub body: List,
    /// `;;`, `;&` or `;;&`.
    pub ending: &'static str,
}

#[derive(Debug)]
pub enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    /// One or two words under an operator such as `-f` or `=~`. A word alone is tested by `-n`.
    Test {
        operator: String,
        operands: Vec<Word>,
    },
}

#[derive(Debug)]
pub struct Redirect {
    /// As typed: a number or `{name}`.
    pub descriptor: Option<String>,
    pub operator: Operator,
}

#[derive(Debug)]
pub enum Operator {
    /// `<`
    Read(Word),
    /// `>` and `>|`
    Write(Word),
    /// `>>`
    Append(Word),
    /// `<>`
    ReadAndWrite(Word),
    /// `&>`
    WriteBoth(Word),
    /// `&>>`
    AppendBoth(Word),
    /// `<&`
    DuplicateInput(Word),
    /// `>&`
    DuplicateOutput(Word),
    /// `<<<`
    HereString(Word),
    /// Its text starts on the next line, so the parser fills it in later.
    HereDocument(Rc<OnceCell<Word>>),
}

#[derive(Debug, Default)]
pub struct Word {
    /// With its quotes.
    pub typed: String,
    pub parts: Vec<Part>,
}

#[derive(Debug)]
pub enum Part {
    /// Text in which braces, a tilde and wildcards count.
    Bare(String),
    Quoted(String),
    Expansion {
        expansion: Expansion,
        is_quoted: bool,
    },
}

/// A part of a word whose value is not its text.
#[derive(Debug)]
pub enum Expansion {
    Variable(Box<Variable>),
    /// `$(…)` or backticks.
    Command(List),
    /// `${ …; }`, which runs in the shell around it.
    SharedCommand(List),
    /// `<(…)`
    ProcessOutput(List),
    /// `>(…)`
    ProcessInput(List),
    /// `$((…))`
    Arithmetic(Vec<Part>),
    /// The brackets of `name[…]=`.
    Subscript(Vec<Part>),
    /// The parentheses of `name=(…)`.
    Array(Vec<Word>),
    /// `@(a|b)` and the like.
    ExtendedGlob(Vec<Part>),
    /// A `$'…'` that is not UTF-8, or holds a NUL.
    Bytes(Vec<u8>),
}

/// `$name` or `${#name[subscript]:-operand}`.
#[derive(Debug, Default)]
pub struct Variable {
    /// `#` or `!`.
    pub prefix: Option<char>,
    pub name: String,
    pub subscript: Option<Vec<Part>>,
    /// Empty if there is none.
    pub operator: &'static str,
    pub operand: Vec<Part>,
}

impl From<Command> for Stage {
    fn from(command: Command) -> Self {
        Self { command, redirects: Vec::new() }
    }
}

impl Word {
    pub fn bare(text: &str) -> Self {
        Self { typed: text.to_owned(), parts: vec![Part::Bare(text.to_owned())] }
    }

    /// The lines that run when it is expanded.
    pub fn substitutions(&self) -> Vec<&List> {
        let mut found = Vec::new();
        collect_substitutions(&self.parts, &mut found);
        found
    }
}

fn collect_substitutions<'a>(parts: &'a [Part], found: &mut Vec<&'a List>) {
    for part in parts {
        let Part::Expansion { expansion, .. } = part else { continue };
        match expansion {
            Expansion::Command(list)
            | Expansion::SharedCommand(list)
            | Expansion::ProcessOutput(list)
            | Expansion::ProcessInput(list) => found.push(list),
            Expansion::Arithmetic(inner) | Expansion::Subscript(inner) | Expansion::ExtendedGlob(inner) => {
                collect_substitutions(inner, found);
            }
            Expansion::Variable(variable) => {
                collect_substitutions(variable.subscript.as_deref().unwrap_or_default(), found);
                collect_substitutions(&variable.operand, found);
            }
            Expansion::Array(words) => words.iter().for_each(|word| collect_substitutions(&word.parts, found)),
            Expansion::Bytes(_) => {}
        }
    }
}

impl Condition {
    pub fn words(&self) -> Vec<&Word> {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().flat_map(Self::words).collect(),
            Self::Not(inner) => inner.words(),
            Self::Test { operands, .. } => operands.iter().collect(),
        }
    }
}
