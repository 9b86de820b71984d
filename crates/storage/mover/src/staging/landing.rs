//! Where a staged copy lands. This decides; it touches no file.

use std::ffi::OsStr;

/// A path beneath a root, as a person wrote it.
#[derive(Clone, Debug)]
pub struct UserPath<'a> {
    pub names: Vec<&'a str>,
    /// Whether the path ends in `/`, `.` or `..`, and so can only mean a folder.
    pub ends_in_slash: bool,
}

impl<'a> UserPath<'a> {
    pub fn parse(path: &'a str) -> Self {
        let names = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let last = path.rsplit('/').next();
        Self { names, ends_in_slash: !path.is_empty() && matches!(last, Some("" | "." | "..")) }
    }

    /// The names of the parent folder, and the last name. The root has no last name.
    pub fn split(&self) -> (&[&'a str], Option<&'a str>) {
        self.names.split_last().map_or((&[], None), |(last, parent)| (parent, Some(last)))
    }
}

/// What is at the destination, after following links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing, or nothing that can be seen.
    Nothing,
    /// Anything but a folder.
    File,
    /// A folder.
    Folder,
}

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub source: UserPath<'a>,
    pub source_is_folder: bool,
    /// The last name in the path of the source's root, unless that is `/`.
    pub source_root_name: Option<&'a OsStr>,
    pub destination: UserPath<'a>,
    pub found: Found,
    pub subfolder: Option<&'a str>,
    pub diversion: Option<&'a str>,
    pub index_directory: Option<&'a str>,
    /// Whether the index directory is left out. A diversion has it all the same, as it may be the
    /// job's other computes that were in the way.
    pub merges: bool,
    pub create_destination: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Landing<'a> {
    /// The way from the destination's root to the folder that takes the copy.
    pub folder: Vec<&'a str>,
    /// How many names at the start of `folder` lead to the destination and its subfolder.
    pub given: usize,
    /// Whether the next one is a diversion's.
    pub is_diverted: bool,
    /// How many names at the end of `folder` may be created.
    pub creatable: usize,
    /// The copy's name in that folder, or `None` if the folder itself becomes the copy.
    pub name: Option<&'a OsStr>,
}

/// Returns `None` if a folder would have to land on a file.
pub fn plan<'a>(request: &Request<'a>) -> Option<Landing<'a>> {
    let &Request { source_is_folder, found, index_directory, create_destination, .. } = request;
    if source_is_folder && found == Found::File {
        return None;
    }
    // With an index directory, every compute must reach the same answer whether or not another
    // has made the destination by now. Only the rules for creating it give that.
    let may_be_new_folder = create_destination || index_directory.or(request.subfolder).is_some();
    let (parent, last) = request.destination.split();

    let (mut folder, name) = if found == Found::Folder
        || may_be_new_folder && (source_is_folder || request.destination.ends_in_slash)
    {
        (request.destination.names.clone(), source_name(request))
    } else if source_is_folder {
        (request.destination.names.clone(), None)
    } else {
        (parent.to_vec(), last.map(OsStr::new))
    };
    folder.extend(request.subfolder);
    let (given, is_diverted) = (folder.len(), request.diversion.is_some());
    let index_directory = index_directory.filter(|_| !request.merges || is_diverted);
    folder.extend(request.diversion.into_iter().chain(index_directory));
    let must_exist = if create_destination { 0 } else { parent.len() };
    Some(Landing { creatable: folder.len() - must_exist, folder, given, is_diverted, name })
}

/// The name that the source keeps inside a folder, or `None` if only its contents go there.
fn source_name<'a>(request: &Request<'a>) -> Option<&'a OsStr> {
    match request.source.split() {
        _ if request.source.ends_in_slash => None,
        (_, Some(last)) => Some(OsStr::new(last)),
        // The index directory already is the name of a whole per-compute allocation.
        (_, None) if request.index_directory.is_some() => None,
        (_, None) => request.source_root_name,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::Found::{File, Folder, Nothing};
    use super::*;

    /// A source is a file if its last name is `f`.
    fn request<'a>(
        source: &'a str,
        destination: &'a str,
        found: Found,
        index_directory: Option<&'a str>,
        create_destination: bool,
    ) -> Request<'a> {
        Request {
            source: UserPath::parse(source),
            source_is_folder: !source.ends_with('f'),
            source_root_name: Some(OsStr::new("M")),
            destination: UserPath::parse(destination),
            found,
            subfolder: None,
            diversion: None,
            index_directory,
            merges: false,
            create_destination,
        }
    }

    /// Brackets mark the folders that may be created.
    fn sketch(request: &Request) -> String {
        let Some(Landing { folder, creatable, name, .. }) = plan(request) else {
            return "clash".to_owned();
        };
        let (existing, new) = folder.split_at(folder.len() - creatable);
        let existing = existing.iter().map(|name| name.to_string());
        let new = new.iter().map(|name| format!("[{name}]"));
        let name = name.map(|name| name.display().to_string());
        existing.chain(new).chain(name).collect::<Vec<_>>().join("/")
    }

    fn check(create: bool, cases: &[(&str, &str, Found, &str, &str)]) {
        for &(source, destination, found, shared, per_compute) in cases {
            for (index, expected) in [(None, shared), (Some("X"), per_compute)] {
                let request = request(source, destination, found, index, create);
                assert_eq!(sketch(&request), expected, "{request:?}");
            }
        }
    }

    #[test]
    fn a_destination_that_may_be_created_never_renames_a_folder() {
        let cases = [
            ("f", "D", Folder, "[D]/f", "[D]/[X]/f"),
            ("f", "", Folder, "f", "[X]/f"),
            ("f", "P/D/", Nothing, "[P]/[D]/f", "[P]/[D]/[X]/f"),
            ("f", "D/.", Nothing, "[D]/f", "[D]/[X]/f"),
            ("f", "D/n", Nothing, "[D]/n", "[D]/[X]/n"),
            ("f", "D/n", File, "[D]/n", "[D]/[X]/n"),
            ("p/d", "D", Nothing, "[D]/d", "[D]/[X]/d"),
            ("d", "D/", Folder, "[D]/d", "[D]/[X]/d"),
            ("X", "D", Folder, "[D]/X", "[D]/[X]/X"),
            ("d/", "D", Nothing, "[D]", "[D]/[X]"),
            ("d/.", "D", Folder, "[D]", "[D]/[X]"),
            ("d/..", "D", Folder, "[D]", "[D]/[X]"),
            ("", "D", Nothing, "[D]/M", "[D]/[X]"),
            ("/", "D", Nothing, "[D]", "[D]/[X]"),
            ("/", "/", Folder, "", "[X]"),
            ("d", "n", File, "clash", "clash"),
            ("d/", "n", File, "clash", "clash"),
        ];
        check(true, &cases);
    }

    #[test]
    fn otherwise_the_parent_must_exist_and_computes_still_stay_apart() {
        let cases = [
            ("f", "P/D", Folder, "P/[D]/f", "P/[D]/[X]/f"),
            ("f", "P/D/", Nothing, "P/D", "P/[D]/[X]/f"),
            ("f", "P/n", Nothing, "P/n", "P/[X]/n"),
            ("d", "P/D", Folder, "P/[D]/d", "P/[D]/[X]/d"),
            ("d", "P/D", Nothing, "P/[D]", "P/[D]/[X]/d"),
            ("d/", "P/D", Nothing, "P/[D]", "P/[D]/[X]"),
            ("d", "n", File, "clash", "clash"),
        ];
        check(false, &cases);
    }

    #[test]
    fn merged_computes_share_a_landing_unless_they_are_diverted() {
        for (source, diversion, expected) in
            [("d", None, "[D]/d"), ("", None, "[D]"), ("d", Some("job"), "[D]/[job]/[X]/d")]
        {
            let apart = request(source, "D", Nothing, Some("X"), true);
            assert_eq!(sketch(&Request { merges: true, diversion, ..apart }), expected);
        }
    }

    fn path() -> impl Strategy<Value = String> {
        prop::collection::vec(select(&["", ".", "..", "d", "f", "X"]), 0..5)
            .prop_map(|names| names.join("/"))
    }

    proptest! {
        #[test]
        fn computes_never_share_a_landing(
            source in path(),
            destination in path(),
            found in select(&[Nothing, File, Folder]),
            create: bool,
        ) {
            let plan_for = |index| plan(&request(&source, &destination, found, Some(index), create));
            let (first, second) = (plan_for("node-0"), plan_for("node-1"));
            prop_assert_eq!(first.is_some(), second.is_some());
            if let (Some(first), Some(second)) = (first, second) {
                prop_assert_eq!(first.folder.last(), Some(&"node-0"));
                prop_assert_eq!(second.folder.last(), Some(&"node-1"));
                prop_assert!(first.creatable > 0);
            }
        }

        #[test]
        fn a_second_run_lands_where_the_first_did(
            source in path(),
            destination in path(),
            (index, create) in select(&[(None, true), (Some("X"), true), (Some("X"), false)]),
        ) {
            let before = request(&source, &destination, Nothing, index, create);
            let first = plan(&before).unwrap();
            let made_it = first.folder.starts_with(&before.destination.names);
            let found = if made_it { Folder } else { File };
            prop_assume!(!before.destination.names.is_empty() && before.destination.names.last() != Some(&"X"));
            prop_assert_eq!(plan(&Request { found, ..before }), Some(first));
        }
    }
}
