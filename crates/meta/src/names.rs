//! The API server's rules for names and labels.

/// The longest length of a label's value, and of one part of a DNS name.
pub const LONGEST_LABEL: usize = 63;

/// Whether `key` is a qualified name: a name, with or without a DNS subdomain and `/` before it.
pub fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((namespace, name)) => is_subdomain(namespace) && is_name(name),
        None => is_name(key),
    }
}

/// Whether a label or a taint can have this value.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

fn is_name(name: &str) -> bool {
    name.len() <= LONGEST_LABEL && is_word(name, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether most kinds of object can have this name.
pub fn is_subdomain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, is_plain, "-"))
}

/// Whether a Namespace can have this name.
pub fn is_namespace(name: &str) -> bool {
    name.len() <= LONGEST_LABEL && is_subdomain(name) && !name.contains('.')
}

/// Whether `word` is made of plain characters, with `joiners` allowed between them.
fn is_word(word: &str, is_plain: fn(char) -> bool, joiners: &str) -> bool {
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|c| is_plain(c) || joiners.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_follow_the_api_servers_rules() {
        let (longest, domain) = ("a".repeat(63), "a".repeat(253));
        for key in ["a", "A.b_c-9", "vendor.io/X", &longest, &format!("{domain}/{longest}")] {
            assert!(is_key(key), "{key}");
        }
        let (long, far) = (format!("{longest}a"), format!("{domain}a/b"));
        for key in ["", "/a", "a/", "a/b/c", "A.io/b", "a..io/b", "-a", "a b", "é", &long, &far] {
            assert!(!is_key(key), "{key}");
        }
        assert!(["", "5.4_rc-1", &longest].into_iter().all(is_label_value));
        assert!(!["a/b", "1+", " ", &long].into_iter().any(is_label_value));
    }
}
