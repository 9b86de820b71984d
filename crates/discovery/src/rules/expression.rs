//! The operators.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use warren_api::nfd::{Expression, Operator};

use super::Error;
use super::budget::{Budget, STEP};
use super::pattern::Pattern;
use super::version::{self, Version};

/// An expression that is known to be sound, ready to try on many values.
pub enum Test<'a> {
    Always(bool),
    Is(&'static str),
    Among { values: &'a [String], is_wanted: bool },
    Matches(Vec<Pattern>),
    Between { read: Reader, bounds: (Bound<Version>, Bound<Version>) },
}

/// An integer is read as a version with only a major part, so one comparison serves both.
type Reader = fn(&str) -> Result<Version, Error>;

impl<'a> Test<'a> {
    pub fn new(expression: &'a Expression, budget: &Budget) -> Result<Self, Error> {
        use Operator::*;
        let (op, values) = (expression.op, expression.value.as_slice());
        let miscounted = |wanted| Err(Error::ValueCount { op, wanted, given: values.len() });
        let read = || match expression.value_type.as_str() {
            "" => Ok(integer as Reader),
            "version" => Ok(version::parse as Reader),
            other => Err(Error::Type(other.into())),
        };
        let bound = |text: &str| {
            read()?(text).map(if matches!(op, Ge | Le | GeLe) { Included } else { Excluded })
        };
        let between = |low, high| Ok(Self::Between { read: read()?, bounds: (low, high) });
        match (op, values) {
            (Exists | DoesNotExist, []) => Ok(Self::Always(op == Exists)),
            (IsTrue, []) => Ok(Self::Is("true")),
            (IsFalse, []) => Ok(Self::Is("false")),
            (In | NotIn | InRegexp, []) => miscounted("one value or more"),
            (In | NotIn, _) => Ok(Self::Among { values, is_wanted: op == In }),
            (InRegexp, _) => {
                let patterns = values.iter().map(|text| Pattern::new(text, budget));
                patterns.collect::<Result<_, _>>().map(Self::Matches)
            }
            (Gt | Ge, [low]) => between(bound(low)?, Unbounded),
            (Lt | Le, [high]) => between(Unbounded, bound(high)?),
            (Gt | Ge | Lt | Le, _) => miscounted("one value"),
            (GtLt | GeLe, [low, high]) => {
                if expression.value_type.is_empty() && integer(low)? >= integer(high)? {
                    return Err(Error::Bounds);
                }
                between(bound(low)?, bound(high)?)
            }
            (GtLt | GeLe, _) => miscounted("two values"),
            _ => miscounted("no value"),
        }
    }

    /// Whether the expression holds of an element that is present and has this value.
    pub fn holds(&self, value: &str, budget: &Budget) -> Result<bool, Error> {
        budget.spend(STEP)?;
        match self {
            Self::Always(answer) => Ok(*answer),
            Self::Is(word) => Ok(value == *word),
            Self::Among { values, is_wanted } => {
                budget.spend(values.len() / 4)?;
                Ok(values.iter().any(|listed| listed == value) == *is_wanted)
            }
            Self::Matches(patterns) => {
                let mut answers = patterns.iter().map(|pattern| pattern.is_match(value, budget));
                answers.find(|answer| *answer != Ok(false)).unwrap_or(Ok(false))
            }
            Self::Between { read, bounds } => Ok(bounds.contains(&read(value)?)),
        }
    }
}

fn integer(text: &str) -> Result<Version, Error> {
    text.parse().map(|number| [number, 0, 0]).map_err(|_| Error::NotInteger(text.into()))
}
