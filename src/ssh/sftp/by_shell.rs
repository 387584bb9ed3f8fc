//! An SFTP server for a host that has none. It runs here and does each request with a line of `sh` there,
//! so that the file tools are written once.

use std::collections::HashMap;

use russh_sftp::extensions::{FSYNC, HardlinkExtension, LIMITS, LimitsExtension};
use russh_sftp::protocol::{
    Attrs, Data, ExtendedReply, File, FileAttributes, Handle, Name, OpenFlags, Packet, Status, StatusCode, Version,
};
use russh_sftp::server::StatusReply;

use super::session::POSIX_RENAME;
use crate::chunks::CHUNK_BYTES;
use crate::shell::{print, quote};
use crate::ssh::worker::Worker;
use crate::text::excerpt;

type Answer<T> = Result<T, StatusReply>;

/// With `$format`, `stat` prints a file's mode, size, ids, times, owner and name. A name ends at `/` and a newline.
pub const PRELUDE: &str = "export LC_ALL=C TZ=UTC0
    if stat -c %f / >/dev/null 2>&1; then format='-c%f %s %u %g %X %Y %U/%n/'; else format='-f%Xp %z %u %g %a %m %Su/%N/'; fi";

pub struct ShellFiles {
    worker: Worker,
    opened: u64,
    /// Each open file or folder, and for one that is being written, its size.
    open: HashMap<String, (String, Option<u64>)>,
}

impl ShellFiles {
    pub fn new(worker: Worker) -> Self {
        Self { worker, opened: 0, open: HashMap::new() }
    }

    async fn run(&mut self, line: String) -> Answer<Vec<u8>> {
        match self.worker.ask(&line).await {
            None => Err(StatusCode::ConnectionLost.with_message("the host's shell has gone")),
            Some(Ok(output)) => Ok(output),
            Some(Err(said)) => {
                let says =
                    |phrases: &[&str]| phrases.iter().any(|phrase| said.lines().any(|line| line.ends_with(phrase)));
                let code = match () {
                    () if says(&["Permission denied", "not permitted"]) => StatusCode::PermissionDenied,
                    () if says(&[
                        "No such file or directory",
                        "Not a directory",
                        "nonexistent",
                        "nonexistent directory",
                        "No such file",
                    ]) =>
                    {
                        StatusCode::NoSuchFile
                    }
                    () => StatusCode::Failure,
                };
                Err(code.with_message(excerpt(said.trim().rsplit(": ").next().unwrap_or_default())))
            }
        }
    }

    async fn done(&mut self, id: u32, line: String) -> Answer<Status> {
        self.run(line).await.map(|_| fine(id))
    }

    fn keep(&mut self, id: u32, path: String, size: Option<u64>) -> Handle {
        self.opened += 1;
        self.open.insert(self.opened.to_string(), (path, size));
        Handle { id, handle: self.opened.to_string() }
    }

    /// Quoted. Every path is absolute, so none can be taken for an option.
    fn path(&self, handle: &str) -> Answer<String> {
        self.open.get(handle).map(|(path, _)| quote(path).into_owned()).ok_or(StatusCode::Failure.into())
    }

    async fn change(&mut self, id: u32, path: String, wanted: FileAttributes) -> Answer<Status> {
        let time = wanted.mtime.and_then(|time| jiff::Timestamp::from_second(time.into()).ok());
        let steps = [
            wanted.uid.zip(wanted.gid).map(|(user, group)| format!("chown {user}:{group} {path}")),
            wanted.permissions.map(|mode| format!("chmod {:o} {path}", mode & 0o7777)),
            time.map(|time| format!("touch -c -m -t {} {path}", time.strftime("%Y%m%d%H%M.%S"))),
        ];
        self.done(id, steps.into_iter().flatten().chain([":".to_owned()]).collect::<Vec<_>>().join(" && ")).await
    }

    async fn describe(&mut self, id: u32, path: &str) -> Answer<Attrs> {
        let output = self.run(format!("stat \"$format\" {path}")).await?;
        let file = parse(String::from_utf8_lossy(&output).trim_end()).ok_or(StatusCode::Failure)?;
        Ok(Attrs { id, attrs: file.attrs })
    }

    async fn name(&mut self, id: u32, line: String) -> Answer<Name> {
        let output = self.run(line).await?;
        let text = String::from_utf8_lossy(&output);
        Ok(Name { id, files: vec![File::dummy(text.strip_suffix('\n').unwrap_or(&text))] })
    }
}

fn fine(id: u32) -> Status {
    Status { id, status_code: StatusCode::Ok, error_message: String::new(), language_tag: String::new() }
}

fn parse(record: &str) -> Option<File> {
    let [mode, size, uid, gid, atime, mtime, rest] = record.splitn(7, ' ').collect::<Vec<_>>().try_into().ok()?;
    // An owner from a directory service may hold a space.
    let (owner, name) = rest.split_once('/')?;
    let attrs = FileAttributes {
        permissions: Some(u32::from_str_radix(mode, 16).ok()?),
        size: Some(size.parse().ok()?),
        uid: uid.parse().ok(),
        gid: gid.parse().ok(),
        atime: atime.parse().ok().or(Some(0)),
        mtime: mtime.parse().ok().or(Some(0)),
        ..FileAttributes::empty()
    };
    Some(File { filename: name.strip_prefix("./").unwrap_or(name).to_owned(), longname: format!("- 1 {owner}"), attrs })
}

impl russh_sftp::server::Handler for ShellFiles {
    type Error = StatusReply;

    fn unimplemented(&self) -> StatusReply {
        StatusCode::OpUnsupported.into()
    }

    async fn init(&mut self, _: u32, _: HashMap<String, String>) -> Answer<Version> {
        let mut version = Version::new();
        version.extensions.extend([POSIX_RENAME, FSYNC, LIMITS].map(|name| (name.to_owned(), "1".to_owned())));
        self.run(":".to_owned()).await.map(|_| version)
    }

    async fn realpath(&mut self, id: u32, path: String) -> Answer<Name> {
        self.name(id, format!("cd -P {} && pwd", quote(&path))).await
    }

    async fn readlink(&mut self, id: u32, path: String) -> Answer<Name> {
        self.name(id, format!("readlink {}", quote(&path))).await
    }

    async fn lstat(&mut self, id: u32, path: String) -> Answer<Attrs> {
        self.describe(id, &quote(&path)).await
    }

    async fn fstat(&mut self, id: u32, handle: String) -> Answer<Attrs> {
        self.describe(id, &self.path(&handle)?).await
    }

    async fn open(&mut self, id: u32, path: String, flags: OpenFlags, wanted: FileAttributes) -> Answer<Handle> {
        let (file, mask) = (quote(&path), if wanted.permissions.is_some() { "umask 077; " } else { "" });
        // `true` is no special builtin, so a failed redirect only fails.
        let (line, size) = match () {
            () if flags.contains(OpenFlags::EXCLUDE) => (format!("{mask}set -C; true >{file}"), Some(0)),
            () if flags.contains(OpenFlags::APPEND) => (format!("{mask}true >>{file}"), None),
            () if flags.contains(OpenFlags::WRITE) => (format!("true <{file}"), Some(u64::MAX)),
            () => (format!("true <{file}"), None),
        };
        self.run(line).await.map(|_| self.keep(id, path, size))
    }

    async fn close(&mut self, id: u32, handle: String) -> Answer<Status> {
        self.open.remove(&handle).map(|_| fine(id)).ok_or(StatusCode::Failure.into())
    }

    async fn read(&mut self, id: u32, handle: String, offset: u64, length: u32) -> Answer<Data> {
        let (path, start) = (self.path(&handle)?, offset.min(1 << 62) + 1);
        let data = self.run(format!("exec <{path} && tail -c +{start} 2>/dev/null | head -c {length}")).await?;
        if data.is_empty() { Err(StatusCode::Eof.into()) } else { Ok(Data { id, data }) }
    }

    /// Writes come in order, so each one appends. Only a resumed file is first cut back.
    async fn write(&mut self, id: u32, handle: String, offset: u64, data: Vec<u8>) -> Answer<Status> {
        let path = self.path(&handle)?;
        let size = self.open.get_mut(&handle).and_then(|(_, size)| size.as_mut());
        let cut = match size.map(|size| std::mem::replace(size, offset + data.len() as u64)) {
            Some(size) if size != offset => format!("dd if=/dev/null of={path} bs=1 seek={offset} && "),
            _ => String::new(),
        };
        let written = self.done(id, format!("{cut}{} >>{path}", print(&data))).await;
        // Later writes would land at the wrong place.
        written.inspect_err(|_| drop(self.open.remove(&handle)))
    }

    async fn setstat(&mut self, id: u32, path: String, wanted: FileAttributes) -> Answer<Status> {
        self.change(id, quote(&path).into_owned(), wanted).await
    }

    async fn fsetstat(&mut self, id: u32, handle: String, wanted: FileAttributes) -> Answer<Status> {
        self.change(id, self.path(&handle)?, wanted).await
    }

    async fn opendir(&mut self, id: u32, path: String) -> Answer<Handle> {
        self.run(format!("true <{}/.", quote(&path))).await.map(|_| self.keep(id, path, Some(0)))
    }

    async fn readdir(&mut self, id: u32, handle: String) -> Answer<Name> {
        let path = self.path(&handle)?;
        self.open.get_mut(&handle).and_then(|(_, unread)| unread.take()).ok_or(StatusCode::Eof)?;
        let output = self.run(format!("cd -P {path} && find . ! -name . -prune -exec stat \"$format\" {{}} +")).await?;
        let files: Vec<File> = String::from_utf8_lossy(&output).split_terminator("/\n").filter_map(parse).collect();
        if files.is_empty() { Err(StatusCode::Eof.into()) } else { Ok(Name { id, files }) }
    }

    async fn remove(&mut self, id: u32, path: String) -> Answer<Status> {
        self.done(id, format!("rm {}", quote(&path))).await
    }

    async fn mkdir(&mut self, id: u32, path: String, _: FileAttributes) -> Answer<Status> {
        self.done(id, format!("mkdir {}", quote(&path))).await
    }

    async fn rmdir(&mut self, id: u32, path: String) -> Answer<Status> {
        self.done(id, format!("rmdir {}", quote(&path))).await
    }

    async fn rename(&mut self, id: u32, from: String, to: String) -> Answer<Status> {
        let (from, to) = (quote(&from), quote(&to));
        self.done(id, format!("[ ! -e {to} ] && [ ! -L {to} ] && mv {from} {to}")).await
    }

    /// The client sends the two the way round that OpenSSH reads them.
    async fn symlink(&mut self, id: u32, target: String, path: String) -> Answer<Status> {
        let (target, path) = (quote(&target), quote(&path));
        self.done(id, format!("[ ! -e {path} ] && ln -s -- {target} {path}")).await
    }

    async fn extended(&mut self, id: u32, request: String, data: Vec<u8>) -> Answer<Packet> {
        let mut data = bytes::Bytes::from(data);
        let line = match request.as_str() {
            LIMITS => {
                let most = CHUNK_BYTES as u64;
                let limits = LimitsExtension {
                    max_packet_len: most + 1024,
                    max_read_len: most,
                    max_write_len: most,
                    max_open_handles: 0,
                };
                let data = russh_sftp::ser::to_bytes(&limits).map_err(|_| StatusCode::Failure)?.to_vec();
                return Ok(Packet::ExtendedReply(ExtendedReply { id, data }));
            }
            FSYNC => {
                let handle: String = russh_sftp::de::from_bytes(&mut data).map_err(|_| StatusCode::BadMessage)?;
                format!("sync {} 2>/dev/null || sync", self.path(&handle)?)
            }
            POSIX_RENAME => {
                let paths: HardlinkExtension =
                    russh_sftp::de::from_bytes(&mut data).map_err(|_| StatusCode::BadMessage)?;
                let (from, to) = (quote(&paths.oldpath), quote(&paths.newpath));
                // mv would move it into a folder, also through a link to one.
                format!("{{ [ ! -d {to} ] || {{ [ -L {to} ] && rm {to}; }}; }} && mv -f {from} {to}")
            }
            _ => return Err(self.unimplemented()),
        };
        self.done(id, line).await.map(Packet::Status)
    }
}
