//! Which nodes a job may have, given where its node-local persistent storage is.

use std::collections::BTreeSet;

use warren_client::Share;

/// What a job asks of Slurm. The lists are in Slurm's notation, and may be empty.
#[derive(Debug, Default)]
pub struct NodeRequest<List = String> {
    /// Every node that Slurm could give it.
    pub among: List,
    pub required: List,
    pub excluded: List,
    pub fewest: Option<usize>,
    pub most: Option<usize>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "no node that the job may have reaches all of its persistent storage; use less of it in one job, or other nodes"
    )]
    Unreachable,
    #[error("the job asks for {node}, but its persistent storage can be used only on {}", .allowed.join(","))]
    Required { node: String, allowed: Vec<String> },
    #[error("the job asks for {fewest} nodes, but its persistent storage can be used only on {}", .allowed.join(","))]
    TooMany { fewest: usize, allowed: Vec<String> },
}

/// The nodes to keep the job off. Whichever of the rest Slurm picks, each has an allocation.
pub fn to_exclude(
    request: &NodeRequest<Vec<String>>,
    shares: &[Share],
) -> Result<Vec<String>, Error> {
    // The network is used only if the nodes that have the storage will not do.
    excluding(request, shares, false).or_else(|_| excluding(request, shares, true))
}

fn excluding(
    request: &NodeRequest<Vec<String>>,
    shares: &[Share],
    uses_network: bool,
) -> Result<Vec<String>, Error> {
    let [among, required, excluded] =
        [&request.among, &request.required, &request.excluded].map(BTreeSet::from_iter);
    let mut allowed = BTreeSet::new();
    for Share { allocations, computes, remote } in shares {
        let is_open = |node: &&String| {
            among.contains(node) && !excluded.contains(node) && !allowed.contains(node)
        };
        let remote = remote.iter().filter(|_| uses_network);
        let mut open = Vec::from_iter(computes.iter().chain(remote).filter(is_open));
        if request.most.is_none_or(|most| most > *allocations) {
            open.sort_by_key(|node| !required.contains(node));
            open.truncate(*allocations);
        }
        allowed.extend(open);
    }
    let listed = || Vec::from_iter(allowed.iter().map(|&node| node.clone()));
    if allowed.is_empty() {
        Err(Error::Unreachable)
    } else if let Some(&node) = required.difference(&allowed).next() {
        Err(Error::Required { node: node.clone(), allowed: listed() })
    } else if let Some(fewest) = request.fewest.filter(|fewest| *fewest > allowed.len()) {
        Err(Error::TooMany { fewest, allowed: listed() })
    } else {
        Ok(among.difference(&allowed).map(|&node| node.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(letters: &str) -> Vec<String> {
        letters.chars().map(String::from).collect()
    }

    fn share(allocations: usize, computes: &str) -> Share {
        Share { allocations, computes: names(computes), remote: Vec::new() }
    }

    #[test]
    fn a_job_keeps_as_wide_a_choice_as_is_safe() {
        let excluding = |required, excluded, fewest, most| {
            let (among, required, excluded) = (names("abcdef"), names(required), names(excluded));
            let request = NodeRequest { among, required, excluded, fewest, most };
            let nodes = to_exclude(&request, &[share(1, "abc")]);
            nodes.map_or_else(|error| error.to_string(), |nodes| nodes.concat())
        };
        assert_eq!(excluding("", "", Some(1), Some(1)), "def");
        assert_eq!(excluding("", "", None, None), "bcdef");
        assert_eq!(excluding("b", "", None, None), "acdef");
        assert_eq!(excluding("", "a", None, None), "acdef");
        assert!(excluding("", "abc", None, None).starts_with("no node"));
        assert!(excluding("d", "", None, Some(1)).ends_with("only on a,b,c"));
        assert!(excluding("", "", Some(2), Some(2)).starts_with("the job asks for 2 nodes"));
    }

    #[test]
    fn the_network_is_used_where_the_storages_own_nodes_will_not_do() {
        let shares = ["a", "z"].map(|own| Share { remote: names("bcd"), ..share(1, own) });
        let excluding = |among, required, nodes| {
            let (among, required) = (names(among), names(required));
            let request =
                NodeRequest { among, required, excluded: Vec::new(), fewest: nodes, most: nodes };
            to_exclude(&request, &shares).unwrap().concat()
        };
        assert_eq!(excluding("abcde", "", Some(1)), "bcde");
        assert_eq!(excluding("abcde", "c", Some(1)), "e");
        assert_eq!(excluding("bcde", "", Some(1)), "e");
        assert_eq!(excluding("bcde", "", Some(2)), "de");
    }

    proptest! {
        #[test]
        fn no_choice_overdraws_a_storage_node(
            counts in [1..4usize, 1..4usize], required in "[a-h]{0,2}", excluded in "[a-h]{0,3}",
            most in proptest::option::of(1..5usize),
        ) {
            let shares = [share(counts[0], "abc"), share(counts[1], "def")];
            let (among, required, excluded) = (names("abcdefgh"), names(&required), names(&excluded));
            let request = NodeRequest { among, required, excluded, fewest: None, most };
            if let Ok(barred) = to_exclude(&request, &shares) {
                prop_assert!(names("gh").iter().all(|node| barred.contains(node)));
                prop_assert!(request.required.iter().all(|node| !barred.contains(node)));
                for Share { allocations, computes, .. } in shares {
                    let open = computes.iter().filter(|node| !barred.contains(node)).count();
                    prop_assert!(open.min(most.unwrap_or(open)) <= allocations);
                }
            }
        }
    }
}
