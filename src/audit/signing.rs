//! The key that signs checkpoints, and the newest checkpoint's copy outside the log.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use super::files::without_newline;
use super::record::Link;
use crate::config::Storage;
use crate::error::SetupError;
use crate::platform;
use crate::source::Source;
use crate::text::{random_hex, sha256_hex};

const SIGNATURE_FIELD: &str = r#","sig":""#;

pub fn public_key_path(storage: &Storage) -> PathBuf {
    storage.state_dir.join("audit.pub")
}

/// Makes the key on first use. If several processes do so at once, the first one's stands.
pub fn signing_key(storage: &Storage) -> Result<SigningKey, SetupError> {
    let path = storage.state_dir.join("audit.key");
    let create = || {
        let mut file = tempfile::NamedTempFile::new_in(&storage.state_dir)?;
        writeln!(file, "{}", random_hex(32))?;
        file.as_file().sync_data()?;
        file.persist_noclobber(&path).map_err(io::Error::from)
    };
    if !path.exists()
        && let Err(error) = create()
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(SetupError::in_file(&path, error));
    }
    let key = SigningKey::from_bytes(&read_key(&path)?);
    let public = public_key_path(storage);
    if !public.exists() {
        let text = hex::encode(key.verifying_key()) + "\n";
        platform::replace_file(&public, text.as_bytes()).map_err(|error| SetupError::in_file(&public, error))?;
    }
    Ok(key)
}

pub fn verifying_key(path: &Path) -> Result<VerifyingKey, SetupError> {
    VerifyingKey::from_bytes(&read_key(path)?)
        .map_err(|_| SetupError::in_file(path, "this is not an Ed25519 public key"))
}

fn read_key(path: &Path) -> Result<[u8; 32], SetupError> {
    let mut key = [0; 32];
    let text = Source::read(path)?.text;
    hex::decode_to_slice(text.trim(), &mut key)
        .map_err(|_| SetupError::in_file(path, "expected a key of 64 hex digits"))?;
    Ok(key)
}

/// Adds the signature as the line's last field.
pub fn sign(line: &mut Vec<u8>, key: &SigningKey) {
    line.pop();
    let signature = hex::encode(key.sign(line).to_bytes());
    line.extend([SIGNATURE_FIELD, &signature, "\"}"].concat().bytes());
}

pub fn is_signed_by(line: &[u8], key: &VerifyingKey) -> bool {
    let check = || {
        let (signed, field) = line.split_at(memchr::memmem::rfind(line, SIGNATURE_FIELD.as_bytes())?);
        let digits = field[SIGNATURE_FIELD.len()..]
            .strip_suffix(b"\"}")
            .filter(|digits| !digits.iter().any(u8::is_ascii_uppercase))?;
        key.verify_strict(signed, &Signature::from_slice(&hex::decode(digits).ok()?).ok()?).ok()
    };
    check().is_some()
}

#[derive(Clone)]
pub struct Checkpoint {
    pub seq: u64,
    pub line: Vec<u8>,
}

impl Checkpoint {
    /// Several logs may share a state folder. Each is known by where it lies from there, which survives
    /// moving both.
    pub fn kept_path(storage: &Storage) -> PathBuf {
        let [state, log] =
            [&storage.state_dir, &storage.audit_dir].map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()));
        let shared = state.components().zip(log.components()).take_while(|(a, b)| a == b).count();
        let place = format!(
            "{}:{}",
            state.components().count() - shared,
            log.components().skip(shared).collect::<PathBuf>().display()
        );
        storage.state_dir.join("checkpoints").join(format!("{}.json", &sha256_hex(place)[..16]))
    }

    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let line = without_newline(&text);
        let link =
            Link::parse(line).ok_or_else(|| io::Error::other(format!("{} holds no checkpoint", path.display())))?;
        Ok(Some(Self { seq: link.seq, line: line.to_vec() }))
    }

    /// Another process may have kept a newer one, which then stays unless `force` is set.
    pub fn keep(&self, path: &Path, force: bool) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        platform::create_private_dir(folder)?;
        let _lock = platform::lock_dir(folder)?;
        if force || Self::read(path)?.is_none_or(|kept| kept.seq < self.seq) {
            platform::replace_file(path, &[&self.line, &b"\n"[..]].concat())?;
        }
        Ok(())
    }
}
