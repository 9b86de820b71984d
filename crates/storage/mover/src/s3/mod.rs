//! What users write about S3: its addresses, and their credentials. Nothing here uses the network.

mod address;
mod variables;

pub use self::address::{Address, BadAddress, SCHEME, is_address, is_endpoint};
pub(crate) use self::address::{LONGEST_KEY, is_plain_name};
pub use self::variables::{BadProfile, Keys, Variables};
