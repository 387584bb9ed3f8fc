//! Named commands with typed parameters.

use std::collections::BTreeMap;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Selector, Server};
use crate::effect::Access;
use crate::error::{Code, Result};
use crate::shell::MAX_LINE_BYTES;
use crate::text::{excerpt, suggestion};

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Template {
    /// What the agent passes as `template`
    pub name: String,
    /// Shown to the agent
    pub description: Option<String>,
    /// `{NAME}` marks a parameter
    pub command: String,
    /// Default: every server
    pub servers: Option<Vec<Selector>>,
    /// Runs the first stage of each pipeline as root. Default: `false`
    #[serde(default)]
    pub sudo: bool,
    /// Each call needs approval. Default: `false`
    #[serde(default)]
    pub ask: bool,
    /// A value has to satisfy each of `enum`, `pattern`, `path`, `min` and `max` that is given, and one has to be
    #[serde(default)]
    pub params: BTreeMap<String, Parameter>,
    /// Where it stands in the config.
    #[serde(skip)]
    pub line: usize,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// Shown to the agent
    pub description: Option<String>,
    /// The value is one of these
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    /// It matches this regex as a whole
    pattern: Option<String>,
    /// It is a path, judged for `read`, `list`, `write` or `delete`
    #[schemars(with = "Option<String>")]
    pub path: Option<Access>,
    /// It is an integer, and at least this
    min: Option<i64>,
    /// It is an integer, and at most this
    max: Option<i64>,
    /// Without one the parameter is required
    default: Option<Value>,
    #[serde(skip)]
    whole_pattern: Option<Regex>,
}

impl Template {
    pub(super) fn checked(mut self, line: usize) -> Result<Self, String> {
        self.line = line;
        for (name, parameter) in &mut self.params {
            parameter
                .compile()
                .map_err(|problem| format!("template `{}`, parameter `{name}`: {problem}", self.name))?;
        }
        Ok(self)
    }

    pub fn is_on(&self, server: &Server) -> bool {
        self.servers.as_ref().is_none_or(|selectors| selectors.iter().any(|selector| selector.governs(server)))
    }

    /// The text of every parameter, from what the caller gave and the defaults.
    pub fn values(&self, given: &Map<String, Value>) -> Result<BTreeMap<String, String>> {
        let invalid =
            |problem: String| Code::InvalidArgument.error(problem).hint(format!("Call it as {}", self.signature()));
        if let Some(name) = given.keys().find(|name| !self.params.contains_key(*name)) {
            let likely = suggestion(name, self.params.keys().map(String::as_str));
            return Err(invalid(format!("template `{}` has no parameter `{}`{likely}", self.name, excerpt(name))));
        }
        let value = |(name, parameter): (&String, &Parameter)| {
            let value = given.get(name).filter(|value| !value.is_null()).or(parameter.default.as_ref());
            let text = value.ok_or_else(|| "is missing".to_owned()).and_then(|value| parameter.accept(value));
            Ok((name.clone(), text.map_err(|problem| invalid(format!("parameter `{name}` {problem}")))?))
        };
        self.params.iter().map(value).collect()
    }

    /// Values that stand for any caller's, to check the template with.
    pub fn sample_values(&self, is_raw: bool) -> BTreeMap<String, String> {
        let sample = |parameter: &Parameter| {
            let known = parameter.default.as_ref().or(parameter.choices.iter().flatten().next());
            let made_up = if is_raw && parameter.path.is_some() {
                "C:/x"
            } else if parameter.is_number() {
                "1"
            } else {
                "x"
            };
            known.and_then(spelling).unwrap_or_else(|| made_up.to_owned())
        };
        self.params.iter().map(|(name, parameter)| (name.clone(), sample(parameter))).collect()
    }

    /// `unit-log(lines: 1..500 = 100, unit: nginx|app)`
    pub fn signature(&self) -> String {
        let described = self.params.iter().map(|(name, parameter)| {
            let default = parameter.default.as_ref().map_or_else(String::new, |value| format!(" = {value}"));
            let about = parameter.description.as_ref().map_or_else(String::new, |text| format!(" ({text})"));
            format!("{name}: {}{default}{about}", parameter.kind())
        });
        format!("{}({})", self.name, described.collect::<Vec<_>>().join(", "))
    }
}

impl Parameter {
    fn compile(&mut self) -> Result<(), String> {
        if self.choices.is_none() && self.pattern.is_none() && self.path.is_none() && !self.is_number() {
            return Err("give it `enum`, `pattern`, `path`, or `min` and `max`".to_owned());
        }
        if self.choices.as_ref().is_some_and(Vec::is_empty)
            || self.min.zip(self.max).is_some_and(|(min, max)| min > max)
        {
            return Err("no value can satisfy it".to_owned());
        }
        if let Some(pattern) = &self.pattern {
            super::pattern::check_regex(pattern)?;
            self.whole_pattern = Some(Regex::new(&format!(r"\A(?:{pattern})\z")).map_err(|error| error.to_string())?);
        }
        match &self.default {
            Some(default) => self.accept(default).map(drop).map_err(|problem| format!("its default {problem}")),
            None => Ok(()),
        }
    }

    fn is_number(&self) -> bool {
        self.min.is_some() || self.max.is_some()
    }

    fn accept(&self, value: &Value) -> Result<String, String> {
        let refusal = || format!("must be {}", self.kind());
        let mut text = spelling(value).filter(|text| !text.contains('\0')).ok_or_else(refusal)?;
        if text.len() > MAX_LINE_BYTES {
            return Err(format!("must be at most {MAX_LINE_BYTES} bytes long"));
        }
        if self.is_number() {
            let range = self.min.unwrap_or(i64::MIN)..=self.max.unwrap_or(i64::MAX);
            text = text.parse().ok().filter(|number| range.contains(number)).ok_or_else(refusal)?.to_string();
        }
        let fits = self
            .choices
            .as_ref()
            .is_none_or(|choices| choices.iter().any(|choice| spelling(choice).as_ref() == Some(&text)))
            && self.whole_pattern.as_ref().is_none_or(|pattern| pattern.is_match(&text))
            && (self.path.is_none() || !text.is_empty());
        if fits { Ok(text) } else { Err(refusal()) }
    }

    fn kind(&self) -> String {
        let bound = |bound: Option<i64>| bound.map_or_else(String::new, |number| number.to_string());
        match (&self.choices, &self.pattern) {
            (Some(choices), _) => choices.iter().filter_map(spelling).collect::<Vec<_>>().join("|"),
            (None, Some(pattern)) => format!("text matching /{pattern}/"),
            (None, None) if self.is_number() => format!("{}..{}", bound(self.min), bound(self.max)),
            (None, None) => "a path".to_owned(),
        }
    }
}

fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
