//! An object's labels or annotations, held plainly or shared with other objects.

use std::collections::BTreeMap;

use internment::ArcIntern;

pub type Plain = Option<BTreeMap<String, String>>;

pub trait Table {
    fn value(&self, key: &str) -> Option<&str>;
    fn keys(&self) -> impl Iterator<Item = &str>;
    fn set(&mut self, key: &str, value: String);
    fn unset(&mut self, key: &str);
}

impl Table for Plain {
    fn value(&self, key: &str) -> Option<&str> {
        self.as_ref()?.get(key).map(String::as_str)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().flatten().map(|(key, _)| &**key)
    }

    fn set(&mut self, key: &str, value: String) {
        self.get_or_insert_default().insert(key.into(), value);
    }

    fn unset(&mut self, key: &str) {
        self.as_mut().map(|entries| entries.remove(key));
    }
}

/// A table ordered by key. An entry is stored once, however many objects have it, and goes with the last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared(Vec<ArcIntern<(String, String)>>);

impl Shared {
    fn place(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.0.as_str().cmp(key))
    }
}

impl Table for Shared {
    fn value(&self, key: &str) -> Option<&str> {
        Some(&self.0[self.place(key).ok()?].1)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| &*entry.0)
    }

    fn set(&mut self, key: &str, value: String) {
        let entry = ArcIntern::new((key.into(), value));
        match self.place(key) {
            Ok(at) => self.0[at] = entry,
            Err(at) => self.0.insert(at, entry),
        }
    }

    fn unset(&mut self, key: &str) {
        if let Ok(at) = self.place(key) {
            self.0.remove(at);
        }
    }
}

impl From<Plain> for Shared {
    fn from(plain: Plain) -> Self {
        Self(plain.unwrap_or_default().into_iter().map(ArcIntern::new).collect())
    }
}

/// Empty is absent, as the API server has it: a patch cannot add to a table that is not there.
impl From<Shared> for Plain {
    fn from(Shared(entries): Shared) -> Self {
        (!entries.is_empty()).then(|| entries.iter().map(|entry| (**entry).clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_table_behaves_as_a_plain_one() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut plain, mut shared) = (Plain::None, Shared::default());
        for _ in 0..500 {
            let [key, value] = [(); 2].map(|()| random.char('a'..='e').to_string());
            let (before, unchanged) = (shared.clone(), Plain::from(shared.clone()));
            if random.bool() {
                plain.set(&key, value.clone());
                shared.set(&key, value);
            } else {
                plain.unset(&key);
                shared.unset(&key);
            }
            assert_eq!(shared.value(&key), plain.value(&key));
            assert!(shared.keys().eq(plain.keys()));
            assert_eq!(shared, Shared::from(plain.clone()));
            assert_eq!(Plain::from(shared.clone()), plain.clone().filter(|it| !it.is_empty()));
            assert_eq!(Plain::from(before), unchanged);
        }
    }
}
