use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Draft, Planner};
use crate::error::{Code, Result};
use crate::text::excerpt;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ReadFile {
    remote_path: String,
    /// First byte, from 0
    offset: Option<u64>,
    length: Option<u64>,
    /// First line, from 1
    #[schemars(range(min = 1))]
    start_line: Option<u64>,
    lines: Option<u64>,
    /// The last N lines
    tail: Option<u64>,
    /// utf-8 (default), base64, latin1, gb18030…
    encoding: Option<String>,
    #[serde(default)]
    sudo: bool,
}

#[derive(Debug)]
pub struct Read {
    /// With its links resolved.
    pub path: String,
    pub part: Part,
    pub encoding: Encoding,
}

#[derive(Debug, Clone, Copy)]
pub enum Part {
    Bytes { offset: u64, length: u64 },
    Lines { first: u64, count: u64 },
    Tail(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    Text(&'static encoding_rs::Encoding),
    Base64,
}

impl Encoding {
    /// The bytes that `text` stands for.
    pub fn encode(self, text: &str) -> Result<Vec<u8>> {
        let bytes = match self {
            Self::Base64 => BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok(),
            Self::Text(encoding) => {
                let (bytes, used, has_gaps) = encoding.encode(text);
                (used == encoding && !has_gaps).then(|| bytes.into_owned())
            }
        };
        bytes.ok_or_else(|| Code::InvalidArgument.error("the text cannot be written in that `encoding`"))
    }

    pub fn named(label: Option<&str>) -> Result<Self> {
        let label = label.unwrap_or("utf-8").to_lowercase();
        let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        match find(&label).or_else(|| find(&label.replace(['-', '_'], ""))) {
            Some(encoding) => Ok(Self::Text(encoding)),
            None if label == "base64" => Ok(Self::Base64),
            None => Err(Code::InvalidArgument
                .error(format!("unknown encoding `{}`", excerpt(&label)))
                .hint("Try utf-8, latin1 or base64.")),
        }
    }
}

impl Planner for ReadFile {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let part = match (self.offset.or(self.length), self.start_line.or(self.lines), self.tail) {
            (_, None, None) => {
                Part::Bytes { offset: self.offset.unwrap_or(0), length: self.length.unwrap_or(u64::MAX) }
            }
            (None, Some(_), None) => {
                Part::Lines { first: self.start_line.unwrap_or(1), count: self.lines.unwrap_or(u64::MAX) }
            }
            (None, None, Some(count)) => Part::Tail(count),
            _ => {
                return Err(
                    Code::InvalidArgument.error("give `offset` and `length`, or `startLine` and `lines`, or `tail`")
                );
            }
        };
        let encoding = Encoding::named(self.encoding.as_deref())?;
        let how = draft.acting(self.sudo);
        Ok(Action::Read(Read { path: draft.place(&self.remote_path, &how)?.real, part, encoding }))
    }
}
