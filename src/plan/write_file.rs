use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Draft, Encoding, Planner, marks};
use crate::effect::Access;
use crate::error::{Code, Result};
use crate::facts::Question;
use crate::text::{excerpt, sha256_hex};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WriteFile {
    remote_path: String,
    content: String,
    #[serde(default)]
    overwrite: bool,
    #[serde(default)]
    append: bool,
    /// Octal, such as 0644
    mode: Option<String>,
    #[serde(default)]
    create_dirs: bool,
    /// utf-8 (default), base64, latin1…
    encoding: Option<String>,
    /// Replace the file only if this is its hash
    expect_sha256: Option<String>,
    #[serde(default)]
    sudo: bool,
}

#[derive(Debug, Default)]
pub struct Write {
    /// With its links resolved.
    pub path: String,
    pub bytes: Vec<u8>,
    pub overwrite: bool,
    pub append: bool,
    pub mode: Option<u32>,
    /// Set if missing folders are to be made, up to this one.
    pub highest_folder: Option<String>,
    /// What the file has to hold still.
    pub expected_sha256: Option<String>,
    /// What it held when it was read, if it was.
    pub old: Option<Vec<u8>>,
    /// The size of a file that it replaces, and that could not be read.
    pub unread_bytes: Option<u64>,
    pub edit: Option<Edit>,
}

#[derive(Debug)]
pub struct Edit {
    pub backup: Option<String>,
    pub is_dry_run: bool,
}

impl Planner for WriteFile {
    fn plan(&self, draft: &mut Draft) -> Result<Action> {
        let encoding = Encoding::named(self.encoding.as_deref())?;
        let bytes = encoding.encode(&self.content)?;
        marks::check_content(&bytes)?;
        let mode = parse_mode(self.mode.as_deref())?;
        let how = draft.acting(self.sudo);
        let path = draft.place(&self.remote_path, &how.with(Access::Write))?.real;
        let overwrite = self.overwrite || self.expect_sha256.is_some();

        // The approver sees a diff, and approves it for the file as it is now.
        let content = Question::Content(path.clone());
        let found = draft.facts.listings.get(&content).filter(|found| !found.entries.is_empty() && !self.append);
        let old = found.filter(|found| !found.partial).map(|found| found.content.clone());
        let unread_bytes = found.filter(|found| found.partial).map(|found| found.entries[0].size);
        if self.may_be_misread() && overwrite && !self.append {
            draft.ask(content.clone());
            self.check_encoding(old.as_deref().unwrap_or_default(), encoding)?;
        }
        draft.for_approver.extend((!self.append).then_some(content));
        if found.is_some() && !overwrite {
            return Err(super::already_exists(&path));
        }
        let (given, present) =
            (self.expect_sha256.as_ref().map(|hash| hash.to_lowercase()), old.as_ref().map(sha256_hex));
        if given.is_some() && present.is_some() && given != present {
            return Err(changed(&path));
        }
        let expected_sha256 = given.or(present);
        let highest_folder = self.create_dirs.then(|| draft.highest_folder(&path));
        Ok(Action::Write(Write {
            path,
            bytes,
            overwrite,
            append: self.append,
            mode,
            highest_folder,
            expected_sha256,
            old,
            unread_bytes,
            edit: None,
        }))
    }
}

impl WriteFile {
    /// Whether it may be the file's own text, read in another encoding than it is written in now.
    fn may_be_misread(&self) -> bool {
        self.content.contains(char::REPLACEMENT_CHARACTER)
            || (self.expect_sha256.is_some() && self.encoding.is_none() && !self.content.is_ascii())
    }

    fn check_encoding(&self, old: &[u8], encoding: Encoding) -> Result<()> {
        match encoding {
            Encoding::Text(encoding) if encoding.decode_without_bom_handling(old).1 => Err(Code::InvalidArgument
                .error(format!("the file is not {}, so this would damage its other characters", encoding.name()))
                .hint("Read and write it with its `encoding`, such as latin1, or use edit-file.")),
            _ => Ok(()),
        }
    }
}

pub fn changed(path: &str) -> crate::error::Error {
    Code::FileChanged
        .error(format!("{} has changed since it was read, so it was left as it is", excerpt(path)))
        .hint("Read it again.")
}

impl Write {
    pub fn is_dry_run(&self) -> bool {
        self.edit.as_ref().is_some_and(|edit| edit.is_dry_run)
    }

    /// Where the old content is to be kept.
    pub fn backup(&self) -> Option<&str> {
        self.edit.as_ref()?.backup.as_deref()
    }
}

pub(super) fn parse_mode(mode: Option<&str>) -> Result<Option<u32>> {
    let parse = |text: &str| u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o1777);
    let refusal = || Code::InvalidArgument.error("`mode` is an octal string such as \"0644\", without set-id bits");
    mode.map(|text| parse(text).ok_or_else(refusal)).transpose()
}
