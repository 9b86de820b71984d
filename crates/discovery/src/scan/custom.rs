//! The `custom` source: rules that run on the node.

use super::RULE_FILES;
use super::files::Files;
use super::found::Found;
use crate::SIZE_LIMIT;
use crate::rules::custom::{self, CustomRule};

pub fn scan(files: &Files, configured: &[CustomRule], found: &mut Found) {
    let one_level_down =
        |path: String| if files.is_folder(&path) { files.list_drop_ins(&path) } else { vec![path] };
    let mut rules = configured.to_vec();
    for path in files.list_drop_ins(RULE_FILES).into_iter().flat_map(one_level_down) {
        match files.read_drop_in(&path, SIZE_LIMIT, found).map(|text| custom::from_file(&text)) {
            Some(Ok(more)) => rules.extend(more),
            Some(Err(error)) => found.warn(format_args!("skipped {path}: {error}")),
            None => {}
        }
    }
    let (outputs, problems) = custom::labels(&rules, &mut found.scan.features);
    (found.labels, found.scan.undecided) = (outputs.labels, outputs.undecided);
    problems.into_iter().for_each(|problem| found.warn(problem));
}
