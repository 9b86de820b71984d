//! What a directive asks of this driver. A site may have loosened the rules that admitted it,
//! so nothing is taken for granted.

use warren_api::dws::StorageType;

use super::container::Container;
use super::context::{Context, flag, required};
use super::copy::{Copy, Direction};
use super::dataset::{self, Dataset};
use super::error::LONGEST_PERSISTENT_NAME;
pub use super::error::{Error, KEPT_PREFIX};
use super::path::{JOB_PREFIX, PERSISTENT_PREFIX};
use super::submission::Submission;
use super::{CHECKPOINT, DATASET, Directive, capacity};

/// The variable that `tmpdir=true` sets.
pub const TMPDIR: &str = "TMPDIR";

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Scratch(NewStorage),
    Create(NewStorage),
    Use(Use),
    Destroy { name: String },
    Copy(Copy),
    Dataset(Dataset),
    Container(Container),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewStorage {
    pub name: String,
    pub storage_type: StorageType,
    /// Only a Lustre management target on its own has none.
    pub bytes: Option<u64>,
    pub profile: Option<String>,
    pub requires: Vec<String>,
    /// Whether it is the job's `$TMPDIR`.
    pub is_tmpdir: bool,
    /// Whether persistent storage of this name that is smaller is to be enlarged.
    pub may_grow: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub name: String,
    pub requires: Vec<String>,
    /// The first directive that names this storage. It does the mounting for any that repeat it.
    pub first: usize,
    pub is_read_only: bool,
}

impl Request {
    /// Reads a line that makes or names storage, and so depends on no other.
    pub fn alone(line: &str) -> Result<Self, Error> {
        let context =
            Context { directives: &[], submission: &Submission::default(), is_new: false };
        Self::read(&Directive::parse(line)?, context)
    }

    pub(super) fn read(directive: &Directive, context: Context) -> Result<Self, Error> {
        match directive.command {
            "jobdw" => {
                required(directive, "capacity")?;
                let scratch = NewStorage::read(directive)?;
                let is_tmpdir =
                    |it: &&&Directive| it.command == "jobdw" && flag(it, "tmpdir") == Ok(true);
                let conflict = |problem| Err(Error::Conflict { key: "tmpdir", problem });
                match context.directives.iter().flatten().filter(is_tmpdir).count() {
                    _ if !scratch.is_tmpdir => Ok(Self::Scratch(scratch)),
                    _ if scratch.storage_type == StorageType::Raw => {
                        conflict("needs a file system")
                    }
                    2.. => conflict("can be true for only one jobdw"),
                    _ => Ok(Self::Scratch(scratch)),
                }
            }
            command @ ("create_persistent" | "destroy_persistent")
                if context.directives.len() > 1 =>
            {
                Err(Error::NotAlone(command.into()))
            }
            "create_persistent" => {
                if persistent_name(directive)?.starts_with(KEPT_PREFIX) {
                    return Err(Error::ReservedName);
                }
                NewStorage::read(directive).map(Self::Create)
            }
            "destroy_persistent" => Ok(Self::Destroy { name: persistent_name(directive)? }),
            "persistentdw" => {
                let name = persistent_name(directive)?;
                let (first, original) =
                    context.find(directive.command, &name).unwrap_or((0, directive));
                let is_read_only = flag(directive, "readonly")?;
                if flag(original, "readonly") != Ok(is_read_only) {
                    let problem = "has to be the same each time that the storage is named";
                    return Err(Error::Conflict { key: "readonly", problem });
                }
                Ok(Self::Use(Use { name, requires: requires(directive), first, is_read_only }))
            }
            "copy_in" => Copy::read(Direction::In, directive, context).map(Self::Copy),
            "copy_out" | CHECKPOINT => {
                Copy::read(Direction::Out, directive, context).map(Self::Copy)
            }
            DATASET => Dataset::read(directive, context).map(Self::Dataset),
            "container" => Container::read(directive, context).map(Self::Container),
            other => Err(Error::Unsupported(other.into())),
        }
    }

    /// The services that it asks its scheduler for.
    pub fn requires(&self) -> &[String] {
        match self {
            Self::Scratch(NewStorage { requires, .. }) | Self::Use(Use { requires, .. }) => {
                requires
            }
            _ => &[],
        }
    }

    /// The variable in which the job finds the storage of directive `index`, if it mounts any.
    pub fn variable(&self, index: usize) -> Option<String> {
        let (prefix, name) = match self {
            Self::Scratch(scratch) => (JOB_PREFIX, &scratch.name),
            Self::Use(used) if used.first == index => (PERSISTENT_PREFIX, &used.name),
            Self::Dataset(dataset) => (dataset::PREFIX, &dataset.name),
            _ => return None,
        };
        Some(format!("{prefix}{}", name.replace('-', "_")))
    }
}

impl NewStorage {
    fn read(directive: &Directive) -> Result<Self, Error> {
        Ok(Self {
            name: required(directive, "name")?.into(),
            storage_type: required(directive, "type")?.parse()?,
            bytes: directive.value("capacity").map(|it| capacity::parse_typed(&it)).transpose()?,
            profile: directive.value("profile").map(String::from),
            requires: requires(directive),
            is_tmpdir: flag(directive, "tmpdir")?,
            may_grow: flag(directive, "grow")?,
        })
    }
}

fn persistent_name(directive: &Directive) -> Result<String, Error> {
    let name = required(directive, "name")?;
    if name.len() > LONGEST_PERSISTENT_NAME { Err(Error::LongName) } else { Ok(name.into()) }
}

fn requires(directive: &Directive) -> Vec<String> {
    directive.value("requires").iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Directives;
    use crate::copy::Location;

    fn parse(line: &str) -> Result<Request, Error> {
        let scratch = "#DW jobdw type=xfs capacity=1GiB name=my-scratch".to_owned();
        let raw = "#DW jobdw type=raw capacity=1GiB name=disk".to_owned();
        let lines = vec![line.to_owned(), scratch, raw];
        Directives::new(lines, Submission::default()).request(0).cloned()
    }

    #[test]
    fn a_copy_finds_its_storage_by_the_variables_spelling() {
        let copy = parse("#DW   copy_out  source=$DW_JOB_my_scratch//a/./b/ destination=/data/x=1");
        let Ok(Request::Copy(copy)) = copy else { panic!("{copy:?}") };
        assert_eq!(copy.source, Location::Storage { directive: 1, rest: "/a/b/".into() });
        assert_eq!(copy.destination, Location::Global("/data/x=1".into()));
    }

    #[test]
    fn an_address_has_patterns_and_quotes_as_a_path_does() {
        let cases = [
            ("s3://b", "s3://b", ""),
            ("s3://b/*.h5", "s3://b", "*.h5"),
            ("s3://b/a/run*/", "s3://b/a", "run*/"),
            ("s3://b/'a [1]*'/", "s3://b/a [1]*/", ""),
        ];
        for (source, plain, pattern) in cases {
            let copy =
                parse(&format!("#DW copy_in source={source} destination=$DW_JOB_my_scratch"));
            let Ok(Request::Copy(copy)) = copy else { panic!("{copy:?}") };
            assert_eq!((copy.source.path(), &*copy.pattern), (plain, pattern));
        }
    }

    #[test]
    fn an_interval_is_read_as_people_write_it() {
        let cases = [
            ("", 600),
            ("every=90s", 90),
            ("every=1h30m", 5400),
            ("every=10min", 600),
            ("every=1.5h", 5400),
        ];
        for (every, seconds) in cases {
            let read =
                parse(&format!("#DW checkpoint source=$DW_JOB_my_scratch destination=/c {every}"));
            let Ok(Request::Copy(copy)) = read else { panic!("{read:?}") };
            assert_eq!(copy.every.map(|it| it.as_secs()), Some(seconds));
        }
    }

    #[test]
    fn mistakes_that_the_rules_let_through_are_caught_here() {
        let cases = [
            ("jobdw type=xfs capacity=0GiB name=ab", "capacity \"0GiB\" is no space at all"),
            ("jobdw type=xfs capacity=99999999TiB name=ab", "is too large"),
            ("jobdw type=ext4 capacity=1GiB name=ab", "type \"ext4\" is not one of: raw, xfs"),
            ("create_persistent type=xfs name=ab", "must be a job's only directive"),
            ("destroy_persistent name=ab", "must be a job's only directive"),
            (&format!("persistentdw name={}", "a".repeat(51)), "at most 50 characters"),
            ("copy_in source=/a destination=$DW_JOB_disk", "disk is raw storage"),
            ("copy_in source=/a destination=$DW_PERSISTENT_ab", "needs a persistentdw directive"),
            ("copy_in source=/a destination=", "put the directive in single quotes"),
            ("copy_in source=a destination=$DW_JOB_my_scratch", "is relative"),
            ("copy_in source=/a destination=$DW_JOB_my_scratch/*", "only a source can be"),
            ("copy_in source=/a destination=$DW_JOB_my_scratch links=no", "keep or follow"),
            ("copy_in source=/a destination=$DW_JOB_my_scratch optional=1", "true or false"),
            (
                "copy_in source=/a destination=$DW_JOB_other",
                "needs a jobdw directive with name=other",
            ),
            ("copy_in source=/a destination=$DW_JOB_my_scratch/a/../..", "climbs out"),
            ("copy_in source=/a\0 destination=$DW_JOB_my_scratch", "holds a NUL"),
            ("jobdw type=raw capacity=1GiB name=ab tmpdir=true", "tmpdir needs a file system"),
            (
                "copy_in source=/a destination=$DW_JOB_my_scratch exclude=a,,b",
                "patterns, with commas",
            ),
            (
                "copy_in source=/a destination=$DW_JOB_my_scratch exclude=$USER",
                "patterns, with commas",
            ),
            (
                "copy_in source=/a destination=$DW_JOB_my_scratch exclude=*.{a,b}",
                "patterns, with commas",
            ),
            ("copy_out source=$DW_JOB_my_scratch destination=/b every=10", "a time from 1s"),
            ("copy_out source=$DW_JOB_my_scratch destination=/b every=0s", "a time from 1s"),
            (
                "copy_out source=$DW_JOB_my_scratch/a destination=$DW_JOB_my_scratch/b every=1m",
                "in a global file system",
            ),
            (
                "checkpoint source=$DW_JOB_my_scratch destination=s3://b/c",
                "use copy_out with every=",
            ),
            ("copy_in source=s3://b/a//c destination=$DW_JOB_my_scratch", "an empty part"),
            ("copy_in source=s3://*/a destination=$DW_JOB_my_scratch", "s3://BUCKET/KEY, where"),
            ("copy_in source=gs://b/a destination=$DW_JOB_my_scratch", "only s3://BUCKET/KEY"),
            ("dataset name=ab source=$DW_JOB_my_scratch/a", "in a global file system"),
            ("checkpoint source=/a destination=/b", "the source of a checkpoint must be"),
            ("checkpoint source=$DW_JOB_my_scratch/*.pt destination=/b", "cannot be a pattern"),
            ("copy_in source=/a destination=/b", "the destination of a copy_in must be the job's"),
            (
                "copy_out source=/a destination=$DW_JOB_my_scratch",
                "the source of a copy_out must be",
            ),
        ];
        for (line, expected) in cases {
            let message = parse(&format!("#DW {line}")).unwrap_err().to_string();
            assert!(message.contains(expected), "{line}: {message}");
        }
    }
}
