//! Lets a browser's page from an allowed origin send requests and read their answers.

use hyper::header::{self, HeaderMap, HeaderValue};

const METHODS: &str = "GET, POST, DELETE";
const SENT: &str =
    "Authorization, Content-Type, Accept, Last-Event-ID, MCP-Protocol-Version, Mcp-Session-Id, Mcp-Method, Mcp-Name";
const READ: &str = "Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After";

/// For every answer, refusals too: a client finds its way to a token by one.
pub fn allow(answer: &mut HeaderMap, origin: HeaderValue) {
    answer.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    answer.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(READ));
    answer.append(header::VARY, HeaderValue::from_static("Origin"));
}

/// A token is no cookie, so the page may send whichever headers it asks for.
pub fn answer_preflight(answer: &mut HeaderMap, request: &HeaderMap) {
    answer.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(METHODS));
    let asked = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    answer.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(HeaderValue::from_static(SENT)));
    answer.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
}
