//! Dividing one copy among nodes that cannot talk to each other. This decides; it touches no file.
//!
//! Every node goes through all the folders, and copies the files whose paths fall to its share.
//! Afterwards one node resumes the whole copy, which adds links and the folders' attributes, makes
//! up for whatever a share left undone, and gives the drafts their names. So the shares bring speed,
//! and nothing rests on them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ranges::RANGE_BYTES;

/// To slice a file every node has to look at it. That is kept to narrow folders near the top,
/// where a few files may be the whole copy.
const SLICED_DEPTH: usize = 2;
const SLICED_WIDTH: usize = 256;

/// One node's place in a divided copy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Split {
    /// Tells this copy from others that write to the same place.
    pub copy: u32,
    /// How many shares there are.
    pub shares: u32,
    /// The share to copy, or `None` to finish the copy after they have all ended.
    pub own: Option<u32>,
}

impl Split {
    /// Whether the file or slice with this number falls to this node's share.
    pub(crate) fn takes(self, number: u64) -> bool {
        number.checked_rem(self.shares.into()) == self.own.map(u64::from)
    }

    /// The slices of a file, if it is large enough to have several.
    pub(crate) fn slices(self, length: u64) -> Vec<Range<u64>> {
        let count = (length / RANGE_BYTES).min(self.shares.into());
        if count < 2 {
            return Vec::new();
        }
        let (each, spare) = (length / RANGE_BYTES / count, length / RANGE_BYTES % count);
        let start =
            |n: u64| if n < count { (n * each + n.min(spare)) * RANGE_BYTES } else { length };
        (0..count).map(|n| start(n)..start(n + 1)).collect()
    }
}

/// Whether large files are sliced in a folder that has `width` names, if that is known yet.
pub fn is_sliced(depth: usize, width: Option<usize>) -> bool {
    may_hold_drafts(depth) && width.is_some_and(|width| width <= SLICED_WIDTH)
}

pub fn may_hold_drafts(depth: usize) -> bool {
    depth <= SLICED_DEPTH
}

/// A hash that is the same on every node that runs the same build, with room to count on from.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() >> 1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn slices_are_even_cover_the_file_and_each_fall_to_one_share(
            length in 2 * RANGE_BYTES..1 << 44,
            shares in 2..100_u32,
            name: u8,
        ) {
            let slices = Split { copy: 0, shares, own: None }.slices(length);
            prop_assert_eq!((slices[0].start, slices[slices.len() - 1].end), (0, length));
            prop_assert!(slices.windows(2).all(|pair| pair[0].end == pair[1].start));
            let mut takers = Vec::new();
            for (slice, number) in slices.iter().zip(digest(name)..) {
                prop_assert!((slice.end - slice.start).abs_diff(slices[0].end) <= RANGE_BYTES);
                let takes = |&own: &u32| Split { copy: 0, shares, own: Some(own) }.takes(number);
                let own: Vec<_> = (0..shares).filter(takes).collect();
                prop_assert!(own.len() == 1 && !takers.contains(&own));
                takers.push(own);
            }
        }
    }
}
