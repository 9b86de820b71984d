//! What each command's `--help` ends with.

use clap::Command;

/// For `warren --help`.
const FIRST_STEPS: &[&str] = &[
    "warren demo",
    "warren up",
    "warren run --dw 'jobdw type=xfs capacity=1GiB name=tmp' -- sh -c 'df -h $DW_JOB_tmp'",
    "warren check job.sh manifests/",
    "warren down",
];

/// A command shows those that call it.
const EXAMPLES: &[&str] = &[
    "warren demo",
    "warren up --global /data",
    "warren up --object-store https://s3.example.org",
    "warren up --pool file:/scratch/pool,size=200GiB",
    "warren up --dir /var/tmp/rack --storage-nodes 2 --computes 4",
    "warren down",
    "warren down --dir /var/tmp/rack --purge",
    r"warren run --dw 'jobdw type=xfs capacity=1GiB name=scratch' \
    --dw 'copy_in source=/data/input destination=$DW_JOB_scratch' \
    --dw 'copy_out source=$DW_JOB_scratch/result destination=/data/out/' \
    -- sh -c 'cd $DW_JOB_scratch && sha256sum input/* > result'",
    "warren run job.sh",
    "warren check job.sh profile.yaml",
    "warren check --strict manifests/",
    "kubectl kustomize site | warren check -o json -",
    "warren status",
    "warren status --watch",
    "warren status -o json | jq .problems",
    "warren why 48220",
    "warren why job/run-3f9c01ab7e",
    "warren why machine/worker-3 -n fleet",
    "warren why gpu/cluster-policy -o json",
    "warren usage",
    "warren usage --user 1000",
    "warren usage -o json | jq '.users[0]'",
    "warren history",
    "warren history --failed --user 1000 --last 5",
    "warren dashboard",
    "warren dashboard --port 8080",
    "warren kept",
    "warren kept --all -o json",
    "warren release --to /data/rescued kept-3f9c01ab-0",
    "warren release --stage-out run-3f9c01ab7e",
    "warren release run-3f9c01ab7e",
    "warren dataset list",
    "warren dataset warm /data/corpus",
    "warren dataset drop /data/corpus",
    "warren dataset publish --owner 1500:2000 /data/corpus",
    "warren dataset unpublish /data/corpus",
    "warren drain rabbit-0 --reason 'replacing a drive' --wait",
    "warren drain rabbit-0 --undo",
    "warren abandon compute-03",
    "warren abandon --storage flash-1",
    "warren pool",
    "warren pool rabbit-0",
    "warren copy results /data/results",
    "warren copy --update --exclude '*.tmp' --dry-run results/. /data/results",
    "warren copy --verify results s3://lab/runs/",
    "warren offload $DW_JOB_scratch/step-100 /data/run/",
    "warren offload --no-wait --merge $DW_JOB_scratch/step-200 /data/run/",
    "warren offload --wait",
    "warren offload --list -o json",
    "warren discover",
    "warren discover --features -o json",
    "warren discover --root /mnt/image --config nfd-worker.conf",
    "warren manifests --image registry.example/warren:0.1 | kubectl apply -f -",
    "warren manifests --image registry.example/warren:0.1 --families features,gpu",
    "warren kubeconfig --server https://192.0.2.1:6443 compute-03 > compute-03.conf",
    "warren slurm install /etc/slurm",
    "warren slurm install --stock-plugin --user root /opt/slurm/etc",
    "warren crds | kubectl apply -f -",
    "warren crds -o json",
    "warren completions bash > ~/.local/share/bash-completion/completions/warren",
    "warren completions zsh > ~/.zfunc/_warren",
    "warren completions fish > ~/.config/fish/completions/warren.fish",
    "warren man ~/.local/share/man/man1",
    "warren operator --kubeconfig admin.conf --families storage,features",
    "warren agent --kubeconfig /etc/warren/kubeconfig --pool lvm:flash",
    "warren agent --kubeconfig /etc/warren/kubeconfig --pool nvme --compute-only",
];

pub fn add_to(warren: Command) -> Command {
    warren.after_help(section(FIRST_STEPS)).mut_subcommands(|command| add_under("warren", command))
}

fn add_under(parent: &str, command: Command) -> Command {
    let call = format!("{parent} {}", command.get_name());
    let calls_it = |example: &&str| format!("{example} ").contains(&format!("{call} "));
    let own = Vec::from_iter(EXAMPLES.iter().copied().filter(calls_it));
    let command = command.mut_subcommands(|inner| add_under(&call, inner));
    if own.is_empty() { command } else { command.after_help(section(&own)) }
}

fn section(examples: &[&str]) -> String {
    format!("Examples:\n  {}", examples.join("\n  "))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::arguments::Arguments;

    #[test]
    fn every_example_is_a_command_line_that_warren_takes() {
        for example in FIRST_STEPS.iter().chain(EXAMPLES) {
            let words = shlex::split(&example.replace("\\\n", "")).unwrap();
            let mut commands = words.split(|word| ["|", ">"].contains(&word.as_str()));
            let ours = commands.find(|words| words[0] == "warren").unwrap();
            if let Err(error) = Arguments::try_parse_from(ours) {
                panic!("{example}: {error}");
            }
        }
    }

    #[test]
    fn every_command_shows_its_own_examples() {
        let warren = add_to(Arguments::command());
        for command in warren.get_subcommands().filter(|command| !command.is_hide_set()) {
            let (name, help) = (command.get_name(), command.get_after_help());
            let help = help.unwrap_or_else(|| panic!("{name} has no example")).to_string();
            assert!(help.contains(&format!("warren {name}")), "{name}: {help}");
        }
    }
}
