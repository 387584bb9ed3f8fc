//! Streamable HTTP: one gateway for many agents. This file takes connections, and lets go of them.

mod body;
mod claims;
mod conversations;
mod cors;
mod front;
mod identity;
mod metrics;
mod oidc;
mod resource;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

pub use front::Front;
pub(super) use metrics::Metrics;

use crate::config::Config;
use crate::error::SetupError;
use crate::platform;
use crate::ssh::Stream;
use crate::tools::Gateway;
use tls::Tls;

const MAX_CONNECTIONS: usize = 8192;
/// For a TLS handshake, for a request's headers, and for the start of its body. An idle connection closes then too.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 * 1024;
const DRAIN: Duration = Duration::from_secs(30);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    is_behind_proxy: bool,
}

impl Listener {
    pub async fn bind(address: &str, is_behind_proxy: bool, config: &Config) -> Result<Self, SetupError> {
        let unusable = |why: &dyn std::fmt::Display| SetupError(format!("cannot listen on {address}: {why}"));
        let found = tokio::net::lookup_host(address).await.ok().and_then(|mut found| found.next());
        let found = found.ok_or_else(|| unusable(&"expected ADDRESS:PORT, such as 127.0.0.1:8080"))?;
        let tls = config.http.tls_cert.clone().zip(config.http.tls_key.clone()).map(Tls::load).transpose()?;
        if !(found.ip().is_loopback() || tls.is_some() || is_behind_proxy) {
            return Err(unusable(
                &"tokens would cross the network in the clear. Set tls_cert and tls_key under [http], \
                  or pass --behind-proxy if a proxy in front does the TLS",
            ));
        }
        platform::allow_many_files();
        let socket = listen(found).map_err(|error| unusable(&error))?;
        tracing::info!("serving http{}://{}/mcp", if tls.is_some() { "s" } else { "" }, socket.local_addr()?);
        Ok(Self { socket, tls, is_behind_proxy })
    }

    pub fn front(&self, gateway: Arc<Gateway>) -> Arc<Front> {
        Arc::new(Front::new(gateway, self.tls.is_some() || self.is_behind_proxy))
    }

    /// Serves until `stop`, and then until the calls under way are answered or the time to drain is up.
    pub async fn serve(self, front: &Arc<Front>, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = stop => {}
            never = self.accept_all(front) => never,
            never = sweep(front) => never,
        }
        let drain = front.gateway.gate.policy().config.http.drain.map_or(DRAIN, |drain| drain.0);
        tracing::info!("stopping; {} requests have {} s to finish", front.requests.len(), drain.as_secs());
        front.draining.cancel();
        front.requests.close();
        let _ = timeout(drain, front.requests.wait()).await;
    }

    async fn accept_all(mut self, front: &Arc<Front>) -> ! {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) if front.connections.len() < MAX_CONNECTIONS => {
                    let tls = self.tls.as_mut().map(Tls::acceptor);
                    front.connections.spawn(converse(front.clone(), stream, tls));
                }
                Ok(_) => {}
                // Most likely there are no descriptors left for now.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn sweep(front: &Front) -> ! {
    let mut reloads = front.gateway.gate.reloads();
    loop {
        let _ = timeout(SWEEP_INTERVAL, reloads.changed()).await;
        front.conversations.sweep(&front.gateway.gate.policy().config).await;
    }
}

async fn converse(front: Arc<Front>, stream: TcpStream, tls: Option<TlsAcceptor>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let own = stream.local_addr().ok()?.ip();
    let stream: Stream = match tls {
        Some(tls) => Box::new(timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?),
        None => Box::new(stream),
    };
    let service = service_fn(|request| front.respond(request, own).map(Ok::<_, Infallible>));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    tokio::pin!(connection);
    if front.draining.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok()?;
    }
    Some(())
}
