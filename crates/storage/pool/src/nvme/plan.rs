//! The arithmetic of the `nvme` pool.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytesize::MIB;

use crate::SpaceRequest;

const MOST_DRIVES: usize = 16;
/// LVM's default. Each device gets one more, for LVM's own header.
const EXTENT: u64 = 4 * MIB;

/// The drives that `request` is spread over and its bytes on each: as many as have room for an even
/// part, those with most free space first.
pub fn spread(request: &SpaceRequest, free: &BTreeMap<String, u64>) -> Option<(Vec<String>, u64)> {
    let mut drives: Vec<_> = free.iter().collect();
    drives.sort_by_key(|(_, free)| Reverse(**free));
    (1..=drives.len().min(MOST_DRIVES)).rev().find_map(|width| {
        let each = request.each.div_ceil(width as u64).next_multiple_of(EXTENT);
        let bytes =
            each.checked_mul(request.count)?.checked_add(EXTENT)?.max(request.smallest_piece);
        let serials = || drives[..width].iter().map(|(serial, _)| (*serial).clone()).collect();
        (*drives[width - 1].1 >= bytes).then(|| (serials(), bytes))
    })
}

/// `$PERCENT_VG`, for one of `sharers` volumes in a group whose devices have these many extents.
/// LVM takes only whole percentages, and rounds each volume up to whole stripes at the cost of the
/// last. So unless a percentage is exact this is a number of extents, which `--extents` takes too.
pub fn share_of_group(extents: &[u64], sharers: usize) -> String {
    let sharers = sharers.max(1) as u64;
    let share = extents.iter().min().unwrap_or(&0) / sharers * extents.len() as u64;
    let is_exact =
        100_u64.is_multiple_of(sharers) && share * sharers == extents.iter().sum::<u64>();
    if is_exact || sharers == 1 { format!("{}%VG", 100 / sharers) } else { share.to_string() }
}

/// `$LV_SIZE`. LVM's K is 1024.
pub fn size_for_lvm(bytes: u64) -> String {
    format!("{}K", bytes.div_ceil(1024))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn drives(free: &[u64]) -> BTreeMap<String, u64> {
        free.iter().enumerate().map(|(index, free)| (format!("{index:02}"), free * MIB)).collect()
    }

    #[test]
    fn the_emptiest_drives_are_taken_and_at_most_sixteen() {
        let request = SpaceRequest { count: 1, each: 100 * MIB, ..SpaceRequest::default() };
        let pair = (vec!["02".to_owned(), "00".into()], 56 * MIB);
        assert_eq!(spread(&request, &drives(&[60, 39, 500])), Some(pair));
        assert_eq!(spread(&request, &drives(&[500; 18])).unwrap().0.len(), 16);
        assert_eq!(spread(&request, &drives(&[55, 55])), None);
        let coarse = SpaceRequest { smallest_piece: 128 * MIB, ..request };
        assert_eq!(spread(&coarse, &drives(&[60, 500])), Some((vec!["01".into()], 128 * MIB)));
    }

    #[test]
    fn a_share_is_a_percentage_only_where_that_is_exact() {
        let cases: [(&[u64], _, _); 5] = [
            (&[255, 254], 1, "100%VG"),
            (&[100, 100], 4, "25%VG"),
            (&[255, 255], 2, "254"),
            (&[99, 99], 3, "66"),
            (&[256, 256], 128, "4"),
        ];
        for (extents, sharers, expected) in cases {
            assert_eq!(share_of_group(extents, sharers), expected);
        }
        assert_eq!((size_for_lvm(1 << 30), size_for_lvm(1025)), ("1048576K".into(), "2K".into()));
    }

    proptest! {
        #[test]
        fn every_volume_of_a_reservation_gets_its_bytes(
            free in prop::collection::vec(0..100_000u64, 1..20),
            count in 1..300u64,
            each in 1..1u64 << 30,
        ) {
            let free = drives(&free);
            if let Some((serials, bytes)) = spread(&SpaceRequest { count, each, ..SpaceRequest::default() }, &free) {
                prop_assert!(serials.iter().all(|serial| free[serial] >= bytes));
                let extents = vec![(bytes - MIB) / EXTENT; serials.len()];
                let (share, total) = (share_of_group(&extents, count as usize), extents.iter().sum::<u64>());
                let share = match share.strip_suffix("%VG") {
                    Some(percent) => total * percent.parse::<u64>()? / 100,
                    None => share.parse()?,
                };
                prop_assert!(share * EXTENT >= each && share * count <= total);
                prop_assert_eq!(share % serials.len() as u64, 0);
            }
        }
    }
}
