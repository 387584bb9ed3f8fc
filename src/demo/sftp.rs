//! As much of an SFTP server as reading and listing need.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use russh_sftp::protocol::{Attrs, Data, File, FileAttributes, Handle, Name, OpenFlags, Status, StatusCode};

use crate::platform;

pub struct ReadOnlyFiles {
    home: PathBuf,
    opened: u64,
    files: HashMap<String, fs::File>,
    folders: HashMap<String, fs::ReadDir>,
}

impl ReadOnlyFiles {
    pub fn new(home: PathBuf) -> Self {
        Self { home, opened: 0, files: HashMap::new(), folders: HashMap::new() }
    }

    fn next_handle(&mut self) -> String {
        self.opened += 1;
        self.opened.to_string()
    }
}

fn status(error: io::Error) -> StatusCode {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => StatusCode::NoSuchFile,
        io::ErrorKind::PermissionDenied => StatusCode::PermissionDenied,
        _ => StatusCode::Failure,
    }
}

/// The library's own conversion marks a link as a regular file.
fn attributes(metadata: &fs::Metadata) -> FileAttributes {
    FileAttributes { permissions: Some(platform::mode(metadata)), ..metadata.into() }
}

impl russh_sftp::server::Handler for ReadOnlyFiles {
    type Error = StatusCode;

    fn unimplemented(&self) -> StatusCode {
        StatusCode::OpUnsupported
    }

    async fn realpath(&mut self, id: u32, path: String) -> Result<Name, StatusCode> {
        Ok(Name {
            id,
            files: vec![File::dummy(self.home.join(path).canonicalize().map_err(status)?.to_string_lossy())],
        })
    }

    async fn lstat(&mut self, id: u32, path: String) -> Result<Attrs, StatusCode> {
        Ok(Attrs { id, attrs: attributes(&fs::symlink_metadata(path).map_err(status)?) })
    }

    async fn fstat(&mut self, id: u32, handle: String) -> Result<Attrs, StatusCode> {
        Ok(Attrs {
            id,
            attrs: attributes(&self.files.get(&handle).ok_or(StatusCode::Failure)?.metadata().map_err(status)?),
        })
    }

    async fn readlink(&mut self, id: u32, path: String) -> Result<Name, StatusCode> {
        Ok(Name { id, files: vec![File::dummy(fs::read_link(path).map_err(status)?.to_string_lossy())] })
    }

    async fn open(&mut self, id: u32, path: String, _: OpenFlags, _: FileAttributes) -> Result<Handle, StatusCode> {
        let handle = self.next_handle();
        self.files.insert(handle.clone(), fs::File::open(path).map_err(status)?);
        Ok(Handle { id, handle })
    }

    async fn read(&mut self, id: u32, handle: String, offset: u64, length: u32) -> Result<Data, StatusCode> {
        let (file, mut data) = (self.files.get_mut(&handle).ok_or(StatusCode::Failure)?, Vec::new());
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(length.into()).read_to_end(&mut data))
            .map_err(status)?;
        if data.is_empty() { Err(StatusCode::Eof) } else { Ok(Data { id, data }) }
    }

    async fn opendir(&mut self, id: u32, path: String) -> Result<Handle, StatusCode> {
        let handle = self.next_handle();
        self.folders.insert(handle.clone(), fs::read_dir(path).map_err(status)?);
        Ok(Handle { id, handle })
    }

    async fn readdir(&mut self, id: u32, handle: String) -> Result<Name, StatusCode> {
        let entries = self.folders.get_mut(&handle).ok_or(StatusCode::Failure)?.flatten();
        let describe = |entry: fs::DirEntry| {
            Some(File::new(entry.file_name().to_string_lossy(), attributes(&entry.metadata().ok()?)))
        };
        let files: Vec<File> = entries.filter_map(describe).take(100).collect();
        if files.is_empty() { Err(StatusCode::Eof) } else { Ok(Name { id, files }) }
    }

    async fn close(&mut self, id: u32, handle: String) -> Result<Status, StatusCode> {
        self.files.remove(&handle);
        self.folders.remove(&handle);
        Ok(Status { id, status_code: StatusCode::Ok, error_message: String::new(), language_tag: String::new() })
    }
}
