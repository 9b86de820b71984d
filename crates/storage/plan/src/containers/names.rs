//! Names that Kubernetes accepts, whatever they were made from.

use std::collections::HashSet;

use sha2::{Digest, Sha256};
pub use warren_meta::names::LONGEST_LABEL;
const DIGEST_BYTES: usize = 4;

/// `text` if it can name a Service and fits. Otherwise a likeness of it that ends in its digest.
pub fn dns_label(text: &str, longest: usize) -> String {
    let dashed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let mut stem: String = text.chars().map(dashed).collect();
    if !stem.starts_with(|c: char| c.is_ascii_lowercase()) {
        stem.insert(0, 'w');
    }
    if stem == text && stem.len() <= longest && !stem.ends_with('-') {
        return stem;
    }
    stem.truncate(longest - 2 * DIGEST_BYTES - 1);
    let digest = Sha256::digest(text);
    digest.iter().take(DIGEST_BYTES).fold(stem + "-", |name, byte| format!("{name}{byte:02x}"))
}

/// The names of a pod's volumes, or of its containers.
pub struct Taken(pub HashSet<String>);

impl Taken {
    /// `wanted`, or the nearest name that is valid and free.
    pub fn claim(&mut self, wanted: &str) -> String {
        let (mut name, mut attempt) = (dns_label(wanted, LONGEST_LABEL), 0);
        while !self.0.insert(name.clone()) {
            attempt += 1;
            name = dns_label(&format!("{wanted}-{attempt}"), LONGEST_LABEL);
        }
        name
    }
}
