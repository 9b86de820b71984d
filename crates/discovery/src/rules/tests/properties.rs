use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use warren_api::nfd::{Expression, Operator, Term};

use super::*;
use crate::names::{is_key, is_label_value};

const WORD: &str = "HZ|AVX|vendor|250|1|6\\.8|@kernel\\.config\\.HZ|[a(@./é ]{0,4}";
const ARGUMENT: &str =
    r#"-1|0|2|9223372036854775807|1\.5|nil|true|\.pci\.device|list|dict|"[aé%*$(.\[1]{0,4}""#;

fn rule() -> impl Strategy<Value = Rule> {
    let expression =
        (select(Operator::ALL), vec(WORD, 0..3), "(version)?").prop_map(|(op, values, kind)| {
            Expression::default().with_op(op).with_value(values).with_value_type(kind)
        });
    let term = (
        "cpu\\.cpuid|kernel\\.config|pci\\.device|rule\\.matched",
        btree_map(WORD, expression, 0..2),
    )
        .prop_map(|(name, tests)| Term::default().with_feature(name).with_match_expressions(tests));
    let pairs = || btree_map(WORD, WORD, 0..3);
    (vec(term, 0..2), pairs(), pairs()).prop_map(|(terms, labels, resources)| {
        Rule::default()
            .with_match_features(terms)
            .with_labels(labels)
            .with_extended_resources(resources)
    })
}

proptest! {
    #[test]
    fn any_rules_give_valid_items_and_the_same_again(rules in vec(rule(), 0..4)) {
        let mut features = machine();
        let first = evaluate(&[("a", &rules)], &mut features);
        prop_assert_eq!(&features, &machine());
        prop_assert_eq!(&first, &evaluate(&[("a", &rules)], &mut features));
        prop_assert!(first.0.labels.iter().all(|(key, value)| is_key(key) && is_label_value(value)));
        prop_assert!(first.0.resources.iter().all(|(key, value)| is_key(key) && warren_kit::quantity::whole(value).is_some()));
    }

    /// The library turns a function's panic into an error, which would hide it.
    #[test]
    fn no_function_panics(args in vec(ARGUMENT, 0..4)) {
        for name in template::function_names() {
            let error = render(&format!("{{{{ {name} {} }}}}", args.join(" "))).err();
            prop_assert!(error.as_ref().is_none_or(|error| !error.contains("panicked")), "{error:?}");
        }
    }

    #[test]
    fn any_text_is_a_template_or_an_error(
        text in r#"(\{\{-? ?|-? ?\}\}|if |else |end|range |define |\$a|:=|/\*|\*/|0x|[.|()"'`\\é1 \n]){0,16}"#,
    ) {
        prop_assert_eq!(render(&text), render(&text));
    }
}

#[test]
fn the_manual_lists_every_function() {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/reference/feature-rules.md"
    ))
    .unwrap();
    template::function_names().for_each(|name| assert_says(&manual, &format!("`{name}`")));
}
