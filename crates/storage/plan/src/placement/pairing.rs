//! Giving each compute a storage node that has an allocation for it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Error, Inventory};

/// The node of each compute.
pub type Pairs<'c, 'n> = HashMap<&'c str, &'n str>;

struct Seating<'c, 'n> {
    seats: BTreeMap<&'n str, usize>,
    seated: HashMap<&'n str, Vec<&'c str>>,
}

impl<'c, 'n> Seating<'c, 'n> {
    fn has_room(&self, node: &str) -> bool {
        self.seats.get(node).is_some_and(|seats| self.seated.get(node).map_or(0, Vec::len) < *seats)
    }

    /// Seats `compute`, if need be by moving others to nodes that they `may` use too.
    fn seat(
        &mut self,
        compute: &'c str,
        may: &dyn Fn(&str, &str) -> bool,
        tried: &mut HashSet<&'n str>,
    ) -> bool {
        let usable =
            self.seats.keys().copied().filter(|node| !tried.contains(node) && may(compute, node));
        if let Some(node) = usable.clone().find(|node| self.has_room(node)) {
            self.seated.entry(node).or_default().push(compute);
            return true;
        }
        let full = Vec::from_iter(usable);
        tried.extend(&full);
        for node in full {
            // Those that came last are the ones that are not attached to the node.
            for (position, other) in
                self.seated.get(node).cloned().unwrap_or_default().into_iter().enumerate().rev()
            {
                if self.seat(other, may, tried) {
                    self.seated.entry(node).or_default()[position] = compute;
                    return true;
                }
            }
        }
        false
    }
}

impl Inventory<'_> {
    /// Deals out the `seats` of each node. A compute gets its own node if it can, or else one that
    /// it has a route to, or else any that it could connect to.
    pub fn pair<'c, 'n>(
        &self,
        seats: BTreeMap<&'n str, usize>,
        computes: impl IntoIterator<Item = &'c str>,
    ) -> Result<Pairs<'c, 'n>, Error> {
        let (mut seating, mut left) = (Seating { seats, seated: HashMap::new() }, Vec::new());
        for compute in computes {
            let own = self.node_of(compute).and_then(|node| seating.seats.get_key_value(node));
            match own.map(|(node, _)| *node).filter(|node| seating.has_room(node)) {
                Some(node) => seating.seated.entry(node).or_default().push(compute),
                None => left.push(compute),
            }
        }
        let has_way = |compute: &str, node: &str| {
            self.may_use(compute, node)
                && (self.node_of(compute) == Some(node) || self.network.has_route(compute, node))
        };
        left.retain(|compute| !seating.seat(compute, &has_way, &mut HashSet::new()));
        for compute in left {
            if !seating.seat(
                compute,
                &|compute, node| self.may_use(compute, node),
                &mut HashSet::new(),
            ) {
                let spare = seating.seats.keys().copied().find(|node| seating.has_room(node));
                return Err(self.refusal(compute, spare));
            }
        }
        let seated = seating.seated.into_iter();
        Ok(seated
            .flat_map(|(node, computes)| computes.into_iter().map(move |it| (it, node)))
            .collect())
    }

    pub fn may_use(&self, compute: &str, node: &str) -> bool {
        self.node_of(compute) == Some(node) || self.network.check(compute, node).is_ok()
    }

    /// Why `compute` is left without storage, although `spare` may have some.
    pub fn refusal(&self, compute: &str, spare: Option<&str>) -> Error {
        let is_networked = self.network.knows(compute);
        let blocked = spare.and_then(|node| Some((node, self.network.check(compute, node).err()?)));
        match blocked.filter(|_| is_networked) {
            Some((node, obstacle)) => {
                Error::OutOfReach { compute: compute.into(), node: node.into(), obstacle }
            }
            None if is_networked || self.node_of(compute).is_some() => {
                Error::NoAllocationFor(compute.into())
            }
            None => Error::UnknownCompute(compute.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::placement::network::tests::{Hosts, network};
    use crate::placement::tests::rack;

    #[test]
    fn a_compute_gets_its_own_node_unless_another_has_no_other() {
        let cases: [(&str, Hosts, _); 4] = [
            ("its own", &[("x", &[]), ("a0", &[])], "a0:a x:b"),
            ("by route", &[("x", &[]), ("y", &["b"])], "x:b y:a"),
            ("one gives way", &[("a0", &[]), ("x", &["b"])], "a0:b x:a"),
            ("a route may come back", &[("x", &["b"]), ("y", &["b"])], "x:a y:b"),
        ];
        let rack = rack();
        for (name, computes, expected) in cases {
            let mut inventory = Inventory::new(&rack);
            inventory.network = network(computes);
            let pairs = inventory.pair([("a", 1), ("b", 1)].into(), computes.iter().map(|it| it.0));
            let pairs = BTreeMap::from_iter(pairs.unwrap())
                .into_iter()
                .map(|(it, node)| format!("{it}:{node}"));
            assert_eq!(Vec::from_iter(pairs).join(" "), expected, "{name}");
        }
    }

    proptest! {
        #[test]
        fn computes_that_fit_are_all_seated_within_their_routes(
            wishes in prop::collection::vec((any::<bool>(), any::<bool>()), 1..8),
        ) {
            // Each compute fits on its node, and may or may not have a route to the other.
            let names = Vec::from_iter((0..wishes.len()).map(|it| format!("x{it}")));
            let computes = Vec::from_iter(names.iter().zip(&wishes).map(|(name, wish)| {
                (&**name, match wish { (_, true) => &[][..], (true, _) => &["b"], _ => &["a"] })
            }));
            let on_a = wishes.iter().filter(|(is_on_a, _)| *is_on_a).count();
            let rack = rack();
            let mut inventory = Inventory::new(&rack);
            inventory.network = network(&computes);
            let seats = [("a", on_a), ("b", wishes.len() - on_a)];
            let pairs = inventory.pair(seats.into(), names.iter().map(String::as_str))?;
            prop_assert_eq!(pairs.values().filter(|node| **node == "a").count(), on_a);
            prop_assert!(computes.iter().all(|(name, unreachable)| !unreachable.contains(&pairs[name])));
        }
    }
}
