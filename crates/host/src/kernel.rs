//! The version of Linux that this machine runs.
//!
//! Ask for the version only where trying cannot tell, as when a call exists but promises less.
//! Elsewhere, make the call and fall back on `ENOSYS`, since distributions add calls to old kernels.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The running kernel's version, if it is older than `self`.
    pub fn unmet(self) -> Option<Self> {
        let running = Self::of(&rustix::system::uname().release().to_string_lossy())?;
        (running < self).then_some(running)
    }

    fn of(release: &str) -> Option<Self> {
        let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_number_and_not_as_text() {
        let cases = [
            ("4.18.0-553.el8_10.x86_64", Some(false)),
            ("5.7.19", Some(false)),
            ("5.8-rc1", Some(true)),
            ("5.14.0-427.el9.aarch64+64k", Some(true)),
            ("10.0", Some(true)),
            ("custom", None),
        ];
        for (release, expected) in cases {
            assert_eq!(Version::of(release).map(|it| it >= Version(5, 8)), expected, "{release}");
        }
    }
}
