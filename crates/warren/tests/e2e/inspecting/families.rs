//! The page's sections for machines and TPUs.

use serde_json::json;

use super::dashboard::open;
use crate::metal::Site;
use crate::support::Cluster;
use crate::support::google::Google;

pub fn machines_and_tpus_show_how_they_are(cluster: &Cluster) {
    let (google, site) = (Google::on(cluster, "1"), Site::ready(cluster, "shown", "v1beta2"));
    let (_server, mut page) = open(cluster);
    site.provision("sound");
    site.add_server("spare", json!({}));
    site.add_machine("broken", json!({ "hardwareName": "spare" }));
    site.end_workflow("broken", "FAILED");
    google.add("trainer", json!({}));
    google.add("orphan", json!({ "spec": { "providerConfigRef": { "name": "absent" } } }));

    page.wait("/^✕shown.broken.*stream image.*✓shown.soundProvisionedon sound 192.0.2.7$/.test(list('Machines'))");
    page.wait("/^✕orphan.*absent.*✓trainerAvailablev3-8/.test(list('TPUs')) && all('.problem').length == 2");
    page.assert_nothing_is_cut();
    for (title, expected) in [("Machines", "Workflow.tinkerbell"), ("TPUs", "ProviderConfig")] {
        page.tab_to(&format!("[aria-label={title}] .failed"));
        page.press(&["Enter"]);
        page.wait(&format!("/{expected}.*What to do/.test(text('#verdict.failed'))"));
        page.press(&["Escape"]);
    }
    page.search("192.0.2.7");
    page.wait("/^✓shown.sound/.test(list('Machines')) && !list('TPUs')");

    site.finish();
    google.finish(&[]);
    page.search(" ");
    page.wait("!list('Machines') && !list('TPUs')");
}
