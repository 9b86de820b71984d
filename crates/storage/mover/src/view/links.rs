//! What a staged copy does with a symbolic link: keep it, point it at the copy, or follow it.

use std::iter;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, FileType};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::View;
use crate::confine::Target;
use crate::failure::{Action, Cause, During, Fault};
use crate::folder::{Folder, Subtree};
use crate::inode::{PathAt, real_path};
use crate::warnings::Warning;

/// Which of the links that lead out of the copied tree are replaced by what they lead to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Followed {
    /// None.
    #[default]
    Nothing,
    /// Links to regular files.
    Files,
    /// Links to regular files and to folders.
    FilesAndFolders,
}

pub enum LinkAction {
    /// The copy is a link with this text.
    Link(PathBuf, Option<Warning>),
    Follow(Box<Target>),
}

impl View {
    /// What the copy does with `link`, which lies in `folder`.
    pub fn link_action(&self, folder: &Folder, link: PathAt) -> Result<LinkAction, Fault> {
        let text = link.read_link().during(Action::Read)?;
        let Some(root) = &self.root else { return Ok(LinkAction::Link(text, None)) };
        let target = match root.trace(link) {
            Ok(target) => target,
            Err(cause) if cause.is_broken_link() => {
                return Ok(LinkAction::Link(text, Some(Warning::Broken)));
            }
            Err(Cause::System(Errno::ACCESS)) => {
                return Ok(LinkAction::Link(text, Some(Warning::Unreadable)));
            }
            Err(cause) => return Err(Action::Read.because(cause)),
        };
        let here = folder.path();
        let top = subtrees(folder).next().map_or(Path::new(""), |subtree| &subtree.path);
        let is_folder = target.status.is_folder();
        let stays_inside =
            resolve_beneath(top, &here, &text).is_some_and(|path| self.selects(&path, is_folder));
        if stays_inside && target.links == 1 {
            return Ok(LinkAction::Link(text, None));
        }

        // A link to another link of the copy is right once that one is.
        let next = root.trace_once(link).during(Action::Read)?;
        let next = self.find_in_copy(folder, &next, is_folder);
        if stays_inside && next.is_some() {
            return Ok(LinkAction::Link(text, None));
        }
        let is_doomed = text.is_absolute() && root.is_temporary() && root.holds(&target);
        let in_copy = next.or_else(|| self.find_in_copy(folder, &target, is_folder));
        if let Some(path) = in_copy.filter(|_| self.followed != Followed::Nothing || is_doomed) {
            return Ok(LinkAction::Link(relative(&here, &path), None));
        }

        let is_wanted = match target.status.kind {
            FileType::RegularFile => self.followed != Followed::Nothing,
            FileType::Directory => self.followed == Followed::FilesAndFolders,
            _ => false,
        };
        let warning = if !is_wanted || !root.holds(&target) {
            (is_doomed || text.is_relative()).then_some(Warning::LeftBehind)
        } else if !target.is_trusted() {
            Some(Warning::Untrusted)
        } else if target.at().allows(Access::READ_OK).is_err() {
            Some(Warning::Unreadable)
        } else if is_folder && would_loop(&target, folder) {
            Some(Warning::Loop)
        } else {
            return Ok(LinkAction::Follow(target.into()));
        };
        Ok(LinkAction::Link(text, warning))
    }

    /// Where the copy has `target`, from its top.
    fn find_in_copy(&self, folder: &Folder, target: &Target, is_folder: bool) -> Option<PathBuf> {
        let real = real_path(&target.folder).ok()?.join(&target.name);
        let mut paths = subtrees(folder)
            .filter_map(|subtree| Some(subtree.path.join(real.strip_prefix(&subtree.real).ok()?)));
        paths.find(|path| self.selects(path, is_folder))
    }
}

/// The subtrees that `folder` lies in, from the innermost outwards.
fn subtrees(folder: &Folder) -> impl Iterator<Item = &Subtree> {
    iter::successors(folder.place.subtree.as_deref(), |subtree| subtree.outer.as_deref())
}

/// Whether a walk through `target` would come to `folder` again.
fn would_loop(target: &Target, folder: &Folder) -> bool {
    real_path(&target.folder)
        .map_or(true, |real| subtrees(folder).any(|it| it.real.starts_with(&real)))
}

/// What `text` spells in the folder `here`, unless it leaves `top` on the way.
fn resolve_beneath(top: &Path, here: &Path, text: &Path) -> Option<PathBuf> {
    let mut path = here.to_owned();
    for component in text.components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::CurDir => {}
            Component::ParentDir if path != top => drop(path.pop()),
            _ => return None,
        }
    }
    Some(path)
}

/// The text of a link from the folder `here` to `path`.
fn relative(here: &Path, path: &Path) -> PathBuf {
    let shared = here.iter().zip(path).take_while(|(ours, theirs)| ours == theirs).count();
    let up = here.iter().skip(shared).map(|_| "..".as_ref());
    let text: PathBuf = up.chain(path.iter().skip(shared)).collect();
    if text.as_os_str().is_empty() { ".".into() } else { text }
}
