//! Whether terms hold of a node's features, and which elements made them hold.

use std::collections::BTreeMap;

use warren_api::nfd::{Expression, Features, Instance, Nil, Operator, Term};

use super::Error;
use super::budget::{Budget, STEP};
use super::expression::Test;

/// An element that matched. It borrows from the features, which can be large.
pub enum Element<'a> {
    Flag(&'a str),
    Attribute(&'a str, &'a str),
    Instance(&'a BTreeMap<String, String>),
}

/// The elements that matched, under each feature's name as the terms spell it.
pub type Matched<'a> = BTreeMap<&'a str, Vec<Element<'a>>>;

/// What matched, if all the terms hold.
pub fn all<'a>(
    terms: &'a [Term],
    features: &'a Features,
    budget: &Budget,
) -> Result<Option<Matched<'a>>, Error> {
    let mut matched = Matched::new();
    for term in terms {
        let Some(feature) = Feature::find(features, &term.feature) else { return Ok(None) };
        let elements = feature.matching(term, budget).map_err(|error| error.at(&term.feature))?;
        let Some(elements) = elements else { return Ok(None) };
        matched.entry(&term.feature).or_default().extend(elements);
    }
    Ok(Some(matched))
}

/// One feature, which may have several shapes at once.
struct Feature<'a> {
    flags: Option<&'a BTreeMap<String, Nil>>,
    attributes: Option<&'a BTreeMap<String, String>>,
    instances: &'a [Instance],
}

/// The elements that meet a condition, or `None` if it does not hold.
type Found<'a> = Result<Option<Vec<Element<'a>>>, Error>;

impl<'a> Feature<'a> {
    fn find(features: &'a Features, name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let flags = features.flags.get(&name).map(|set| &set.elements);
        let attributes = features.attributes.get(&name).map(|set| &set.elements);
        let instances = features.instances.get(&name).map(|set| set.elements.as_slice());
        let is_known = flags.is_some() || attributes.is_some() || instances.is_some();
        is_known.then(|| Self { flags, attributes, instances: instances.unwrap_or_default() })
    }

    fn matching(&self, term: &'a Term, budget: &Budget) -> Found<'a> {
        let mut elements = Vec::new();
        if let Some(expressions) = &term.match_expressions {
            let conditions = expressions.iter().map(|(name, e)| Condition::new(name, e, budget));
            let conditions: Vec<_> = conditions.collect();
            let named = self.flags_and_attributes(&conditions)?;
            let instances = self.instances_with(|attributes| {
                budget.spend(STEP)?;
                let mut answers = conditions.iter().map(|c| c.of_attributes(attributes));
                answers.find(|answer| *answer != Ok(true)).unwrap_or(Ok(true))
            })?;
            if named.is_none() && instances.is_empty() {
                return Ok(None);
            }
            elements.extend(named.into_iter().flatten().chain(instances));
        }
        if let Some(expression) = &term.match_name {
            let named = self.named(&Condition::new("matchName", expression, budget))?;
            if named.is_empty() {
                return Ok(None);
            }
            elements.extend(named);
        }
        Ok(Some(elements))
    }

    fn flags_and_attributes(&self, conditions: &[Condition<'a, '_>]) -> Found<'a> {
        if self.flags.is_none() && self.attributes.is_none() {
            return Ok(None);
        }
        let mut elements = Vec::new();
        for condition in conditions {
            let name = condition.name;
            let flag = self.flags.map(|flags| condition.of_presence(flags.contains_key(name)));
            let attribute = self.attributes.map(|attributes| condition.of_attributes(attributes));
            let answers = [flag.transpose()?, attribute.transpose()?];
            let holds = match condition.op {
                Operator::DoesNotExist => !answers.contains(&Some(false)),
                _ => answers.contains(&Some(true)),
            };
            if !holds {
                return Ok(None);
            }
            let [flag, attribute] = answers.map(|answer| answer == Some(true));
            let value = self.attributes.and_then(|all| all.get(name)).map_or("", String::as_str);
            elements.extend(flag.then_some(Element::Flag(name)));
            elements.extend(attribute.then_some(Element::Attribute(name, value)));
        }
        Ok(Some(elements))
    }

    fn named(&self, condition: &Condition) -> Result<Vec<Element<'a>>, Error> {
        let flags = self.flags.into_iter().flatten().map(|(name, _)| (name, Element::Flag(name)));
        let attributes = self.attributes.into_iter().flatten();
        let attributes = attributes.map(|(name, value)| (name, Element::Attribute(name, value)));
        let mut named = Vec::new();
        for (name, element) in flags.chain(attributes) {
            if condition.of_value(name)? {
                named.push((name, element));
            }
        }
        named.sort_by_key(|(name, _)| *name);
        let instances = self.instances_with(|attributes| {
            attributes.keys().try_fold(false, |any, name| Ok(condition.of_value(name)? || any))
        })?;
        Ok(named.into_iter().map(|(_, element)| element).chain(instances).collect())
    }

    fn instances_with(
        &self,
        is_wanted: impl Fn(&BTreeMap<String, String>) -> Result<bool, Error>,
    ) -> Result<Vec<Element<'a>>, Error> {
        let mut elements = Vec::new();
        for instance in self.instances {
            if is_wanted(&instance.attributes)? {
                elements.push(Element::Instance(&instance.attributes));
            }
        }
        Ok(elements)
    }
}

/// An expression, and the element that it is about.
struct Condition<'a, 'b> {
    name: &'a str,
    op: Operator,
    /// As in NFD, a faulty test fails the rule only when it is needed. Failing sooner would take
    /// away labels that another alternative of `matchAny` gives.
    test: Result<Test<'a>, Error>,
    budget: &'b Budget,
}

impl<'a, 'b> Condition<'a, 'b> {
    fn new(name: &'a str, expression: &'a Expression, budget: &'b Budget) -> Self {
        Self { name, op: expression.op, test: Test::new(expression, budget), budget }
    }

    fn of_attributes(&self, attributes: &BTreeMap<String, String>) -> Result<bool, Error> {
        attributes.get(self.name).map_or_else(|| self.of_presence(false), |v| self.of_value(v))
    }

    fn of_value(&self, value: &str) -> Result<bool, Error> {
        let test = self.test.as_ref().map_err(Error::clone);
        test.and_then(|test| test.holds(value, self.budget)).map_err(|error| error.at(self.name))
    }

    /// The answer for a flag or an absent element, neither of which has a value.
    fn of_presence(&self, is_present: bool) -> Result<bool, Error> {
        match self.op {
            Operator::Exists | Operator::DoesNotExist => Ok(self.of_value("")? == is_present),
            _ => Ok(false),
        }
    }
}
