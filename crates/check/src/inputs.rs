//! Files, folders and standard input. This is the only I/O here.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::source::{
    MAX_FILE_BYTES, Source, has_directives, is_declared_script, is_named_as_manifest,
};

/// The file at `path`, those in the folder, or standard input for `-`.
pub fn read(path: &Path) -> Vec<Source> {
    if path == Path::new("-") {
        return vec![Source { name: "<stdin>".into(), bytes: bounded(io::stdin().lock()) }];
    }
    if !path.is_dir() {
        return vec![file(path)];
    }
    let mut sources = Vec::new();
    walk(path, &mut sources);
    sources
}

fn file(path: &Path) -> Source {
    Source { name: path.display().to_string(), bytes: File::open(path).and_then(bounded) }
}

fn bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Passes over hidden names, links to folders, which could loop, and pipes, which could block.
fn walk(folder: &Path, sources: &mut Vec<Source>) {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = match entries {
        Ok(entries) => entries,
        Err(error) => {
            return sources.push(Source { name: folder.display().to_string(), bytes: Err(error) });
        }
    };
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    // kustomize's own file need not say what it is.
    let is_kustomizes =
        |path: &Path| path.file_stem() == Some("kustomization".as_ref()) && !path.is_dir();
    entries.retain(|entry| !is_kustomizes(&entry.path()));
    entries.sort_by_key(fs::DirEntry::file_name);
    for path in entries.iter().map(fs::DirEntry::path) {
        if path.is_dir() && !path.is_symlink() {
            walk(&path, sources);
        } else if is_named_as_manifest(&path) && (path.is_file() || !path.exists()) {
            sources.push(file(&path));
        } else if path.is_file() && looks_like_a_script(&path) {
            let source = Some(file(&path));
            sources.extend(source.filter(|it| it.bytes.as_deref().ok().is_none_or(has_directives)));
        }
    }
}

/// Reads only the start, since a job's folder may be full of data.
fn looks_like_a_script(path: &Path) -> bool {
    let start = File::open(path).and_then(|file| bounded(file.take(64)));
    is_declared_script(path, &start.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kustomizes_own_file_is_passed_over_but_not_a_folder_of_its_name() {
        let root = tempfile::tempdir().unwrap();
        let (folder, wanted) = (root.path().join("kustomization"), "kustomization/a.yaml");
        fs::create_dir(&folder).unwrap();
        for path in [folder.join("kustomization.yaml"), root.path().join(wanted)] {
            fs::write(path, "").unwrap();
        }
        let names = Vec::from_iter(read(root.path()).into_iter().map(|source| source.name));
        assert_eq!(names, [root.path().join(wanted).display().to_string()]);
    }
}
