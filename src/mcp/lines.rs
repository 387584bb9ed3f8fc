//! Keeps a line of stdio from the parser if its values would take far more memory than its text.

use futures::stream;
use rmcp::model::RequestId;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

use crate::json::{self, MAX_MESSAGE_BYTES};

/// The method of the request that takes such a line's place, so that its sender gets an answer.
pub const TOO_MANY_VALUES: &str = "sshgate/too-many-values";

pub fn bounded(input: impl AsyncRead + Send + Unpin + 'static) -> impl AsyncRead + Send + Unpin + 'static {
    let next = async |(mut input, is_whole): (BufReader<_>, bool)| {
        let mut line = Vec::new();
        (&mut input).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        // A longer line passes in pieces, and the transport refuses it unparsed.
        let ends_line = line.ends_with(b"\n");
        if is_whole && line.len() <= MAX_MESSAGE_BYTES && !json::fits(&line) {
            line = stand_in(&line);
        }
        std::io::Result::Ok((!line.is_empty()).then(|| (bytes::Bytes::from(line), (input, ends_line))))
    };
    let lines = stream::try_unfold((BufReader::with_capacity(64 * 1024, input), true), next);
    StreamReader::new(Box::pin(lines))
}

fn stand_in(line: &[u8]) -> Vec<u8> {
    #[derive(Deserialize)]
    struct Request {
        id: Box<serde_json::value::RawValue>,
    }
    let id = serde_json::from_slice::<Request>(line).ok().filter(|request| request.id.get().len() < 1024);
    let id = id.and_then(|request| serde_json::from_str::<RequestId>(request.id.get()).ok());
    let request = id.map(|id| json!({"jsonrpc": "2.0", "id": id, "method": TOO_MANY_VALUES}).to_string());
    (request.unwrap_or_default() + "\n").into_bytes()
}
