//! What the machine consists of. Agents report in with an NnfNode, a SystemConfiguration says
//! what is attached to what, and each Storage shows a scheduler the result.

pub mod derive;
pub mod storage;
pub mod system;

use warren_kit::Key;

use crate::names::SYSTEM_NAMESPACE;

fn system_key() -> Key {
    Key::new(SYSTEM_NAMESPACE, "default")
}
