//! Saving and restoring generations.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use warren_mover::checkpoint::{Checkpoint, Saved};
use warren_mover::{Error, Progress, Staging};

use crate::support::{Scratch, Writer, moment_apart};

fn job(name: &str, resumed: u32) -> Checkpoint {
    let (job, diversion_folder) = (name.into(), format!("job-{name}"));
    Checkpoint { job, diversion_folder, round: 1, ranks: 1, resumed, ..Checkpoint::default() }
}

/// Between the state `from/state` and the folder `to/ckpt`.
fn ends(scratch: &Scratch) -> Staging {
    scratch.staging("state", "ckpt/")
}

fn save(scratch: &Scratch, job: &Checkpoint) -> Saved {
    job.save(&ends(scratch), &Progress::default()).unwrap()
}

/// One whole round of a lone rank whose state has `step`. Returns the generation's path.
fn round(scratch: &Scratch, job: &mut Checkpoint, step: &str, is_whole: bool) -> String {
    scratch.write("from/state/step", step);
    assert!(matches!(save(scratch, job), Saved::Drafted(_)));
    let publish = || job.publish(&ends(scratch).destination, 1, is_whole).unwrap().path;
    let path = publish();
    assert_eq!(publish(), path, "an agent that restarts publishes again");
    job.round += 1;
    path.strip_prefix(scratch.at("to/ckpt")).unwrap().display().to_string()
}

/// What a new job finds in its state, and from which generation.
fn restored(scratch: &Scratch, job: &Checkpoint) -> Result<(u32, Vec<String>), Error> {
    fs::remove_dir_all(scratch.at("from/next")).ok();
    scratch.make(&["from/next/"]);
    let found = job.restore(&scratch.staging("next/state", "ckpt/"), &Progress::default())?;
    let files = scratch.leaves("from/next").into_iter();
    let files = files.map(|it| format!("{it}={}", scratch.read(&format!("from/next/{it}"))));
    Ok((found.generation, files.collect()))
}

fn names(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.at("to/ckpt")).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn the_newest_whole_generation_is_restored_and_the_one_before_it_stays() {
    let (scratch, mut first) = (Scratch::with(&["from/state/weights"]), job("a", 0));
    assert_eq!(restored(&scratch, &first).unwrap(), (0, Vec::new()));
    assert_eq!(scratch.leaves("to"), [""; 0]);
    moment_apart();
    for step in ["1", "2", "3"] {
        round(&scratch, &mut first, step, true);
    }
    assert_eq!(round(&scratch, &mut first, "torn", false), "generation-4.interrupted");
    // A draft whose job was killed before it could publish.
    scratch.write("from/state/step", "5");
    save(&scratch, &first);

    let expected = ["state/step=3", "state/weights=from/state/weights"].map(String::from);
    assert_eq!(restored(&scratch, &job("b", 0)).unwrap(), (3, expected.into()));
    first.discard(&ends(&scratch).destination).unwrap();
    assert_eq!(
        names(&scratch),
        ["generation-2", "generation-3", "generation-4.interrupted", "latest"]
    );
    assert_eq!(scratch.read("to/ckpt/latest/rank-0/step"), "3");
    let weights = |it| scratch.births(&format!("to/ckpt/generation-{it}"))["rank-0/weights"];
    assert_eq!(weights(2), weights(3), "what has not changed is not copied again");
}

#[test]
fn a_state_may_be_one_file_and_a_folder_with_no_generation_is_restored_as_it_is() {
    let scratch = Scratch::with(&["to/ckpt/generation-7/mine", "to/ckpt/.saving-x-1/rank-0/a"]);
    let plain = "state/generation-7/mine=to/ckpt/generation-7/mine".to_owned();
    assert_eq!(restored(&scratch, &job("a", 0)).unwrap(), (0, vec![plain]));
    for (resumed, text) in [(0, "one"), (8, "two"), (9, "three")] {
        scratch.write("from/state", text);
        save(&scratch, &job(text, resumed));
        job(text, resumed).publish(&ends(&scratch).destination, 1, true).unwrap();
    }
    assert_eq!(restored(&scratch, &job("b", 0)).unwrap(), (10, vec!["state=three".into()]));
    assert!(scratch.at("to/ckpt/generation-7/mine").exists(), "the user's own folder stays");
}

#[test]
fn nothing_is_saved_of_a_state_that_is_being_written_or_has_been_saved() {
    let scratch = Scratch::with(&["from/state/step"]);
    let live = Checkpoint { is_live: true, ..job("a", 0) };
    let writer = Writer::of(&scratch.at("from/state/step"));
    assert_eq!(save(&scratch, &live), Saved::Busy(r#""step" was open for writing"#.into()));
    drop(writer);
    let quiet_since = Some(moment_apart());
    scratch.write("from/state/step", "changed after another rank had saved");
    assert!(matches!(save(&scratch, &Checkpoint { quiet_since, ..live.clone() }), Saved::Busy(_)));

    let Saved::Drafted(saved) = save(&scratch, &live) else { panic!() };
    assert_eq!(save(&scratch, &Checkpoint { saved: Some(saved), ..live }), Saved::Needless(saved));
    assert_eq!(names(&scratch), [""; 0]);
}

#[test]
fn a_state_that_keeps_changing_is_busy_and_no_failure() {
    let (scratch, is_over) = (Scratch::with(&["from/state/"]), AtomicBool::new(false));
    let write = |step: u32| {
        for file in 0..20 {
            scratch.write("from/new", step.to_string());
            fs::rename(scratch.at("from/new"), scratch.at(format!("from/state/{file}"))).unwrap();
        }
    };
    write(0);
    let mut live = Checkpoint { is_live: true, ..job("a", 0) };
    std::thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(write));
        let saves =
            Vec::from_iter((0..10).map(|_| live.save(&ends(&scratch), &Progress::default())));
        is_over.store(true, Ordering::Relaxed);
        assert!(saves.iter().any(|it| matches!(it, Ok(Saved::Busy(_)))), "{saves:?}");
        assert!(saves.iter().all(Result::is_ok), "{saves:?}");
    });
    round(&scratch, &mut live, "last", true);
    scratch.assert_same("from/state/7", "to/ckpt/generation-1/rank-0/7");
}

#[test]
fn ranks_are_published_together_and_restored_only_to_as_many() {
    let scratch = Scratch::with(&["from/state/"]);
    let rank = |rank| Checkpoint { rank, ranks: 3, ..job("a", 0) };
    let publish = |drafted| rank(0).publish(&ends(&scratch).destination, drafted, true);
    for own in [0, 2] {
        scratch.write("from/state/rank", own.to_string());
        save(&scratch, &rank(own));
    }
    assert!(publish(3).unwrap_err().to_string().contains("of 2 computes and not of 3"));
    publish(2).unwrap();
    let found = [0, 1, 2].map(|own| restored(&scratch, &rank(own)).unwrap().1.concat());
    assert_eq!(found, ["state/rank=0", "", "state/rank=2"]);
    fs::remove_dir_all(scratch.at("from/state")).unwrap();
    let absent =
        |own| Checkpoint { is_live: true, ..rank(own) }.save(&ends(&scratch), &Progress::default());
    assert!(matches!(absent(2), Ok(Saved::Busy(_))) && absent(1).unwrap_err().is_source_missing());
    let refusal = restored(&scratch, &job("b", 0)).unwrap_err().to_string();
    assert!(refusal.contains("of 3 computes, but this job has 1"), "{refusal}");
}

#[test]
fn two_jobs_in_one_folder_never_remove_each_others_generations() {
    let (scratch, mut first, mut second) = (Scratch::new(), job("a", 0), job("b", 0));
    assert_eq!(round(&scratch, &mut first, "a1", true), "generation-1");
    for expected in ["job-b/generation-1", "job-b/generation-2", "job-b/generation-3"] {
        assert_eq!(round(&scratch, &mut second, expected, true), expected);
    }
    assert_eq!(restored(&scratch, &job("c", 0)).unwrap(), (1, vec!["state/step=a1".into()]));
    assert_eq!(round(&scratch, &mut job("c", 1), "c1", true), "generation-2");
}

#[test]
fn a_generation_that_cannot_be_read_is_never_passed_over() {
    let (scratch, manifest) = (Scratch::new(), "to/ckpt/generation-1/checkpoint.json");
    round(&scratch, &mut job("a", 0), "1", true);
    scratch.write(manifest, r#"{"version":1,"job":"a","round":1,"ranks":1}"#);
    assert_eq!(restored(&scratch, &job("b", 0)).unwrap().0, 1);
    for (text, expected) in
        [(r#"{"job":"","ranks":1,"round":1,"version":2}"#, "a newer warren"), ("{", "cannot read")]
    {
        scratch.write(manifest, text);
        assert!(restored(&scratch, &job("b", 0)).unwrap_err().to_string().contains(expected));
    }
}
