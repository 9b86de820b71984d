//! Which folder to make for a profile's command, and what to give it as its destination. The
//! command is taken to copy as dcp does, so that data lands where the built-in engine puts it.

use warren_mover::Staging;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Absent,
    File,
    Folder,
    Other,
}

impl Kind {
    pub fn from_stat(answer: &str) -> Self {
        match answer.to_lowercase() {
            answer if answer.contains("directory") => Self::Folder,
            answer if answer.contains("file") && !answer.contains("special") => Self::File,
            _ => Self::Other,
        }
    }
}

pub fn tells_of_absence(complaint: &str) -> bool {
    complaint.to_lowercase().contains("no such file or directory")
}

/// Paths beneath the destination's root.
#[derive(Debug, PartialEq)]
pub struct Landing {
    pub folder: String,
    pub target: String,
    /// Where the top of the copy may come to lie.
    pub arrivals: [String; 2],
}

/// Returns `None` if the index directory would have to be made inside a file, or the results'
/// own folders would.
pub fn plan(staging: &Staging, source: Kind, found: Kind) -> Option<Landing> {
    let (path, index) = (staging.destination.path.as_str(), staging.index_directory.as_deref());
    let results = staging.results.clone().unwrap_or_default();
    let between = join(
        &results.subfolder.clone().unwrap_or_default(),
        &results.diverted_into().unwrap_or_default(),
    );
    if (source, found) == (Kind::Folder, Kind::File) && (index.is_some() || !between.is_empty()) {
        return None;
    }
    let names_file = found == Kind::File || found != Kind::Folder && !path.ends_with('/');
    // A whole allocation is a folder with the index directory's name.
    let added =
        &join(&between, index.filter(|_| !staging.source.path.is_empty()).unwrap_or_default());
    let (folder, target) = if source == Kind::File && names_file {
        let folder = join(parent(path), added);
        (folder.clone(), join(&folder, last_name(path)))
    } else {
        (join(path, added), join(path, added))
    };
    let name = match staging.source.path.as_str() {
        "" => staging.source.root.file_name().unwrap_or_default().to_string_lossy(),
        path => last_name(path).into(),
    };
    Some(Landing { folder, arrivals: [target.clone(), join(&target, &name)], target })
}

pub fn parent(path: &str) -> &str {
    path.trim_end_matches('/').rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Empty after a trailing slash.
fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn join(folder: &str, name: &str) -> String {
    match (folder.trim_end_matches('/'), name) {
        (_, "") => folder.into(),
        ("", _) => name.into(),
        (folder, _) => format!("{folder}/{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::{Absent, File, Folder};
    use super::*;

    #[test]
    fn each_compute_gets_a_folder_of_its_own_whatever_the_paths_are_called() {
        // The last two are the folder to make and the target, without and with an index directory.
        let cases = [
            ("f", File, "D", Folder, "D D", "D/X D/X"),
            ("f", File, "P/D/", Absent, "P/D/ P/D/", "P/D/X P/D/X"),
            ("f", File, "D/n", Absent, "D D/n", "D/X D/X/n"),
            ("f", File, "n", File, " n", "X X/n"),
            ("d", Folder, "D", Absent, "D D", "D/X D/X"),
            ("X", Folder, "D", Folder, "D D", "D/X D/X"),
            ("", Folder, "D", Absent, "D D", "D D"),
            ("/", Folder, "", Folder, " ", "X X"),
            ("d", Folder, "n", File, "n n", "clash"),
        ];
        for (source, kind, destination, found, shared, per_compute) in cases {
            for (index, expected) in [(None, shared), (Some("X".into()), per_compute)] {
                let mut staging = Staging { index_directory: index, ..Staging::default() };
                (staging.source.path, staging.destination.path) =
                    (source.into(), destination.into());
                let landing = plan(&staging, kind, found);
                let outcome =
                    landing.map_or("clash".into(), |l| format!("{} {}", l.folder, l.target));
                assert_eq!(outcome, expected, "{source} to {destination}");
            }
        }
    }
}
