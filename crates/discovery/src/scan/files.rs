//! Reading for one source, and distinguishing a file that is absent from one that cannot be read.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;

use flate2::read::GzDecoder;
use rustix::fs::RawDir;
use rustix::io::Errno;

use super::found::{Attributes, Found};
use crate::machine::{FILE_LIMIT, Machine, read_text};

/// A source's view of the machine's files. It gives `None` for all that cannot be read, and
/// remembers if that was a failure.
pub struct Files<'a> {
    machine: &'a Machine,
    failure: OnceCell<String>,
}

impl<'a> Files<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, failure: OnceCell::new() }
    }

    /// The first failure to read.
    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    pub fn is_copy(&self) -> bool {
        self.machine.is_copy()
    }

    /// A file of the kernel's that holds one short value, trimmed.
    pub fn value(&self, path: &str) -> Option<String> {
        self.or_failure(path, self.machine.open(path).and_then(read_value))
    }

    pub fn number(&self, path: &str) -> Option<i64> {
        self.value(path)?.parse().ok()
    }

    /// Those of a folder's short files that can be read, each under the name it is asked for by.
    pub fn values(&self, path: &str, names: &[&str]) -> Attributes {
        let Some(folder) = self.or_failure(path, self.machine.folder(path)) else {
            return Attributes::new();
        };
        let read = |name: &&str| match folder.open(name).and_then(read_value) {
            Ok(value) => Some((name.to_string(), value)),
            Err(error) if is_permanent(&error) => None,
            Err(error) => self.fail("read", &format!("{path}/{name}"), &error),
        };
        names.iter().filter_map(read).collect()
    }

    /// A longer file, unpacked if its name ends in `.gz`.
    pub fn text(&self, path: &str) -> Option<String> {
        let text = self.machine.open(path).and_then(|file| match path.ends_with(".gz") {
            true => read_text(GzDecoder::new(file), FILE_LIMIT),
            false => read_text(file, FILE_LIMIT),
        });
        self.or_failure(path, text)
    }

    pub fn exists(&self, path: &str) -> bool {
        self.or_failure(path, self.machine.metadata(path)).is_some()
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.or_failure(path, self.machine.metadata(path)).is_some_and(|it| it.is_dir())
    }

    /// The sorted names in a folder. One that is there has to be readable.
    pub fn list(&self, path: &str) -> Option<Vec<String>> {
        match self.machine.list(path) {
            Ok(names) => Some(names),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => self.fail("list", path, &error),
        }
    }

    /// The paths in a folder that people and programs drop files into, but for hidden ones.
    pub fn list_drop_ins(&self, folder: &str) -> Vec<String> {
        let names = self.list(folder).into_iter().flatten().filter(|name| !name.starts_with('.'));
        names.map(|name| format!("{folder}/{name}")).collect()
    }

    /// A file that was dropped into a folder. One that is there has to be readable.
    pub fn read_drop_in(&self, path: &str, limit: usize, found: &mut Found) -> Option<String> {
        let text = self.machine.metadata(path).and_then(|metadata| match metadata.is_file() {
            true => read_text(self.machine.open(path)?, limit).map(Some),
            false => Ok(None),
        });
        text.unwrap_or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::FileTooLarge => {
                found.warn(format_args!("skipped {path}: {error}"));
                None
            }
            _ => self.fail("read", path, &error),
        })
    }

    fn or_failure<T>(&self, path: &str, result: io::Result<T>) -> Option<T> {
        match result {
            Err(error) if !is_permanent(&error) => self.fail("read", path, &error),
            result => result.ok(),
        }
    }

    fn fail<T>(&self, verb: &str, path: &str, error: &io::Error) -> Option<T> {
        self.failure.get_or_init(|| format!("cannot {verb} {path}: {error}"));
        None
    }
}

/// Why a file system seems not to be at `path`, if so. Its type is not asked for, since the files
/// may be a copy.
pub fn why_unmounted(machine: &Machine, path: &str) -> Option<String> {
    let has_entries = |folder: File| {
        // Room for just a few, as /proc has one for every process.
        let mut buffer = [MaybeUninit::uninit(); 512];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(entry) = entries.next() {
            if !matches!(entry?.file_name().to_bytes(), b"." | b"..") {
                return Ok(true);
            }
        }
        Ok(false)
    };
    match machine.open(path).and_then(has_entries) {
        Ok(true) => None,
        Ok(false) => Some(format!("the machine's {path} is empty, or not mounted")),
        Err(error) => Some(format!("cannot list the machine's {path}: {error}")),
    }
}

/// sysfs hands over a whole value at once, so no second call has to find the end.
fn read_value(mut file: File) -> io::Result<String> {
    let mut buffer = [0; 1024];
    match file.read(&mut buffer)? {
        length if length == buffer.len() => Err(ErrorKind::FileTooLarge.into()),
        length => Ok(String::from_utf8_lossy(&buffer[..length]).trim().into()),
    }
}

/// Whether an error is about this file alone, and would be the same next time.
fn is_permanent(error: &io::Error) -> bool {
    let Some(code) = Errno::from_io_error(error) else {
        // Too long, or not gzip.
        return error.kind() != ErrorKind::OutOfMemory;
    };
    let absent = [Errno::NOENT, Errno::NOTDIR, Errno::ISDIR, Errno::LOOP, Errno::NAMETOOLONG];
    let private = [Errno::ACCESS, Errno::PERM];
    // The speed of a link that is down, the governor of a CPU that is offline, and so on.
    let refused =
        [Errno::INVAL, Errno::BUSY, Errno::NODEV, Errno::NXIO, Errno::NODATA, Errno::OPNOTSUPP];
    absent.contains(&code) || private.contains(&code) || refused.contains(&code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trouble_that_hides_the_answer_is_a_failure() {
        let machine = Machine::this(None);
        let answers = [Errno::NOENT, Errno::INVAL, Errno::ACCESS, Errno::BUSY, Errno::NODEV];
        let troubles = [Errno::IO, Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::STALE];
        for code in answers.into_iter().chain(troubles) {
            let files = Files::new(&machine);
            assert_eq!(files.or_failure::<()>("/sys/speed", Err(code.into())), None);
            let expected =
                troubles.contains(&code).then(|| format!("cannot read /sys/speed: {code}"));
            assert_eq!(files.failure(), expected);
        }
    }
}
