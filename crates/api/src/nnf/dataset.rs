use super::MovementEnd;
use crate::macros::model;

model! {
    /// What a copy does for a cached dataset. With a destination it fills that volume, and without
    /// one it only lists the source.
    pub struct DatasetStep {
        optional {
            /// The groups that the source is published to.
            groups: Vec<u32>,
            /// A volume with an earlier version, from which unchanged files are taken.
            previous: Option<MovementEnd>,
            /// What the volume is to hold. A fill reports the same only if it does.
            listed: Option<DatasetFindings>,
        }
    }

    /// What listing a dataset's source has found.
    pub struct DatasetFindings {
        optional {
            /// A hash of its names and of their files' versions, in hexadecimal.
            fingerprint: String,
            /// How many files and links it has.
            files: u64,
            /// Their lengths together.
            bytes: u64,
            /// The capacity of a file system that can hold them.
            capacity: u64,
            /// The first of the step's groups that the user is in.
            group: Option<u32>,
        }
    }
}
