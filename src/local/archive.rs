//! Packs and unpacks archives between nameless local files. No member's name ever becomes a local path.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::tz::Offset;
use tar::EntryType;

use crate::error::{Code, Error, Result};
use crate::facts::{Entry, Kind, Listing, MAX_ENTRIES, MAX_PATH_BYTES, Tally};
use crate::plan::Format;

/// The most that an archive may hold, packed or unpacked.
pub const MAX_BYTES: u64 = 4 << 30;

/// tar keeps a member's long name in memory, however long its header says that it is.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// A zip's whole directory is held in memory, at several times its size.
const MAX_DIRECTORY_BYTES: u64 = 24 << 20;

pub fn too_large() -> Error {
    let gibibytes = MAX_BYTES >> 30;
    Code::LimitExceeded
        .error(format!("an archive may hold up to {gibibytes} GiB and {MAX_ENTRIES} members, or fewer with long names"))
}

/// Writes the members' bytes one after the other into `spool`. The format is told by the content.
pub fn unpack(mut archive: &File, spool: File) -> Result<Listing> {
    let mut members =
        Members { entries: Vec::new(), spool: BufWriter::new(&spool), length: 0, tally: Tally::default() };
    let mut magic = [0; 4];
    let unpacked =
        archive.rewind().and_then(|()| archive.read_exact(&mut magic)).and_then(|()| archive.rewind()).and_then(|()| {
            match &magic {
                b"PK\x03\x04" | b"PK\x05\x06" => members.unzip(archive),
                [0x1f, 0x8b, ..] => members.untar(MultiGzDecoder::new(BufReader::new(archive))),
                _ => members.untar(BufReader::new(archive)),
            }
        });
    match unpacked.and_then(|()| members.spool.flush()) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(too_large()),
        Err(error) => {
            return Err(Code::InvalidArgument
                .error(format!("the archive cannot be read: {}", crate::text::excerpt(&error.to_string()))));
        }
        Ok(()) => {}
    }
    let entries = std::mem::take(&mut members.entries);
    drop(members);
    Ok(Listing { entries, spool: Some(spool.into()), ..Listing::default() })
}

struct Members<'a> {
    entries: Vec<Entry>,
    spool: BufWriter<&'a File>,
    length: u64,
    tally: Tally,
}

/// Lets the reader behind it be limited anew for each member.
struct Rationed<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.unwrap_or(0));
        left.map(|_| length).ok_or(io::ErrorKind::FileTooLarge.into())
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.0.seek(place)
    }
}

impl Members<'_> {
    fn add(&mut self, mut entry: Entry, content: impl Read) -> io::Result<()> {
        if entry.kind == Kind::File {
            entry.offset = self.length;
            entry.size = io::copy(&mut content.take(MAX_BYTES - self.length + 1), &mut self.spool)?;
            self.length += entry.size;
        }
        let longest = entry.path.len().max(entry.target.as_deref().map_or(0, str::len));
        // Its name is held a second time, for hard links to find it.
        let is_counted = self.tally.add(&entry).and(self.tally.add_bytes(entry.path.len() / 2)).is_ok();
        if self.length > MAX_BYTES || longest > MAX_PATH_BYTES || !is_counted {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.entries.push(entry);
        Ok(())
    }

    fn untar(&mut self, reader: impl Read) -> io::Result<()> {
        let ration = std::cell::Cell::new(MAX_HEADER_BYTES);
        // Headers and padding count too, or a small archive could keep a thread inflating them for hours.
        let total = std::cell::Cell::new(MAX_BYTES + MAX_ENTRIES as u64 * 4096);
        let mut archive = tar::Archive::new(Rationed(Rationed(reader, &total), &ration));
        let mut places: HashMap<String, (u64, u64)> = HashMap::new();
        for member in archive.entries()? {
            let member = member?;
            let (header, path) = (member.header(), String::from_utf8_lossy(&member.path_bytes()).into_owned());
            let target = member.link_name_bytes().map(|target| String::from_utf8_lossy(&target).into_owned());
            let mut entry = Entry {
                mode: header.mode()?,
                modified: header.mtime()?.try_into().unwrap_or(0),
                path,
                ..Entry::default()
            };
            match (header.entry_type(), target.as_ref().and_then(|target| places.get(target))) {
                (EntryType::XGlobalHeader, _) => continue,
                (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {}
                (EntryType::Directory, _) => entry.kind = Kind::Folder,
                (EntryType::Symlink, _) => (entry.kind, entry.target) = (Kind::Link, target.map(Into::into)),
                // A hard link becomes a copy of the member that it names.
                (EntryType::Link, Some(&(offset, size))) => {
                    self.length += size;
                    self.spool.seek(SeekFrom::Start(self.length))?;
                    self.add(Entry { kind: Kind::Missing, ..entry }, io::empty())?;
                    self.entries
                        .last_mut()
                        .into_iter()
                        .for_each(|copy| (copy.kind, copy.offset, copy.size) = (Kind::File, offset, size));
                    continue;
                }
                _ => entry.kind = Kind::Special,
            }
            ration.set(MAX_BYTES + MAX_HEADER_BYTES);
            self.add(entry, member)?;
            ration.set(MAX_HEADER_BYTES);
            places.extend(
                self.entries
                    .last()
                    .filter(|added| added.kind == Kind::File)
                    .map(|added| (added.path.clone(), (added.offset, added.size))),
            );
        }
        // gzip's checksum comes after tar's end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    }

    fn unzip(&mut self, archive: &File) -> io::Result<()> {
        let ration = std::cell::Cell::new(MAX_DIRECTORY_BYTES);
        let mut archive = zip::ZipArchive::new(Rationed(BufReader::new(archive), &ration)).map_err(|error| {
            if ration.get() == 0 { io::ErrorKind::FileTooLarge.into() } else { io::Error::from(error) }
        })?;
        ration.set(u64::MAX);
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            let mode = member.unix_mode().filter(|mode| mode & 0o777 != 0).unwrap_or(if member.is_dir() {
                0o755
            } else {
                0o644
            });
            let time = member.last_modified().and_then(|time| Offset::UTC.to_timestamp(time.try_into().ok()?).ok());
            let mut entry = Entry {
                path: member.name()?.into_owned(),
                mode: mode & 0o7777,
                modified: time.unwrap_or_default().as_second(),
                ..Entry::default()
            };
            match mode >> 12 {
                _ if member.is_dir() => entry.kind = Kind::Folder,
                0 | 0o10 => {}
                0o12 => {
                    (entry.kind, entry.target) =
                        (Kind::Link, Some(io::read_to_string((&mut member).take(4096))?.into()))
                }
                _ => entry.kind = Kind::Special,
            }
            self.add(entry, member)?;
        }
        Ok(())
    }
}

/// The members' bytes lie in `spool`, each at its offset.
pub fn pack(members: &[Entry], spool: &File, format: Format, archive: &File) -> io::Result<()> {
    let mut output = BufWriter::new(archive);
    match format {
        Format::Tar => pack_tar(members, spool, &mut output).map(drop)?,
        Format::TarGz => {
            pack_tar(members, spool, GzEncoder::new(&mut output, flate2::Compression::default()))?.finish().map(drop)?
        }
        Format::Zip => pack_zip(members, spool, &mut output)?,
    }
    output.flush()
}

fn content<'a>(member: &Entry, mut spool: &'a File) -> io::Result<impl Read + use<'a>> {
    spool.seek(SeekFrom::Start(member.offset))?;
    Ok(spool.take(member.size))
}

fn pack_tar<W: Write>(members: &[Entry], spool: &File, output: W) -> io::Result<W> {
    let mut archive = tar::Builder::new(output);
    for member in members {
        let mut header = tar::Header::new_gnu();
        header.set_mode(member.mode & 0o777);
        header.set_mtime(member.modified.max(0) as u64);
        header.set_uid(member.ids.map_or(0, |ids| ids.0.into()));
        header.set_gid(member.ids.map_or(0, |ids| ids.1.into()));
        header.set_size(if member.kind == Kind::File { member.size } else { 0 });
        match (member.kind, &member.target) {
            (Kind::Link, Some(target)) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, &member.path, &**target)?;
            }
            (Kind::Folder, _) => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, &member.path, io::empty())?;
            }
            _ => {
                header.set_entry_type(EntryType::Regular);
                archive.append_data(&mut header, &member.path, content(member, spool)?)?;
            }
        }
    }
    archive.into_inner()
}

fn pack_zip(members: &[Entry], spool: &File, output: impl Write + Seek) -> io::Result<()> {
    let mut archive = zip::ZipWriter::new(output);
    for member in members {
        let time = Offset::UTC.to_datetime(jiff::Timestamp::from_second(member.modified).unwrap_or_default());
        let options = zip::write::SimpleFileOptions::default()
            .unix_permissions(member.mode & 0o777)
            .last_modified_time(time.try_into().unwrap_or_default());
        match (member.kind, &member.target) {
            (Kind::Link, Some(target)) => archive.add_symlink(&member.path, target, options)?,
            (Kind::Folder, _) => archive.add_directory(member.path.as_str(), options)?,
            _ => {
                archive.start_file(&member.path, options.large_file(member.size >= u32::MAX.into()))?;
                io::copy(&mut content(member, spool)?, &mut archive)?;
            }
        }
    }
    Ok(archive.finish().map(drop)?)
}
