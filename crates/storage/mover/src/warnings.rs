//! What the user should know of a copy that succeeds, and a bounded record of it.

use std::path::{Path, PathBuf};

use crate::failure::shorten;

const WARNINGS_NAMED: usize = 5;

/// Each completes a sentence that starts with a path.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error("is a dangling link: what it names does not exist")]
    Broken,
    #[error("is left as a dangling link: what it leads to is not part of the copy")]
    LeftBehind,
    #[error("is left as a link, and may dangle: the user may not read what it leads to")]
    Unreadable,
    #[error(
        "is left as a link, and may dangle: others can write its folder, and neither the user nor the owner of what it leads to made it"
    )]
    Untrusted,
    #[error("is left as a link, and may dangle: following it would loop")]
    Loop,
    #[error("was not searched for matches: it is another user's, and closed to this one")]
    Unsearched,
    #[error(
        "was not searched for matches: it is a link that leaves the file system, or that the user may not follow"
    )]
    Unfollowed,
    #[error("is left out: an object store holds only files, and links that lead to files")]
    NotAnObject,
}

#[derive(Clone, Debug, Default)]
pub struct Warnings {
    named: Vec<String>,
    count: usize,
}

impl Warnings {
    /// `text` is that of the link at `path`.
    pub fn record(&mut self, kind: Warning, path: impl FnOnce() -> PathBuf, text: Option<&Path>) {
        self.count += 1;
        if self.named.len() < WARNINGS_NAMED {
            let text = text.map(|text| format!(" -> {}", shorten(text))).unwrap_or_default();
            self.named.push(format!("{}{text} {kind}", shorten(&path())));
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let more = Some(self.count - self.named.len()).filter(|&more| more > 0);
        let more = more.map(|more| format!("and {more} more like these, of {} in all", self.count));
        self.named.iter().cloned().chain(more).collect()
    }
}
