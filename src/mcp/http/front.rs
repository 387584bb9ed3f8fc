//! One HTTP request: where it may come from, who sent it, and how large and slow it may be.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::conversations::Conversations;
use super::oidc::Provider;
use super::resource::{self, Page};
use super::{Metrics, cors, identity};
use crate::config::Config;
use crate::endpoint::{self, Endpoint};
use crate::json::MAX_MESSAGE_BYTES;
use crate::mcp::Handler;
use crate::tools::Gateway;

const SESSION: &str = "mcp-session-id";
/// For the last answers to leave.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
    /// A token with more scopes would pass.
    pub lacks_scope: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, why: why.into(), lacks_scope: false }
    }
}

pub fn refuse<T>(status: StatusCode, why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(status, why))
}

pub struct Front {
    pub(super) gateway: Arc<Gateway>,
    pub(super) conversations: Conversations,
    pub(super) connections: TaskTracker,
    /// Each POST, until its answer is complete.
    pub(super) requests: TaskTracker,
    pub(super) draining: CancellationToken,
    service: StreamableHttpService<Handler, LocalSessionManager>,
    provider: Provider,
    metrics: Arc<Metrics>,
    /// Whether clients come by HTTPS.
    is_secure: bool,
}

impl Front {
    pub(super) fn new(gateway: Arc<Gateway>, is_secure: bool) -> Self {
        let (conversations, metrics) = (Conversations::new(), Arc::new(Metrics::new()));
        // Host and Origin are checked here, ahead of the token and by the config in force.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_json_response(true)
            .with_sse_retry(None)
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
        let (own, counted) = (gateway.clone(), metrics.clone());
        let handler = move || Ok(Handler::over_http(own.clone(), counted.clone()));
        Self {
            service: StreamableHttpService::new(handler, conversations.sessions.clone(), config),
            gateway,
            conversations,
            connections: TaskTracker::new(),
            requests: TaskTracker::new(),
            draining: CancellationToken::new(),
            provider: Provider::default(),
            metrics,
            is_secure,
        }
    }

    /// For when no call is left.
    pub async fn hang_up(&self) {
        let _ = timeout(LAST_PATIENCE, self.requests.wait()).await;
        self.service.config.cancellation_token.cancel();
        self.connections.close();
        let _ = timeout(LAST_PATIENCE, self.connections.wait()).await;
    }

    /// `own` is the address that the request came in on.
    pub(super) async fn respond(&self, request: Request<Incoming>, own: IpAddr) -> Response {
        let (policy, is_get) = (self.gateway.gate.policy(), matches!(*request.method(), Method::GET | Method::HEAD));
        let config = &policy.config;
        let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let has_token = identity::bearer(authorization).is_some();
        let (mut origin, mut page) = (String::new(), None);
        let route = async {
            // These name no agent and no server, and probes come under any host name.
            match request.uri().path() {
                "/healthz" if is_get => return self.health(),
                "/metrics" if is_get => return Ok(answer(Metrics::MEDIA_TYPE, self.metrics.encode(self))),
                _ => {}
            }
            origin = self.origin(request.headers(), own, config)?;
            page = request.headers().get(header::ORIGIN).cloned();
            match resource::page(request.uri().path(), config) {
                Some(_) if request.method() == Method::OPTIONS => Ok(preflight(request.headers())),
                Some(Page::Metadata) if is_get => {
                    Ok(answer("application/json", resource::metadata(&origin, config).to_string()))
                }
                Some(Page::Mcp) => self.pass_on(request, config).await,
                _ => refuse(StatusCode::NOT_FOUND, "MCP is served at /mcp"),
            }
        };
        let mut response = route.await.unwrap_or_else(|refusal| explain(refusal, &origin, config, has_token));
        if let Some(page) = page {
            cors::allow(response.headers_mut(), page);
        }
        self.metrics.count_response(response.status());
        response
    }

    fn health(&self) -> Result<Response, Refusal> {
        let health = self.gateway.gate.health().map(|()| answer("text/plain", "ok\n".to_owned()));
        health.or_else(|why| refuse(StatusCode::SERVICE_UNAVAILABLE, why))
    }

    /// Checks Host and Origin, so that no web page can reach the gateway, and returns how clients address it.
    fn origin(&self, headers: &HeaderMap, own: IpAddr, config: &Config) -> Result<String, Refusal> {
        let (http, authority) = (&config.http, single(headers, header::HOST)?.unwrap_or_default());
        let (name, port) = endpoint::split(authority);
        let host = Endpoint { host: endpoint::host(name).unwrap_or_default(), port: 0 };
        let mut named =
            http.url.iter().flat_map(|url| url.host_str()).chain(http.allowed_hosts.iter().map(String::as_str));
        let is_ours = host.is_loopback()
            || host.ip() == Some(own.to_canonical())
            || named.any(|known| endpoint::host(endpoint::split(known).0).as_ref() == Some(&host.host));
        if !is_ours || port.is_some_and(|port| port.parse::<u16>().is_err()) {
            return refuse(StatusCode::FORBIDDEN, "this Host is not the gateway's; its owner names it in [http] url");
        }
        let origin = match &http.url {
            Some(url) => url.origin().ascii_serialization(),
            None => format!("http{}://{authority}", if self.is_secure { "s" } else { "" }),
        };
        let is_allowed = |given: &str| {
            http.allowed_origins.iter().chain([&origin]).any(|it| it.trim_end_matches('/').eq_ignore_ascii_case(given))
        };
        if !single(headers, header::ORIGIN)?.is_none_or(is_allowed) {
            return refuse(StatusCode::FORBIDDEN, "this Origin is not in [http] allowed_origins");
        }
        Ok(origin)
    }

    /// No byte of the body is read before the caller is known.
    async fn pass_on(&self, request: Request<Incoming>, config: &Config) -> Result<Response, Refusal> {
        let (mut parts, body) = request.into_parts();
        let identity =
            Arc::new(identity::find(single(&parts.headers, header::AUTHORIZATION)?, config, &self.provider).await?);
        let session = single(&parts.headers, HeaderName::from_static(SESSION))?.map(str::to_owned);
        let (caller, room) = self.conversations.enter(&identity, session.as_deref())?;
        let tracked = (parts.method == Method::POST).then(|| self.requests.token());
        let (body, taken) = super::body::read(body, &room).await?;
        if !identity.holds_under(&self.gateway.gate.policy().config) {
            return refuse(StatusCode::UNAUTHORIZED, "this token has just been withdrawn");
        }
        let under_way = (tracked, taken);
        let is_goodbye = parts.method == Method::DELETE;
        parts.extensions.insert(caller);
        // Nothing further on needs the token, so nothing can show it.
        parts.headers.remove(header::AUTHORIZATION);
        let response = self.service.handle(Request::from_parts(parts, Full::new(body))).await;
        match (session, response.headers().get(SESSION).and_then(|id| id.to_str().ok())) {
            (None, Some(new)) => self.conversations.begin(&identity, new).await,
            (Some(old), _) if is_goodbye && response.status().is_success() => self.conversations.end(&old).await,
            _ => {}
        }
        let hold = move |frame| (frame, &under_way).0;
        Ok(response.map(|body| body.map_frame(hold).boxed()))
    }
}

/// A header that comes twice could be read one way here and another way further on.
fn single(headers: &HeaderMap, name: HeaderName) -> Result<Option<&str>, Refusal> {
    let mut values = headers.get_all(&name).into_iter().map(HeaderValue::to_str);
    match (values.next().transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => refuse(StatusCode::BAD_REQUEST, format!("the header {name} is repeated, or is no text")),
    }
}

/// A browser sends it without the token.
fn preflight(request: &HeaderMap) -> Response {
    let mut response = answer("text/plain", String::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    cors::answer_preflight(response.headers_mut(), request);
    response
}

fn explain(Refusal { status, why, lacks_scope }: Refusal, origin: &str, config: &Config, has_token: bool) -> Response {
    tracing::debug!("refused a request with {status}: {why}");
    let error = json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": why}});
    let mut response = answer("application/json", error.to_string());
    *response.status_mut() = status;
    let challenge = |error| (header::WWW_AUTHENTICATE, resource::challenge(origin, config, error));
    let extra = match status {
        _ if lacks_scope => challenge(Some("insufficient_scope")),
        StatusCode::UNAUTHORIZED => challenge(has_token.then_some("invalid_token")),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1".to_owned()),
        _ => return response,
    };
    response.headers_mut().extend(HeaderValue::try_from(extra.1).map(|value| (extra.0, value)));
    response
}

fn answer(media_type: &'static str, text: String) -> Response {
    let mut response = Response::new(Full::from(text).boxed());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    // Otherwise a stranger could hold the connection by asking and never reading.
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}
