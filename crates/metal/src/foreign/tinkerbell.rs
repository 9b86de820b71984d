//! Tinkerbell's kinds.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_kit::foreign_kind;

use super::parts;

parts! {
    Reference { name: String, namespace: String, }

    Hardware { metadata: ObjectMeta, spec: HardwareSpec, }
    HardwareSpec {
        bmc_ref: Reference,
        disks: Vec<Disk>,
        interfaces: Vec<Interface>,
        metadata: HardwareMetadata,
        user_data: Option<String>,
    }
    Disk { device: String, }
    Interface { dhcp: Dhcp, }
    Dhcp { ip: Ip, }
    Ip { address: String, }
    HardwareMetadata { instance: Instance, }
    Instance { id: String, }

    Template { metadata: ObjectMeta, spec: TemplateSpec, }
    TemplateSpec { data: String, }

    Workflow { metadata: ObjectMeta, spec: WorkflowSpec, status: WorkflowStatus, }
    WorkflowSpec {
        template_ref: String,
        hardware_ref: String,
        hardware_map: BTreeMap<String, String>,
        boot_options: Boot,
    }
    Boot {
        toggle_allow_netboot: bool,
        boot_mode: String,
        #[serde(rename = "isoURL")]
        iso_url: String,
    }
    WorkflowStatus {
        state: String,
        current_action: String,
        /// Later releases have this instead.
        current_state: CurrentState,
        #[serde(rename = "templateRending", alias = "templateRendering")]
        template_rendering: String,
        conditions: Vec<Condition>,
    }
    CurrentState { action_name: String, }

    BmcJob { metadata: ObjectMeta, spec: BmcJobSpec, status: BmcJobStatus, }
    BmcJobSpec { machine_ref: Reference, tasks: Vec<BmcTask>, }
    BmcTask { power_action: String, }
    BmcJobStatus { conditions: Vec<Condition>, }
    Condition { r#type: String, status: String, message: String, }
}

foreign_kind!(Hardware, "tinkerbell.org", "v1alpha1", "Hardware", "hardware");
foreign_kind!(Template, "tinkerbell.org", "v1alpha1", "Template", "templates");
foreign_kind!(Workflow, "tinkerbell.org", "v1alpha1", "Workflow", "workflows");
foreign_kind!(BmcJob, "bmc.tinkerbell.org", "v1alpha1", "Job", "jobs");

impl Workflow {
    pub fn action(&self) -> &str {
        let WorkflowStatus { current_action, current_state, .. } = &self.status;
        if current_action.is_empty() { &current_state.action_name } else { current_action }
    }

    pub fn rendering_failure(&self) -> Option<&str> {
        let condition =
            self.status.conditions.iter().find(|it| it.r#type == "TemplateRenderedSuccess");
        (self.status.template_rendering == "failed").then(|| condition.map_or("", |it| &it.message))
    }
}

impl BmcJob {
    /// The message of the condition, if it holds.
    pub fn has(&self, condition: &str) -> Option<&str> {
        let mut holding = self.status.conditions.iter().filter(|it| it.status == "True");
        holding.find(|it| it.r#type == condition).map(|it| &*it.message)
    }
}
