//! Reads a request's body within limits on its size, its speed and the memory that it will take.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::PATIENCE;
use super::front::{Refusal, refuse};
use crate::json::{self, MAX_MESSAGE_BYTES};

/// Once `PATIENCE` is over, a body has to have come this fast.
const SLOWEST_BYTES_PER_SECOND: f64 = 64.0 * 1024.0;
/// A request takes one unit of its sender's room, and another for each of these.
const UNIT_BYTES: usize = 32 * 1024;

/// With the room that it takes.
pub async fn read(mut body: Incoming, room: &Arc<Semaphore>) -> Result<(Bytes, OwnedSemaphorePermit), Refusal> {
    let take = |units: usize| {
        let taken = room.clone().try_acquire_many_owned(units as u32);
        taken.or_else(|_| refuse(StatusCode::TOO_MANY_REQUESTS, "you have too many requests open, or too large ones"))
    };
    let (began, mut bytes, mut taken) = (Instant::now(), Vec::new(), take(1)?);
    let mut grow_to = |size: usize| match size {
        ..=MAX_MESSAGE_BYTES => {
            take((1 + size / UNIT_BYTES).saturating_sub(taken.num_permits())).map(|more| taken.merge(more))
        }
        _ => refuse(StatusCode::PAYLOAD_TOO_LARGE, json::limits()),
    };
    loop {
        grow_to(bytes.len().saturating_add(body.size_hint().lower().try_into().unwrap_or(usize::MAX)))?;
        let deadline = began + PATIENCE + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        match timeout_at(deadline.min(Instant::now() + PATIENCE), body.frame()).await {
            Ok(None) => break,
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            Ok(Some(Err(_))) => return refuse(StatusCode::BAD_REQUEST, "the body was cut off"),
            Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"),
        }
    }
    grow_to(json::parsed_bytes(&bytes))?;
    Ok((bytes.into(), taken))
}
