//! When a job's storage may go. This is the one rule, for every scheduler and every way in which a
//! job can end. It is pure.

use warren_api::dws::{KeptReason, Unsaved};

/// How a copy of a job's results stands, over all of the job's computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    NotBegun,
    UnderWay,
    Succeeded,
    Failed,
    Cancelled,
    /// Its source does not exist.
    NoSource {
        job_wrote: bool,
    },
}

#[derive(Clone, Debug)]
pub struct CopyOut {
    /// Its directive. A copy that the running job asked for has none.
    pub directive: Option<usize>,
    /// The directive of the storage that it reads.
    pub storage: usize,
    pub progress: Progress,
    /// Whether it found no source on some compute, whatever it did on the others.
    pub lacks_a_source: bool,
    /// What went wrong, for people.
    pub message: String,
}

/// A job that is being torn down or deleted.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub has_run: bool,
    pub is_given_up: bool,
    pub copies: Vec<CopyOut>,
    /// The directives of the job's own file systems.
    pub scratch: Vec<usize>,
    /// Those of them that hold results, if a compute has lost its link to them.
    pub doubtful: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    /// Nothing may be taken apart until the copies have ended.
    Undecided,
    /// There were no results, or they were given up on purpose.
    Discarded,
    /// All storage goes but this, which may be none.
    Kept(Vec<Unsaved>),
}

pub fn decide(facts: &Facts) -> Fate {
    if facts.is_given_up || !facts.has_run {
        return Fate::Discarded;
    }
    let mut unsaved = Vec::<Unsaved>::new();
    for copy in &facts.copies {
        let reason = match copy.progress {
            Progress::UnderWay => return Fate::Undecided,
            Progress::Succeeded | Progress::NoSource { job_wrote: false } => continue,
            Progress::NoSource { job_wrote: true } => KeptReason::NoSource,
            Progress::NotBegun => KeptReason::NeverCopied,
            Progress::Failed => KeptReason::CopyFailed,
            Progress::Cancelled => KeptReason::CopyCancelled,
        };
        let (message, own) = (copy.message.clone(), copy.directive.map(|index| vec![index]));
        match unsaved.iter_mut().find(|other| other.storage == copy.storage) {
            None => unsaved.push(entry(copy.storage, reason, message).with_copies(own)),
            Some(other) => {
                other.copies =
                    other.copies.take().zip(own).map(|(earlier, own)| [earlier, own].concat());
                // A missing source decides the cure, since copying again cannot mend it.
                if reason == KeptReason::NoSource {
                    (other.reason, other.message) = (reason, message);
                }
            }
        }
    }
    // What a copy did not find may lie on other storage of the job's.
    for copy in
        facts.copies.iter().filter(|it| it.lacks_a_source && it.progress != Progress::Succeeded)
    {
        for &storage in facts.scratch.iter().filter(|&&other| other != copy.storage) {
            if unsaved.iter().all(|other| other.storage != storage) {
                let (reason, message) = (KeptReason::NoSource, copy.message.clone());
                unsaved.push(entry(storage, reason, message));
            }
        }
    }
    for &storage in &facts.doubtful {
        if unsaved.iter().all(|other| other.storage != storage) {
            let message = "what was copied may be incomplete".into();
            unsaved.push(entry(storage, KeptReason::LinkLost, message));
        }
    }
    Fate::Kept(unsaved)
}

fn entry(storage: usize, reason: KeptReason, message: String) -> Unsaved {
    Unsaved::default().with_storage(storage).with_reason(reason).with_message(message)
}

#[cfg(test)]
mod tests {
    use super::Progress::*;
    use super::*;

    /// The copies read the storages 0, 1, 0, 1 and so on.
    fn sketch(has_run: bool, is_given_up: bool, copies: &[Progress]) -> String {
        let copy = |(index, &progress)| CopyOut {
            directive: Some(index),
            storage: index % 2,
            progress,
            lacks_a_source: matches!(progress, NoSource { .. }),
            message: String::new(),
        };
        let scratch = (0..copies.len().min(2)).collect();
        let copies = copies.iter().enumerate().map(copy).collect();
        match decide(&Facts { has_run, is_given_up, copies, scratch, doubtful: Vec::new() }) {
            Fate::Kept(kept) => {
                let each =
                    kept.iter().map(|it| format!("{} {} {:?};", it.storage, it.reason, it.copies));
                each.collect::<String>().replace("Some", "")
            }
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn storage_goes_only_when_its_results_are_saved_or_given_up() {
        let wrote = |job_wrote| NoSource { job_wrote };
        let cases: [(&str, bool, bool, &[Progress], &str); 11] = [
            ("never ran", false, false, &[NotBegun], "Discarded"),
            ("no copy_out", true, false, &[], ""),
            ("all saved", true, false, &[Succeeded, Succeeded], ""),
            ("one still copying", true, false, &[Failed, UnderWay], "Undecided"),
            ("one of two failed", true, false, &[Succeeded, Failed], "1 CopyFailed ([1]);"),
            ("cancelled", true, false, &[Cancelled], "0 CopyCancelled ([0]);"),
            ("no DataOut", true, false, &[NotBegun], "0 NeverCopied ([0]);"),
            ("wrote elsewhere", true, false, &[wrote(false), Succeeded], "1 NoSource None;"),
            ("wrote nothing", true, false, &[wrote(false)], ""),
            (
                "misspelt too",
                true,
                false,
                &[Failed, Succeeded, wrote(true)],
                "0 NoSource ([0, 2]);1 NoSource None;",
            ),
            ("given up", true, true, &[UnderWay, Failed], "Discarded"),
        ];
        for (name, has_run, is_given_up, copies, expected) in cases {
            assert_eq!(sketch(has_run, is_given_up, copies), expected, "{name}");
        }
    }
}
