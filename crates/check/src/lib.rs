//! Checking manifests and job scripts with no cluster. Internal to warren: nothing here is a stable interface.
//!
//! Start at [`check`], which does no I/O; [`read`] gets its sources. No rule of warren's is stated
//! here. The schemas come from the CRDs, the policies and webhooks from their families, and this
//! crate plays the parts of kubectl and the API server around them. So an object has no error
//! exactly when `kubectl create` would succeed.

mod admission;
mod checker;
mod diagnostic;
mod directives;
mod expression;
mod finding;
mod inputs;
mod kinds;
mod manifest;
mod metadata;
mod pods;
mod policy;
mod report;
mod schema;
mod source;
mod suggest;
#[cfg(test)]
mod tests;
mod yaml;

use self::checker::Checker;
pub use self::inputs::read;
use self::kinds::Kinds;
pub use self::kinds::Unreadable;
pub use self::report::{Place, Problem, Report, Severity, Skipped};
pub use self::source::Source;

/// `namespace` is for the objects that name none.
pub fn check(sources: &[Source], namespace: &str) -> Result<Report, Unreadable> {
    Ok(Checker::new(&Kinds::load()?, sources, namespace).check(sources))
}
