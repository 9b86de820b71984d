//! `s3://BUCKET/KEY`.

use crate::staging::Confined;

/// How an address begins.
pub const SCHEME: &str = "s3://";
pub const LONGEST_KEY: usize = 1024;

/// A place in a bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address<'a> {
    /// The bucket's name.
    pub bucket: &'a str,
    /// What follows that. It is empty, or starts with a slash.
    pub rest: &'a str,
}

/// Each message completes "the path ...".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadAddress {
    /// What follows the scheme is no bucket's name.
    #[error(
        "has to be s3://BUCKET/KEY, where BUCKET has only letters, digits, dots, dashes and underscores; the server and the credentials are no part of it"
    )]
    Bucket,
    /// The key does not read as a path, and an object store would not resolve it as one.
    #[error("has a key with an empty part, . or .., or with a control character")]
    Key,
    /// No object can have the key.
    #[error("has a key of more than {LONGEST_KEY} bytes")]
    TooLong,
}

/// Whether `path` is meant as an address.
pub fn is_address(path: &str) -> bool {
    path.starts_with(SCHEME)
}

/// Whether `url` names a server and nothing else.
pub fn is_endpoint(url: &str) -> bool {
    let server = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
    let server = server.strip_suffix('/').unwrap_or(server);
    !server.is_empty()
        && server.chars().all(|it| it.is_ascii_alphanumeric() || "._-:[]".contains(it))
}

/// Whether one part of a key can be the name of a file, and means nothing else in a URL.
pub fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(|it: char| it.is_ascii_control())
}

impl<'a> Address<'a> {
    /// Fails unless `path` [is an address](is_address), and a sound one.
    pub fn parse(path: &'a str) -> Result<Self, BadAddress> {
        let text = path.strip_prefix(SCHEME).ok_or(BadAddress::Bucket)?;
        let (bucket, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        if bucket.len() > 255 || !bucket.chars().all(is_in_name) || !is_plain_name(bucket) {
            Err(BadAddress::Bucket)
        } else if !rest.split_terminator('/').skip(1).all(is_plain_name) {
            Err(BadAddress::Key)
        } else if rest.len() > 1 + LONGEST_KEY {
            Err(BadAddress::TooLong)
        } else {
            Ok(Self { bucket, rest })
        }
    }
}

impl From<Address<'_>> for Confined {
    fn from(Address { bucket, rest }: Address) -> Self {
        let path = rest.strip_prefix('/').filter(|key| !key.is_empty()).unwrap_or(rest);
        Self { root: format!("{SCHEME}{bucket}").into(), path: path.into() }
    }
}

impl Confined {
    /// The bucket that this lies in, if it is no path of a file system.
    pub fn bucket(&self) -> Option<&str> {
        self.root.to_str()?.strip_prefix(SCHEME)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_is_taken_as_it_is_written_or_refused() {
        let cases = [
            ("s3://b", Ok("")),
            ("s3://b/", Ok("/")),
            ("s3://my.Old_bucket-1/a b/%41+é/", Ok("a b/%41+é/")),
            ("s3://", Err(BadAddress::Bucket)),
            ("s3:///b", Err(BadAddress::Bucket)),
            ("s3://../b", Err(BadAddress::Bucket)),
            ("s3://key:secret@b/a", Err(BadAddress::Bucket)),
            ("s3://host:9000/b", Err(BadAddress::Bucket)),
            ("s3://b//a", Err(BadAddress::Key)),
            ("s3://b/a//", Err(BadAddress::Key)),
            ("s3://b/a/../c", Err(BadAddress::Key)),
            ("s3://b/a\nc", Err(BadAddress::Key)),
            (&format!("s3://b/{}", "a".repeat(1025)), Err(BadAddress::TooLong)),
        ];
        for (text, expected) in cases {
            let path = Address::parse(text).map(|it| Confined::from(it).path);
            assert_eq!(path.as_deref().map_err(|it| *it), expected, "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_key_that_is_accepted_is_its_own_names(text in "s3://b(/(a|é|\\.|\\.\\.|)){0,6}") {
            if let Ok(address) = Address::parse(&text) {
                prop_assert_eq!(Confined::from(address).names().join("/"), address.rest.trim_matches('/'));
                prop_assert!(!Confined::from(address).names().contains(&".."));
            }
        }
    }
}
