//! The grammar of bash.
//!
//! The parser never backtracks, and every rule that recurses passes `Parser::nested`. So its time
//! grows with the length of the text alone, and its stack is bounded by [`MAX_DEPTH`].
//!
//! [`MAX_DEPTH`]: super::MAX_DEPTH

mod commands;
mod conditions;
mod escapes;
mod parser;
mod redirects;
mod tree;
mod words;

pub use tree::*;

use super::MAX_LINE_BYTES;
use crate::error::{Code, Result};
use parser::Parser;

/// Parses a line that sits `depth` levels inside another.
pub fn parse(line: &str, depth: usize) -> Result<List> {
    if line.len() > MAX_LINE_BYTES {
        return Err(Code::LimitExceeded.error(format!("the line is longer than {MAX_LINE_BYTES} bytes")));
    }
    let mut parser = Parser::new(line, depth);
    if line.contains('\0') {
        return Err(parser.error("it holds a NUL character"));
    }
    parser.script()
}
