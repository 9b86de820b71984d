//! Slurm's other kinds of job, and its scheduling by free flash.

use std::fs;

use super::site::Site;
use crate::stores::Registered;
use crate::support::{Cluster, Minio, SCRATCH, assert_holds};

pub fn interactive_jobs_get_their_storage(cluster: &Cluster) {
    let site = Site::start(cluster);
    let saving =
        |name| format!("copy_out source=$DW_JOB_scratch/r destination=@/{name} merge=true");
    for program in ["salloc", "srun"] {
        let option =
            cluster.expand(&format!("--bb=#DW {SCRATCH} tmpdir=true\n#DW {}", saving(program)));
        site.call(&[
            program,
            &option,
            "sh",
            "-ec",
            r#"test "$TMPDIR" = "$DW_JOB_scratch"; echo $SLURM_JOB_ID >"$TMPDIR/r""#,
        ])
        .ends(0);
        site.await_file(program);
        site.await_end(cluster.read(program).trim(), "COMPLETED");
    }
}

pub fn a_job_holds_no_node_while_others_hold_the_flash(cluster: &Cluster) {
    const HALF: &str = "jobdw type=xfs capacity=1100MiB name=scratch";
    cluster.restart("operator", &[("WARREN_DEFAULT_TMPDIR", "10MiB")]);
    let mut site = Site::prepare(cluster, "test");
    let installed =
        site.install(&["--every-job"]).ends(0).says("Gres=flash:2048 to the NodeName of");
    let file = site.folder.join("slurm.conf");
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace("CPUs=4", "CPUs=4 Gres=flash:2048,widget:1"),
    )
    .unwrap();
    site.configure(&(installed.stdout + "GresTypes=flash,widget\n"));
    site.launch();
    site.sbatch(&[], &["jobdw type=xfs capacity=100TiB name=vast"], "true")
        .ends(1)
        .says("the largest pool has 2.0 GiB");

    // Its two steps can end only if they run at the same time.
    let step = |own, other| {
        format!(
            "srun --exact -n1 sh -c 'touch @/{own}; until [ -e @/{other} ]; do sleep 0.1; done' &"
        )
    };
    let body = format!(
        "{} {} wait; touch @/running; until [ -e @/go ]; do sleep 0.1; done",
        step("a", "b"),
        step("b", "a")
    );
    let first = site.submit(&["--ntasks=2"], &[HALF], &body);
    site.await_file("running");
    let checkpoint = "checkpoint source=$DW_JOB_scratch/step destination=@/ckpt";
    let second = site.submit(&[], &[HALF, checkpoint], r#"echo 1 >"$DW_JOB_scratch/step"; exit 3"#);
    site.await_shown(&second, &["JobState=PENDING", "Reason=Resources", "flash:"]);
    assert_eq!(site.await_workflow(&second, "Proposal")["spec"]["desiredState"], "Proposal");
    cluster.write("go", "");
    site.await_end(&first, "COMPLETED");
    site.await_end(&second, "FAILED");
    assert_eq!(cluster.read("ckpt/latest/rank-0"), "1\n");
    assert_holds(
        &site.call(&["scontrol", "show", "bbstat", &second]).stdout,
        "scratch held at most",
    );

    assert_eq!(
        site.run(&[], &[], r#"test "$TMPDIR" = "$DW_JOB_tmpdir" && stat -fc %T "$TMPDIR""#),
        "xfs\n"
    );
    let chained = ["--export=ALL,SLURM_GRES=flash:0", "--gres=widget:1"];
    assert_eq!(site.run(&chained, &[], "srun printenv SLURM_GRES"), "widget:1,flash:0\n");
    drop(site);
    cluster.restart("operator", &[]);
}

pub fn a_job_has_its_users_keys_to_an_object_store(cluster: &Cluster) {
    let (site, store) = (Site::start(cluster), Registered::on(cluster));
    store.put("set/a", "input");
    let directives = [
        SCRATCH,
        "dataset name=set source=s3://bucket/set",
        "copy_out source=$DW_JOB_scratch/a destination=s3://bucket/%j/ merge=true",
    ];
    let run = |options: &[&str]| {
        let id = site.submit(options, &directives, "cp $DW_DATASET_set/a $DW_JOB_scratch");
        site.await_end(&id, "COMPLETED");
        assert_eq!(store.read(&format!("{id}/a")), "input");
    };
    let variables = Minio::keys_as_variables().map(|(name, value)| format!("{name}={value}"));
    run(&[&format!("--export=ALL,{}", variables.join(","))]);
    cluster.write("home/.aws/credentials", Minio::keys_as_file());
    run(&[]);

    // Slurm and the node are root, and could read the file.
    let closed = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    fs::set_permissions(cluster.data("home/.aws/credentials"), closed).unwrap();
    let id = site.submit(&[], &directives, "true");
    site.await_shown(&id, &["ermission denied"]);
    site.call(&["scancel", &id]);
    cluster.api.list("Workflow").iter().for_each(|it| {
        let path = format!("Workflow/default/{}", it["metadata"]["name"].as_str().unwrap());
        cluster.api.wait(&path, serde_json::Value::is_null);
    });
    cluster.drop_datasets();
}
