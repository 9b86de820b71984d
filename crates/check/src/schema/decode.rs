//! Unknown fields, nulls and defaults.

use serde_json::{Map, Value};

use super::Schema;
use crate::finding::{Finding, Findings, Part, Path};
use crate::suggest;

impl Schema {
    /// Drops unknown fields and nulls, and fills in defaults.
    pub fn decode(&self, object: &mut Value, findings: &mut Findings) {
        self.decode_at(object, &Path::default(), None, findings);
    }

    fn decode_at(
        &self,
        value: &mut Value,
        path: &Path,
        parent: Option<&Self>,
        findings: &mut Findings,
    ) {
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.nullable) {
            value.clone_from(default);
        }
        match (value, &self.items) {
            (Value::Array(items), Some(schema)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    schema.decode_at(item, &path.item(index), parent, findings);
                }
            }
            // Validation has more to say about a map where none belongs.
            (Value::Object(fields), _) if self.r#type == Some(super::Type::Object) => {
                self.decode_fields(fields, path, parent, findings);
            }
            _ => {}
        }
    }

    fn decode_fields(
        &self,
        fields: &mut Map<String, Value>,
        path: &Path,
        parent: Option<&Self>,
        findings: &mut Findings,
    ) {
        let absent = self.properties.keys().filter(|name| !fields.contains_key(*name));
        let absent = Vec::from_iter(absent.map(String::as_str));
        for name in &absent {
            let default = self.properties[*name].default.clone();
            fields.extend(default.map(|default| ((*name).into(), default)));
        }
        fields.retain(|name, value| {
            let here = path.field(name);
            if let Some(schema) = self.field(name) {
                schema.decode_at(value, &here, Some(self), findings);
                return schema.nullable || !value.is_null();
            }
            let meant = suggest::nearest(name, absent.iter().copied());
            let mut finding =
                Finding::error(&here, format_args!("unknown field `{name}` in {path}"))
                    .at(Part::Key);
            if self.is_open {
                finding = finding.into_warning();
            }
            match meant {
                Some(meant) => {
                    findings.push(finding.suggest(suggest::did_you_mean(meant)));
                    if !self.is_open {
                        findings.suppress(path.field(meant));
                    }
                }
                // Any field may stand in an open map, so only a likely slip is worth a word.
                None if self.is_open => {}
                None => findings.push(finding.suggest(self.advice_on(name, parent))),
            }
            self.is_open
        });
    }

    fn advice_on(&self, unknown: &str, parent: Option<&Self>) -> String {
        let takes_it = |schema: &Self| schema.properties.contains_key(unknown);
        if let Some((owner, _)) = self.properties.iter().find(|(_, schema)| takes_it(schema)) {
            format!("it belongs under `{owner}`")
        } else if parent.is_some_and(takes_it) {
            "it belongs one level further out".into()
        } else {
            suggest::listed(&Vec::from_iter(self.properties.keys().map(String::as_str)))
        }
    }
}
