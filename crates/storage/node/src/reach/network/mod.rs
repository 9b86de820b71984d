//! NVMe over the network. The storage node exports each volume to the compute that has it, and the
//! compute connects.

mod attachment;
pub mod exports;

pub use self::attachment::RemoteVolume;
