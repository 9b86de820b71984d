//! What storage's operator, agent and client share, and that needs a client or a clock. Pure
//! decisions belong in `warren-plan`.

pub mod client_mounts;
pub mod ending;
pub mod figures;
pub mod fs_names;
pub mod job_lease;
pub mod processes;
pub mod profiles;
pub mod status;
