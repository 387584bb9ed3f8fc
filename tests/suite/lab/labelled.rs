//! Measures redaction on text whose secrets are marked with ⟦ and ⟧.

use std::path::Path;

use sshgate::redact::Redactor;

#[derive(Debug, Default)]
pub struct Score {
    pub secrets: usize,
    /// Each line with a secret of which some part is left.
    pub leaked: Vec<String>,
    pub other_lines: usize,
    pub damaged: Vec<String>,
}

impl Score {
    /// Of all files in a folder, each redacted whole.
    pub fn of_folder(folder: &Path) -> Self {
        let mut score = Self::default();
        let files = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
        for file in files.filter(|file| file.file_type().is_file()) {
            match std::fs::read_to_string(file.path()) {
                Ok(text) if !text.contains('\0') => score.add(&text),
                _ => {}
            }
        }
        score
    }

    fn add(&mut self, marked: &str) {
        let text = marked.replace(['⟦', '⟧'], "");
        let hidden = Redactor::default().spans(text.as_bytes());
        let mut is_hidden = vec![false; text.len()];
        hidden.into_iter().for_each(|span| is_hidden[span].fill(true));
        let mut at = 0;
        for line in marked.split_inclusive('\n') {
            let start = at;
            for (place, piece) in line.split(['⟦', '⟧']).enumerate() {
                if place % 2 == 1 {
                    self.secrets += 1;
                    self.leaked.extend(is_hidden[at..at + piece.len()].contains(&false).then(|| line.to_owned()));
                }
                at += piece.len();
            }
            // A key's armour goes with the key.
            let is_armour = ["-----", "Proc-Type:", "DEK-Info:", "Private-Lines:"].iter().any(|it| line.contains(it));
            let is_key_armour = is_armour
                && line
                    .trim_end()
                    .ends_with(|c: char| c == '-' || c.is_ascii_alphanumeric() && !c.is_ascii_lowercase());
            if !line.contains('⟦') && !line.trim().is_empty() && !is_key_armour {
                self.other_lines += 1;
                self.damaged.extend(is_hidden[start..at].contains(&true).then(|| line.to_owned()));
            }
        }
    }
}
