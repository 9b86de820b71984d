//! Credentials.

use std::fs;

use serde_json::json;

use super::*;

const TELLTALE: &str = "this-must-not-be-quoted";

pub fn each_source_signs_in_and_none_is_ever_quoted(cluster: &crate::support::Cluster) {
    let (google, api) = (Google::on(cluster, "1"), &cluster.api);
    let use_source =
        |credentials| api.patch(CONFIG, json!({ "spec": { "credentials": credentials } })).unwrap();
    let mut unsigning = google.key.clone();
    unsigning["private_key"] = json!(TELLTALE);
    let elsewhere =
        json!({ "type": "external_account", "credential_source": { "file": TELLTALE } });
    let values = json!({
        "empty": " \n", "path": cluster.expand("@/key.json"), "torn": format!("{{\"a\": {TELLTALE}"),
        "unsigning": unsigning.to_string(), "elsewhere": elsewhere.to_string(),
    });
    api.patch(SECRET, json!({ "stringData": values })).unwrap();
    let in_secret = |key| json!({ "source": "Secret", "secretRef": { "key": key } });
    use_source(in_secret("absent"));
    google.add("a", json!({}));
    for (credentials, cause) in [
        (in_secret("absent"), "\"absent\" of the Secret default/google is missing or empty"),
        (in_secret("path"), "not the JSON key"),
        (in_secret("empty"), "\"empty\" of the Secret"),
        (in_secret("torn"), "not the JSON key"),
        (in_secret("unsigning"), "cannot sign"),
        (in_secret("elsewhere"), "not the JSON key"),
        (json!({ "source": "None" }), "source is None"),
        (json!({ "source": "Environment" }), "needs credentials.env"),
        (json!({ "env": { "name": "NOT_SET" } }), "\"NOT_SET\" is missing"),
        (json!({ "source": "Filesystem", "fs": { "path": "/dev/zero" } }), "not a plain file"),
    ] {
        use_source(credentials);
        google.await_reason("a", "ReconcileError", cause);
        cluster.blames("tpu/a", ["", cause, "Mend the credentials"]);
    }
    assert_eq!(google.cloud.world().requests, [""; 0]);

    for credentials in [
        json!({ "fs": { "path": cluster.expand("@/key.json") } }),
        json!({ "source": "Environment", "env": { "name": "A_KEY" } }),
        json!({ "source": "InjectedIdentity" }),
        in_secret("key"),
    ] {
        use_source(credentials);
        google.await_reason("a", "ReconcileSuccess", "");
        use_source(json!({ "source": "None" }));
        google.await_reason("a", "ReconcileError", "source is None");
    }
    use_source(in_secret("key"));
    google.await_reason("a", "ReconcileSuccess", "");
    let (mut rotated, tokens) = (google.key.clone(), google.cloud.world().tokens.len());
    rotated["client_email"] = json!("another@p.invalid");
    api.patch(SECRET, json!({ "stringData": { "key": rotated.to_string() } })).unwrap();
    google.until(|world| world.tokens.len() > tokens);

    let log = fs::read_to_string(cluster.dir().join("log/operator.log")).unwrap();
    let said =
        format!("{log} {}", json!([api.list("Event"), api.list(KIND), api.list("ProviderConfig")]));
    let mut secrets = google.cloud.world().tokens.clone();
    secrets.extend(
        [TELLTALE, google.key["private_key"].as_str().unwrap().lines().nth(3).unwrap()]
            .map(String::from),
    );
    assert!(said.contains("cannot sign") && !secrets.iter().any(|secret| said.contains(secret)));
    google.finish(&[]);
}
