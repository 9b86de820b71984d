//! What the machine consists of. Agents report in with an NnfNode, a SystemConfiguration says
//! what is attached to what, and each Storage shows a scheduler the result.

mod condition;
pub mod derive;
pub mod storage;
pub mod system;
pub mod taints;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_kit::Key;
use warren_plan::names::system_key;

/// The SystemConfiguration that `reference` names. What it leaves out is the machine's own.
pub fn system_named(reference: Option<&ObjectReference>) -> Key {
    let (own, Some(named)) = (system_key(), reference.map(Key::from)) else { return system_key() };
    let or = |given: String, usual| if given.is_empty() { usual } else { given };
    Key::new(or(named.namespace, own.namespace), or(named.name, own.name))
}
