//! Where a staged copy lands if another program makes it. This decides; it touches no file.

use std::ffi::OsStr;

use super::landing::{Found, Landing, plan};
use super::{Confined, Staging};
use crate::results::Results;

/// The paths for a program that copies as dcp does, so that it lands where the engine would.
#[derive(Debug)]
pub struct CommandPaths {
    /// The folder that the destination lies in.
    pub parent: Confined,
    /// The folder to make before the program runs.
    pub folder: Confined,
    /// The program's destination.
    pub target: Confined,
    /// Where the source lands if `target` is a folder.
    pub inside_target: Confined,
}

impl Staging {
    /// The paths, given what is `found` at the destination. Gives nothing if a folder would have to
    /// be made inside a file.
    pub fn command_paths(&self, source_is_folder: bool, found: Found) -> Option<CommandPaths> {
        let diversion = self.results.as_ref().and_then(Results::diverted_into);
        let mut request = self.request(found, source_is_folder, diversion.as_deref());
        // The folder is made first, so the program never renames a folder.
        request.create_destination = true;
        // The program itself adds the name of a whole allocation, which is the index directory's.
        request.index_directory = request.index_directory.filter(|_| !self.source.path.is_empty());
        let (parent, _) = request.destination.split();
        let added = self.index_directory.as_deref().or(request.subfolder).or(request.diversion);
        let (folder, name) = match plan(&request) {
            Some(Landing { folder, name, .. }) => (folder, name),
            None if added.is_some() => return None,
            // The program reports the file that is in its way.
            None => (request.destination.names.clone(), None),
        };
        let keeps_name =
            source_is_folder || found == Found::Folder || request.destination.ends_in_slash;
        let at = |names: &[&str]| Confined { path: names.join("/"), ..self.destination.clone() };
        let (parent, mut names, folder) = (at(parent), folder.clone(), at(&folder));
        names.extend(name.filter(|_| !keeps_name).and_then(OsStr::to_str));
        let (mut target, root_name) =
            (at(&names), request.source_root_name.and_then(OsStr::to_str));
        // Without its slash, the program would replace a file that has the folder's name.
        if request.destination.ends_in_slash
            && !names.is_empty()
            && names == request.destination.names
        {
            target.path.push('/');
        }
        names.extend(
            request.source.split().1.or(root_name).filter(|_| !request.source.ends_in_slash),
        );
        Some(CommandPaths { parent, folder, target, inside_target: at(&names) })
    }
}

#[cfg(test)]
mod tests {
    use super::Found::{File, Folder, Nothing};
    use super::*;

    #[test]
    fn a_command_gets_a_folder_for_each_compute_whatever_the_paths_are_called() {
        // The last two are the folder to make and the target, without and with an index directory.
        let cases = [
            ("f", "D", Folder, "D D", "D/X D/X"),
            ("f", "P/D/", Nothing, "P/D P/D/", "P/D/X P/D/X"),
            ("f", "D/n", Nothing, "D D/n", "D/X D/X/n"),
            ("f", "n", File, " n", "X X/n"),
            ("d", "D", Nothing, "D D", "D/X D/X"),
            ("X", "D", Folder, "D D", "D/X D/X"),
            ("", "D", Nothing, "D D", "D D"),
            ("/", "", Folder, " ", "X X"),
            ("d", "n", File, "n n", "clash"),
        ];
        for (source, destination, found, shared, per_compute) in cases {
            for (index, expected) in [(None, shared), (Some("X".into()), per_compute)] {
                let mut staging = Staging { index_directory: index, ..Staging::default() };
                (staging.source.path, staging.destination.path) =
                    (source.into(), destination.into());
                let paths = staging.command_paths(source != "f", found);
                let outcome = paths.map(|it| format!("{} {}", it.folder.path, it.target.path));
                assert_eq!(
                    outcome.as_deref().unwrap_or("clash"),
                    expected,
                    "{source} to {destination}"
                );
            }
        }
    }
}
