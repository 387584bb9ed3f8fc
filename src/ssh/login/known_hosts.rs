//! Which host keys are trusted: a pinned one, or those of known_hosts as OpenSSH reads it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use hmac::{Hmac, KeyInit, Mac};
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey};

use super::route::Hop;
use crate::config::HostKeyPin;
use crate::error::{Code, Result};
use crate::platform;

pub struct Trusted {
    server: String,
    /// The host's name in known_hosts.
    name: String,
    /// The name that its certificate has to list.
    principal: String,
    /// Where a new key goes.
    file: PathBuf,
    pin: Option<HostKeyPin>,
    allows_legacy: bool,
    /// Each entry for the host, with its file and line.
    entries: Vec<(Entry, String)>,
    /// OpenSSH falls back on the entries without a port, but only to accept a key.
    portless: Vec<(Entry, String)>,
}

pub fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

impl Trusted {
    pub(super) fn load(server: &str, hop: &Hop) -> Result<Self> {
        let host = hop.key_alias.as_ref().unwrap_or(&hop.host).to_lowercase();
        let mut trusted = Self {
            server: server.to_owned(),
            name: hop.key_name(),
            principal: host.clone(),
            file: hop.known_hosts.first().cloned().unwrap_or_default(),
            pin: hop.pin.clone(),
            allows_legacy: hop.allows_legacy,
            entries: Vec::new(),
            portless: Vec::new(),
        };
        for path in hop.known_hosts.iter().filter(|_| hop.pin.is_none()) {
            let bytes = match std::fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                read => read.map_err(|error| {
                    Code::HostKeyUnknown.error(format!("{} cannot be read: {error}", path.display()))
                })?,
            };
            if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
                return Err(Code::HostKeyUnknown.error(format!("{} is UTF-16; save it as UTF-8", path.display())));
            }
            let placed = |(line, entry)| (entry, format!("{}:{line}", path.display()));
            let own: BTreeMap<usize, Entry> = entries_for(&bytes, &trusted.name).collect();
            if host != trusted.name {
                let others = entries_for(&bytes, &host).filter(|(line, _)| !own.contains_key(line));
                trusted.portless.extend(others.map(placed));
            }
            trusted.entries.extend(own.into_iter().map(placed));
        }
        Ok(trusted)
    }

    /// Whether a key of this type is on record, so that the host should be asked for it first.
    pub fn expects(&self, algorithm: &Algorithm) -> bool {
        let name = if matches!(algorithm, Algorithm::Rsa { .. }) { "ssh-rsa" } else { algorithm.as_str() };
        let mut keys = self.entries.iter().chain(&self.portless).filter(|(entry, _)| entry.marker().is_none());
        self.pin.as_ref().is_some_and(|pin| pin.algorithm.as_deref() == Some(name))
            || keys.any(|(entry, _)| entry.public_key().algorithm().as_str() == name)
    }

    pub fn has_authority(&self) -> bool {
        self.marked(Marker::CertAuthority).next().is_some()
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &(Entry, String)> {
        self.entries.iter().chain(&self.portless).filter(move |(entry, _)| entry.marker() == Some(&marker))
    }

    /// The library checks the signature and the dates.
    fn vouches(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self
            .marked(Marker::CertAuthority)
            .map(|(entry, _)| entry.public_key().fingerprint(HashAlg::Sha256))
            .collect();
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && (self.allows_legacy || certificate.signature().algorithm() != Algorithm::Rsa { hash: None })
            && certificate.valid_principals().iter().any(|pattern| matches(pattern, &self.principal))
            && certificate.validate_at(now, &authorities).is_ok()
    }

    /// A key whose certificate does not count may still be trusted by itself.
    pub fn check(&self, key: &PublicKey, certificate: Option<&Certificate>) -> Result<()> {
        let offered = fingerprint(key);
        let described = format!("{} offers the {} key {offered}", self.name, key.algorithm());
        let changed = |why: String, fix: String| {
            let hint = format!(
                "No credential was sent. Someone may be intercepting the connection. If the key really changed, the operator {fix}."
            );
            Err(Code::HostKeyChanged
                .error(format!("{described}, {why}"))
                .with("fingerprint", offered.as_str())
                .hint(hint))
        };
        if let Some(pin) = &self.pin {
            return match pin.fingerprint == offered {
                true => Ok(()),
                false => changed(format!("but host_key pins {}", pin.fingerprint), "updates host_key".to_owned()),
            };
        }
        let is_offered = |(entry, _): &&(Entry, String)| entry.public_key().key_data() == key.key_data();
        let is_plain = |(entry, _): &&(Entry, String)| entry.marker().is_none();
        let is_signer = |(entry, _): &&(Entry, String)| {
            certificate.is_some_and(|it| entry.public_key().key_data() == it.signature_key())
        };
        if let Some((_, place)) = self.marked(Marker::Revoked).find(|entry| is_offered(entry) || is_signer(entry)) {
            return changed(format!("which {place} marks as revoked"), "has to give the host a new one".to_owned());
        }
        let described = match certificate {
            Some(certificate) if self.vouches(certificate) => return Ok(()),
            Some(_) => {
                format!(
                    "{described}, with a certificate that has expired, is signed with SHA-1 or is not for this name and authority"
                )
            }
            None => described.clone(),
        };
        match self.entries.iter().find(is_plain) {
            Some(_) if self.entries.iter().filter(is_plain).any(|entry| is_offered(&entry)) => Ok(()),
            None if self.portless.iter().filter(is_plain).any(|entry| is_offered(&entry)) => Ok(()),
            Some((_, place)) => changed(format!("but {place} has another"), format!("removes that line and runs `sshgate trust {}`", self.server)),
            None => Err(Code::HostKeyUnknown.error(format!("{described}, which is not trusted yet")).with("fingerprint", offered.as_str()).hint(format!(
                "No credential was sent. The operator compares that fingerprint with the host's own and runs `sshgate trust {}`.",
                self.server
            ))),
        }
    }

    /// Returns the file that it wrote to.
    pub fn add(&self, key: &PublicKey) -> io::Result<PathBuf> {
        let path = &self.file;
        path.parent().map_or(Ok(()), platform::create_private_dir)?;
        let lacks_newline = std::fs::read(path).is_ok_and(|text| text.last().is_some_and(|last| *last != b'\n'));
        let line = format!(
            "{}{} {}\n",
            if lacks_newline { "\n" } else { "" },
            self.name,
            key.to_openssh().map_err(io::Error::other)?
        );
        platform::private_file().append(true).create(true).open(path)?.write_all(line.as_bytes())?;
        Ok(path.clone())
    }
}

/// The entries of a file that name a host, each with the number of its line. A bad line costs only itself.
pub fn entries_for(file: &[u8], host: &str) -> impl Iterator<Item = (usize, Entry)> {
    let lines = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).split(|byte| *byte == b'\n');
    let entries = (1..).zip(lines).filter_map(|(number, line)| Some((number, parse(&String::from_utf8_lossy(line))?)));
    entries.filter(move |(_, entry)| names(entry.host_patterns(), host))
}

/// Revoking a certificate revokes its key.
fn parse(line: &str) -> Option<Entry> {
    let words: Vec<&str> = line.split_ascii_whitespace().collect();
    match words[..] {
        ["@revoked", hosts, kind, blob, ..] if kind.contains("-cert-") => {
            let key = Certificate::from_openssh(&format!("{kind} {blob}")).ok()?.public_key().clone();
            format!("@revoked {hosts} {}", PublicKey::from(key).to_openssh().ok()?).parse().ok()
        }
        [first, ..] if !first.starts_with('#') => words.join(" ").parse().ok(),
        _ => None,
    }
}

fn names(patterns: &HostPatterns, host: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            Hmac::<sha1::Sha1>::new_from_slice(salt).is_ok_and(|mac| mac.chain_update(host).verify_slice(hash).is_ok())
        }
        HostPatterns::Patterns(patterns) => {
            let is_excluded =
                patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(|pattern| matches(pattern, host));
            !is_excluded && patterns.iter().any(|pattern| matches(pattern, host))
        }
    }
}

/// Only `*` and `?` are special: brackets are part of `[host]:port`.
fn matches(pattern: &str, host: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern.eq_ignore_ascii_case(host);
    }
    let regex = regex::escape(&pattern.to_lowercase()).replace(r"\*", ".*").replace(r"\?", ".");
    regex::Regex::new(&format!("^{regex}$")).is_ok_and(|regex| regex.is_match(host))
}
