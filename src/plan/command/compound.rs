//! Groups, and the constructs whose meaning is only settled while they run.

use super::{Planner, Scope, is_entering};
use crate::error::Result;
use crate::shell::render::Body;
use crate::shell::syntax::{Command, List, Stage, Word};

/// A construct that is not followed, with what can still be seen inside it.
#[derive(Default)]
struct Opaque<'a> {
    what: &'static str,
    lists: Vec<&'a List>,
    words: Vec<&'a Word>,
    stage: Option<&'a Stage>,
}

impl Planner<'_, '_> {
    pub(super) fn command(&mut self, command: &Command, scope: &Scope) -> Result<Body> {
        let with_lists = |what, lists| Opaque { what, lists, ..Opaque::default() };
        let opaque = match command {
            Command::Simple(simple) => return self.simple_command(simple, scope),
            Command::Subshell(list) => return self.line(list, &scope.deeper()?).map(Body::Group),
            Command::Block(list) => return self.block(list, scope),
            Command::If { branches, otherwise } => {
                let lists = branches.iter().flat_map(|branch| [&branch.condition, &branch.body]);
                with_lists("an `if`", lists.chain([otherwise]).collect())
            }
            Command::While(branch) | Command::Until(branch) => {
                with_lists("a loop", vec![&branch.condition, &branch.body])
            }
            Command::For(each) | Command::Select(each) => {
                Opaque { words: each.values.iter().flatten().collect(), ..with_lists("a loop", vec![&each.body]) }
            }
            Command::Counting { header, body } => Opaque { words: vec![header], ..with_lists("a loop", vec![body]) },
            Command::Case { subject, arms } => Opaque {
                words: arms.iter().flat_map(|arm| &arm.patterns).chain([subject]).collect(),
                ..with_lists("a `case`", arms.iter().map(|arm| &arm.body).collect())
            },
            Command::Arithmetic(sum) => Opaque { what: "arithmetic", words: vec![sum], ..Opaque::default() },
            Command::Test(test) => Opaque { what: "a `[[ … ]]` test", words: test.words(), ..Opaque::default() },
            Command::Function { body, .. } => Opaque { what: "a function", stage: Some(body), ..Opaque::default() },
            Command::Coprocess(body) => Opaque { what: "a coprocess", stage: Some(body), ..Opaque::default() },
            Command::Background(list) => with_lists("a background command (`&`)", vec![list]),
            Command::Timed(list) => with_lists("the shell's `time` keyword", vec![list]),
        };
        self.obscure(format!("it holds {}", opaque.what));
        for list in opaque.lists {
            self.line(list, &scope.deeper()?)?;
        }
        for word in opaque.words {
            match command {
                // Elsewhere a wildcard is a pattern or a product, and names no files.
                Command::For(_) | Command::Select(_) => drop(self.expand(std::slice::from_ref(word), scope)?),
                _ => drop(self.single_word(word, scope)?),
            }
        }
        if let Some(stage) = opaque.stage {
            self.stage(stage, scope)?;
        }
        Ok(Body::Group(Vec::new()))
    }

    fn block(&mut self, list: &List, scope: &Scope) -> Result<Body> {
        let steps = self.line(list, &scope.deeper()?)?;
        if steps.first().is_some_and(is_entering) {
            self.obscure("a `cd` inside `{ … }` would outlast it; use `( … )`");
        }
        Ok(Body::Block(steps))
    }
}
