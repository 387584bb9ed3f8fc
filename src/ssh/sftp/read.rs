//! Reading parts of a file.

use futures::future::join_all;
use russh_sftp::protocol::{FileAttributes, OpenFlags, StatusCode};

use super::Files;
use super::session::{Handle, Session, has_status};
use crate::effect::Access;
use crate::error::{Code, Result};
use crate::facts::Kind;
use crate::text::excerpt;

pub struct OpenFile<'a> {
    session: &'a Session,
    handle: Handle,
    path: &'a str,
    /// As the host reports it. Files under `/proc` and `/sys` report one that is not theirs.
    pub size: u64,
}

impl Files<'_> {
    pub async fn open<'a>(&'a self, path: &'a str) -> Result<OpenFile<'a>> {
        let mut judged = self.permit.plan().effects.iter().filter_map(|effect| effect.file());
        if !judged.any(|file| file.access == Access::Read && file.path == path) {
            return Err(Code::PolicyDenied.error(format!("{} is not covered by the permit", excerpt(path))));
        }
        // Opening a FIFO would hang the whole session, so the kind is checked first.
        let entry = self.entry(path).await?;
        match entry.kind {
            Kind::File => {}
            Kind::Folder => {
                return Err(Code::InvalidArgument
                    .error(format!("{} is a folder", excerpt(path)))
                    .hint("Use list-remote."));
            }
            _ => return Err(Code::InvalidArgument.error(format!("{} is not a regular file", excerpt(path)))),
        }
        let session = &*self.session;
        let opened = session
            .raw
            .open(path, OpenFlags::READ, FileAttributes::empty())
            .await
            .map_err(|error| session.error(path, error))?;
        Ok(OpenFile { session, handle: session.own(opened.handle), path, size: entry.size })
    }
}

impl OpenFile<'_> {
    /// Fewer bytes than `length` means that the file ends there.
    pub async fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let start = offset.saturating_add(bytes.len() as u64);
            let end = offset.saturating_add(length as u64);
            // One request starts where the file should end, so that its end is seen in the same round trip.
            let expected_end = self.size.clamp(start, end);
            let starts: Vec<u64> = (start..expected_end)
                .step_by(self.session.chunk as usize)
                .chain((expected_end < end).then_some(expected_end))
                .collect();
            let lengths = starts.iter().map(|&at| {
                (if at < expected_end { expected_end } else { end } - at).min(self.session.chunk.into()) as u32
            });
            let reads =
                starts.iter().zip(lengths).map(|(&at, length)| self.session.raw.read(self.handle.id(), at, length));
            for (at, answer) in starts.iter().zip(join_all(reads).await) {
                // After a short read the later answers leave a hole, so they are asked for again.
                if *at != offset.saturating_add(bytes.len() as u64) {
                    break;
                }
                match answer {
                    Ok(answer) if !answer.data.is_empty() => bytes.extend(answer.data),
                    Err(error) if !has_status(&error, StatusCode::Eof) => {
                        return Err(self.session.error(self.path, error));
                    }
                    _ => return Ok(bytes),
                }
            }
            if starts.is_empty() {
                break;
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }
}
