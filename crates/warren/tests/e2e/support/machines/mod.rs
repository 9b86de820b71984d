//! Emulated machines, each with a kernel of its own. Kubernetes and the operator run outside them.

mod lab;
mod machine;
mod switch;

pub use self::lab::{COMPUTE, FILES, Lab, Machines, Member, Outfit, VOLUMES};
pub use self::machine::{
    DEADLINE, Machine, NEW_KERNEL, OLD_KERNEL, Options, credentials, image, medium,
};
