//! warren's part of a job's AdminComment. What the site wrote before it stays.

use crate::{Result, controller};

/// `task-prolog` knows it too.
const MARK: &str = "warren:";

pub async fn set(job: u32, text: &str) -> Result<()> {
    let existing = controller::field(job, "AdminComment").await?.unwrap_or_default();
    controller::set_admin_comment(job, &amended(&existing, text)).await
}

fn amended(existing: &str, text: &str) -> String {
    let sites = existing.split_once(MARK).map_or(existing, |(sites, _)| sites);
    format!("{} {MARK} {}", sites.trim(), text.replace('\n', " ")).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ours_is_replaced_and_the_sites_is_kept() {
        assert_eq!(amended("", "a"), "warren: a");
        assert_eq!(amended("billed=7 warren: a", "b\nc"), "billed=7 warren: b c");
    }
}
