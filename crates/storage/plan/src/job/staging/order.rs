//! Which copies must not run at the same time, and which of a job's own goes first. It is pure.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use warren_directive::copy::Copy;

/// Where a copy may write. Only the node knows which of the places it is, as that depends on what
/// kind of thing the source is and on what is at the destination.
#[derive(Debug, Default)]
pub struct Footprint(BTreeSet<PathBuf>);

impl Footprint {
    /// `source` is a path within its storage, or nothing for a pattern. `between` is the folders
    /// that are put between the destination and the copy.
    pub fn add(&mut self, source: Option<&str>, destination: &str, between: &Path) {
        let name = source.and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let folder = Path::new(destination);
        self.0.insert(folder.join(between).join(name));
        if let Some((parent, last)) = folder.parent().zip(folder.file_name())
            && !name.is_empty()
            && !destination.ends_with('/')
        {
            self.0.insert(parent.join(between).join(last));
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let lies_in = |inner: &Self, outer: &Self| {
            inner.0.iter().flat_map(|path| path.ancestors()).any(|above| outer.0.contains(above))
        };
        lies_in(self, other) || lies_in(other, self)
    }

    fn of(copy: &Copy) -> Self {
        let (source, destination) = (copy.source.path(), copy.destination.path());
        let mut footprint = Self::default();
        let destination = if destination.is_empty() { "/" } else { destination };
        footprint.add(Some(source).filter(|_| copy.pattern.is_empty()), destination, Path::new(""));
        footprint
    }
}

/// A job's copies of one direction in the order in which to take them up, each with the earlier
/// ones that have to end first: those that fill its source, and those that land where it does.
pub fn sequence<'a>(copies: &[(usize, &'a Copy)]) -> Vec<(usize, &'a Copy, Vec<usize>)> {
    let fills = |first: &Copy, then: &Copy| {
        first.destination.directive().is_some_and(|it| then.source.directive() == Some(it))
    };
    let mut sorted = copies.to_vec();
    sorted.sort_by_key(|(_, copy)| !copies.iter().any(|(_, other)| fills(copy, other)));
    let footprints = Vec::from_iter(sorted.iter().map(|(_, copy)| Footprint::of(copy)));
    let each = sorted.iter().enumerate().map(|(position, &(index, copy))| {
        let earlier = sorted[..position].iter().zip(&footprints).filter(|((_, other), theirs)| {
            let is_same_root = other.destination.directive() == copy.destination.directive();
            fills(other, copy) || (is_same_root && theirs.overlaps(&footprints[position]))
        });
        (index, copy, earlier.map(|((index, _), _)| *index).collect())
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use warren_directive::Directives;
    use warren_directive::copy::Direction;

    use super::*;

    #[test]
    fn copies_overlap_if_they_could_write_one_file() {
        let footprint = |sketch: &str| {
            let [source, destination, between] = Vec::from_iter(sketch.split(' '))[..] else {
                panic!()
            };
            let mut footprint = Footprint::default();
            footprint.add(Some(source).filter(|it| *it != "*"), destination, Path::new(between));
            footprint
        };
        let cases = [
            ("/r /out/ n-0", "/r /out/ n-0", true),
            ("/r /out/ n-0", "/r /out/ n-1", false),
            ("/r /out/ n-0", "/s /out/ n-0", false),
            ("/r /out/ n-0", "/ /out/ n-0", true),
            ("/r /out/ n-0", "* /out n-0", true),
            ("/r /out/ n-0", "/s /out/r n-0", true),
            ("/r /out n-0", "/s /out n-0", true),
            ("/r /out/ n-0", "/ /out/ ", true),
            ("/r /out/ task-1/n-0", "/r /out/ task-2/n-0", false),
            ("/r /out/ ", "/r /outer/ ", false),
        ];
        for (one, other, expected) in cases {
            assert_eq!(footprint(one).overlaps(&footprint(other)), expected, "{one} and {other}");
        }
    }

    #[test]
    fn a_copy_waits_for_what_fills_its_source_or_lands_in_its_place() {
        let lines = [
            "jobdw type=xfs capacity=1GB name=aa",
            "jobdw type=xfs capacity=1GB name=bb",
            "copy_in source=$DW_JOB_bb/x destination=$DW_JOB_aa",
            "copy_in source=/one/config destination=$DW_JOB_aa",
            "copy_in source=/two/config destination=$DW_JOB_aa/",
            "copy_in source=/config destination=$DW_JOB_bb",
        ];
        let job = Directives::new(lines.map(|it| format!("#DW {it}")).into(), Default::default());
        let sequence = sequence(&Vec::from_iter(job.copies(Direction::In)));
        let sketch =
            Vec::from_iter(sequence.into_iter().map(|(index, _, earlier)| (index, earlier)));
        assert_eq!(sketch, [(5, vec![]), (2, vec![5]), (3, vec![]), (4, vec![3])]);
    }
}
