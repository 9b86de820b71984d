//! What a plan says of each of its objects.

use serde_json::Value;

/// On an operand: the UID of the object whose plan lists it.
pub const OWNER_LABEL: &str = "warren.internal/operand-of";

/// One object of a plan.
#[derive(Clone, Debug, PartialEq)]
pub enum Planned {
    Exactly(Value),
    /// Made if it is absent. Whoever made the object, it is then the administrator's to edit.
    Initially(Value),
    /// Neither made, changed nor removed, as it is not known what it should be.
    AsItIs(Value),
}

impl Planned {
    pub fn object(&self) -> &Value {
        let (Self::Exactly(object) | Self::Initially(object) | Self::AsItIs(object)) = self;
        object
    }
}
