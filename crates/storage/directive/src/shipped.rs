//! The directive rules that a cluster starts with.

use warren_api::dws::{CommandRule, DWDirectiveRule, KeyRule, RULE_NAMESPACE};

use crate::{CHECKPOINT, DATASET};

/// The driver whose entries in a Workflow are ours.
pub const DRIVER: &str = "nnf";

const NAME: &str = "^[a-z][a-z0-9-]+$";
/// A bare number is left out, since it may mean bytes as well as gigabytes.
pub(super) const CAPACITY: &str = r"^(\d+\.?\d*|\.\d+)[KMGTPkmgtp][Ii]?[Bb]?$";

pub fn rules() -> DWDirectiveRule {
    let key = |name: &str, pattern: &str| {
        KeyRule::default()
            .with_key(format!("^{name}$"))
            .with_value_type("string")
            .with_pattern(pattern)
            .with_is_value_required(true)
    };
    let required = |rule: KeyRule| rule.with_is_required(true);
    let name = || required(key("name", NAME));
    let unique_name = |command: &str| name().with_unique_within(format!("{command}_name"));
    let storage_type = || required(key("type", "^(raw|xfs|gfs2|lustre|shared)$"));
    let capacity = || key("capacity", CAPACITY);
    let profile = || key("profile", NAME);
    let requires = || {
        let words = ["^copy-offload$".to_owned()];
        key("requires", "").with_value_type("list-of-string").with_patterns(words)
    };
    let flag = |name| key(name, "^(true|false)$");
    let (source, links) = (|| required(key("source", "")), || key("links", "^(keep|follow)$"));
    let copy = |more: Vec<KeyRule>| {
        let ends = [source(), required(key("destination", ""))];
        let options = [links(), flag("optional"), key("exclude", ""), flag("verify")];
        Vec::from_iter(ends.into_iter().chain(options).chain(more))
    };
    let container_storage = key("(DW_JOB_|DW_PERSISTENT_|DW_GLOBAL_)[a-z][a-z0-9_]+", "");

    let mounted = "Proposal,Setup,PreRun,PostRun,Teardown";
    let commands = [
        (
            "jobdw",
            mounted,
            vec![
                storage_type(),
                required(capacity()),
                unique_name("jobdw"),
                profile(),
                requires(),
                flag("tmpdir"),
            ],
        ),
        (
            "create_persistent",
            "Proposal,Setup,Teardown",
            vec![
                storage_type(),
                capacity(),
                unique_name("create_persistent"),
                profile(),
                flag("grow"),
            ],
        ),
        ("destroy_persistent", "Proposal,Teardown", vec![unique_name("destroy_persistent")]),
        ("persistentdw", mounted, vec![name(), requires(), flag("readonly")]),
        ("copy_in", "Proposal,DataIn,Teardown", copy(vec![profile()])),
        (
            "copy_out",
            "Proposal,DataOut,Teardown",
            copy(vec![profile(), flag("merge"), key("every", "")]),
        ),
        (CHECKPOINT, "Proposal,PreRun,DataOut,Teardown", copy(vec![key("every", "")])),
        (
            DATASET,
            "Proposal,Setup,DataIn,PreRun,PostRun,Teardown",
            vec![unique_name(DATASET), source(), links(), key("exclude", ""), flag("verify")],
        ),
        ("container", mounted, vec![name(), required(profile()), container_storage]),
    ];
    DWDirectiveRule::new(RULE_NAMESPACE, DRIVER).with_spec(commands.map(
        |(command, states, keys)| {
            CommandRule::default()
                .with_command(command)
                .with_watch_states(states)
                .with_rule_defs(keys)
        },
    ))
}
