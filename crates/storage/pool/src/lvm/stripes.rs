//! Choosing the physical volumes that a logical volume is striped over.

use std::cmp::Reverse;

use crate::lvm_report::PhysicalVolume;

/// LVM's own limit.
const MOST_STRIPES: usize = 128;

#[derive(Debug, PartialEq)]
pub struct Layout<'a> {
    pub stripes: usize,
    /// In all. The stripes are of one size, so this may be a little more than was asked for.
    pub extents: u64,
    pub devices: Vec<&'a str>,
}

/// Every way to lay out `extents`, the widest first. The last has a single stripe, which may run
/// on from one device to the next, so there is one whenever the group has the room.
pub fn layouts(physical: &[PhysicalVolume], extents: u64) -> Vec<Layout<'_>> {
    let mut open: Vec<_> = physical.iter().filter(|volume| volume.free_extents() > 0).collect();
    open.sort_by_key(|volume| Reverse(volume.free_extents()));
    let devices = |count: usize| open[..count].iter().map(|v| v.device.as_str()).collect();

    let widest = open.len().min(MOST_STRIPES).min(extents.try_into().unwrap_or(usize::MAX));
    let striped = (2..=widest).rev().filter_map(|stripes| {
        let each = extents.div_ceil(stripes as u64);
        let layout =
            || Layout { stripes, extents: each * stripes as u64, devices: devices(stripes) };
        (open[stripes - 1].free_extents() >= each).then(layout)
    });
    let has_room = open.iter().map(|volume| volume.free_extents()).sum::<u64>() >= extents;
    striped
        .chain(has_room.then(|| Layout { stripes: 1, extents, devices: devices(open.len()) }))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn group(free: &[u64]) -> Vec<PhysicalVolume> {
        let each = free.iter().enumerate().map(|(index, &extents)| PhysicalVolume {
            device: index.to_string(),
            flags: "a--".into(),
            extents,
            ..PhysicalVolume::default()
        });
        each.collect()
    }

    #[test]
    fn a_volume_is_striped_over_as_many_as_have_room() {
        let mut physical = group(&[10, 100, 0, 90, 500]);
        physical[4].flags = "u--".into();
        let cases: [(u64, usize, u64, &[&str]); 4] = [
            (29, 3, 30, &["1", "3", "0"]),
            (31, 2, 32, &["1", "3"]),
            (181, 1, 181, &["1", "3", "0"]),
            (1, 1, 1, &["1", "3", "0"]),
        ];
        for (asked, stripes, extents, devices) in cases {
            let expected = Layout { stripes, extents, devices: devices.into() };
            assert_eq!(layouts(&physical, asked)[0], expected);
        }
    }

    proptest! {
        #[test]
        fn all_the_free_space_can_be_had_and_no_more(
            free in prop::collection::vec(0..50u64, 1..6),
            asked in 1..200u64,
        ) {
            let physical = group(&free);
            let found = layouts(&physical, asked);
            let exact = found.iter().any(|layout| layout.extents == asked);
            prop_assert_eq!(exact, asked <= free.iter().sum());
            for layout in found.iter().filter(|layout| layout.stripes > 1) {
                let each = layout.extents / layout.stripes as u64;
                prop_assert!(layout.extents >= asked);
                prop_assert!(layout.devices.iter().all(|d| free[d.parse::<usize>().unwrap()] >= each));
            }
        }
    }
}
