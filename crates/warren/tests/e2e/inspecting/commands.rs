//! `warren status` and `warren why`, as people and scripts read them.

use serde_json::{Value, json};

use super::{Talker, UNRULY, UNRULY_AS_SHOWN, status};
use crate::support::{Cluster, Job, Ran, SCRATCH, assert_holds};

pub fn a_job_is_followed_from_health_to_a_stopped_operator(cluster: &Cluster) {
    let watch = Talker::start(&mut cluster.warren(&["status", "--watch", "-o", "json"]), b'\n');
    watch.until(|it| it["jobs"] == json!([]) && it["problems"] == json!([]));
    let job = Job::submit(cluster, "watched", &[SCRATCH]);
    job.go(&["Proposal"]);
    job.run_on(&["compute-02"]);
    job.go(&Job::STATES[1..4]);
    watch.until(|it| it["jobs"][0]["state"] == "Running");
    let text = cluster.call(&["why", "job/watched"]).ends(0).stdout;
    assert_holds(&text, "└─ ✓ ClientMount/compute-02/default-watched-0-computes  mounted\n");
    assert!(text.starts_with("✓ Workflow/default/watched  Running\n"), "{text}");
    assert!(text.ends_with("\nNothing blocks it.\n"), "{text}");

    cluster.kill("operator");
    job.ask("PostRun");
    let problem = watch.until(|it| it["problems"][0]["affects"][0].is_string())["problems"].take();
    assert_eq!([&problem[0]["object"], &problem[0]["affects"][0]], ["Process/operator", &job.path]);
    let text = cluster.call(&["why", "workflows/default/watched"]).ends(0).stdout;
    assert_holds(&text, "└─ ✗ Process/operator  stopped  ◀ blocker\n");
    assert_holds(&text, &format!("warren up --dir {}\n", cluster.dir().display()));
    let text = cluster.call(&["status"]).ends(0).stdout;
    assert!(text.starts_with("Problems  1\n✗ Process/operator"), "{text}");
    assert_holds(&text, "Storage nodes  2 of 2 ready");

    cluster.call(&["up"]).ends(0);
    job.reach(&["PostRun"]);
    job.finish();
    watch.until(|it| it["jobs"] == json!([]) && it["problems"] == json!([]));
}

pub fn what_cannot_be_found_or_read_is_named(cluster: &Cluster) {
    for (object, status, complaint) in [
        ("storage/", 2, "write a job's ID, a name, KIND/NAME"),
        ("rabit-0", 1, "has the name or ID \"rabit-0\""),
        ("secret/a", 2, "no kind called \"secret\""),
        ("storage/rabit-1", 1, "no Storage called \"rabit-1\"; there is Storage/default/rabbit-1"),
        ("nnfnode/nnf-nlc", 1, "one of: NnfNode/rabbit-0/nnf-nlc, NnfNode/rabbit-1/nnf-nlc"),
        ("mpijob/a", 1, "does not have the kind MPIJob"),
    ] {
        cluster.call(&["why", object]).ends(status).says(complaint);
    }
    cluster.call(&["why", "nnfnode/nnf-nlc", "-n", "rabbit-1"]).ends(0);

    let path = "Storage/default/odd";
    cluster.api.create(path, json!({ "spec": { "mode": "Testing" } })).unwrap();
    cluster.set_status(path, json!({ "status": "Failed", "message": UNRULY }));
    assert_eq!(status(cluster)["nodes"][0]["name"], "odd");
    for arguments in [&["status"][..], &["why", path]] {
        let has_colour = |variables: &[&str]| {
            let mut command = cluster.warren(arguments);
            command.env_remove("NO_COLOR").envs(variables.iter().map(|name| (name, "1")));
            let text = Ran::from_running(&mut command).ends(0).stdout;
            assert_holds(&text, UNRULY_AS_SHOWN);
            text.contains('\x1b')
        };
        let settings: [&[&str]; 2] = [&["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]];
        assert_eq!(settings.map(has_colour), [true, false]);
    }

    // Somebody with no local cluster, who may read Storages in one namespace.
    cluster.administer(&["create", "role", "guest", "--verb=list", "--resource=storages"]);
    cluster.administer(&["create", "rolebinding", "guest", "--role=guest", "--user=guest"]);
    let config = cluster.administer(&["config", "view", "--flatten", "-o", "json"]);
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["users"][0]["user"]["as"] = json!("guest");
    cluster.write("guest", config.to_string());
    let call = |arguments: &[&str]| {
        let mut command = cluster.warren(arguments);
        command.env_clear().env("HOME", cluster.data("")).env("KUBECONFIG", cluster.data("guest"));
        Ran::from_running(&mut command)
    };
    call(&["why", "job/a"]).ends(1).says("you may not list the kind Workflow");
    let text = call(&["status"]).ends(0).stdout;
    assert_holds(&text, "You may list Storage only in the namespace default.");
    assert_holds(&text, "✗ Storage/default/odd");
    cluster.administer(&["delete", "role/guest", "rolebinding/guest", "storage/odd"]);
}
