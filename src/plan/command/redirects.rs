//! A stage's redirects: the usual forms are judged and rebuilt, and any other makes the line opaque.

use super::{Planner, Scope};
use crate::effect::Access;
use crate::error::Result;
use crate::shell::quote;
use crate::shell::render::{Body, Stage};
use crate::shell::syntax::{Operator, Redirect, Word};

const UNUSUAL: &str = "it holds a redirect beyond the three standard streams";

impl Planner<'_, '_> {
    pub(super) fn redirect(&mut self, body: Body, redirects: &[Redirect], scope: &Scope) -> Result<Stage> {
        let mut stage = Stage::from(body);
        if redirects.iter().filter(|redirect| is_input(redirect)).count() > 1 {
            self.obscure("it gives one stage two inputs");
        }
        for redirect in redirects {
            let descriptor = redirect.descriptor.as_deref().unwrap_or(if is_input(redirect) { "0" } else { "1" });
            if !matches!((is_input(redirect), descriptor), (true, "0") | (false, "1" | "2")) {
                self.obscure(UNUSUAL);
            }
            self.add_redirect(&mut stage, descriptor, &redirect.operator, scope)?;
        }
        Ok(stage)
    }

    fn add_redirect(&mut self, stage: &mut Stage, descriptor: &str, operator: &Operator, scope: &Scope) -> Result<()> {
        let prefix = if descriptor == "1" { "" } else { descriptor };
        match operator {
            Operator::HereDocument(text) => {
                stage.input = text.get().map(|text| self.document(text, scope)).transpose()?
            }
            Operator::HereString(word) => stage.input = Some(self.single_word(word, scope)?.text + "\n"),
            Operator::Read(word) => stage.redirects.push(self.file("<", word, Access::Read, scope)?),
            Operator::Write(word) | Operator::Append(word) | Operator::DuplicateOutput(word)
                if let Some(target) = stream(operator, word) =>
            {
                self.count(&[Default::default()])?;
                stage.redirects.extend(join_streams(descriptor, target));
            }
            Operator::Write(word) => {
                stage.redirects.push(self.file(&format!("{prefix}>"), word, Access::Write, scope)?)
            }
            Operator::Append(word) => {
                stage.redirects.push(self.file(&format!("{prefix}>>"), word, Access::Write, scope)?);
            }
            Operator::DuplicateOutput(word) if descriptor == "1" && names_file(word) => {
                stage.redirects.extend([self.file(">", word, Access::Write, scope)?, "2>&1".to_owned()]);
            }
            Operator::WriteBoth(word) | Operator::AppendBoth(word) => {
                let sign = if matches!(operator, Operator::WriteBoth(_)) { ">" } else { ">>" };
                stage.redirects.extend([self.file(sign, word, Access::Write, scope)?, "2>&1".to_owned()]);
            }
            Operator::ReadAndWrite(word) => {
                self.obscure(UNUSUAL);
                self.file("<>", word, Access::Write, scope)?;
            }
            Operator::DuplicateInput(word) | Operator::DuplicateOutput(word) => {
                self.obscure(UNUSUAL);
                self.single_word(word, scope)?;
            }
        }
        Ok(())
    }

    /// Returns the redirect as it is rendered.
    fn file(&mut self, sign: &str, word: &Word, access: Access, scope: &Scope) -> Result<String> {
        let target = self.single_word(word, scope)?;
        let rendered = format!("{sign}{}", quote(&target.text));
        if !target.is_dynamic && target.text != "/dev/null" {
            let path = self.absolute(&target.text, scope);
            self.draft.touch(&path, &scope.touch(&rendered).with(access));
            self.file_users += 1;
        }
        Ok(rendered)
    }
}

pub fn is_input(redirect: &Redirect) -> bool {
    matches!(
        redirect.operator,
        Operator::Read(_) | Operator::HereDocument(_) | Operator::HereString(_) | Operator::DuplicateInput(_)
    )
}

/// `2>/dev/null`
pub fn hides_errors(redirect: &Redirect) -> bool {
    redirect.descriptor.as_deref() == Some("2")
        && matches!(&redirect.operator, Operator::Write(word) if word.typed == "/dev/null")
}

/// The output stream that the word names, or `-` for none.
fn stream<'w>(operator: &Operator, word: &'w Word) -> Option<&'w str> {
    match (matches!(operator, Operator::DuplicateOutput(_)), word.typed.as_str()) {
        (true, stream @ ("1" | "2" | "-")) => Some(stream),
        (false, "/dev/stdout") => Some("1"),
        (false, "/dev/stderr") => Some("2"),
        _ => None,
    }
}

fn join_streams(descriptor: &str, target: &str) -> Option<String> {
    match target {
        "-" => Some(format!("{descriptor}>/dev/null")),
        _ => (descriptor != target).then(|| format!("{descriptor}>&{target}")),
    }
}

fn names_file(word: &Word) -> bool {
    !word.typed.trim_start_matches(['\'', '"', '\\']).starts_with(|c: char| c.is_ascii_digit() || c == '-')
}
