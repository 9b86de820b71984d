//! Which release of NFD an image holds, going by its tag.

/// The minor versions whose flags are known.
pub(super) const OLDEST: u32 = 12;
pub(super) const NEWEST: u32 = 19;

/// The release v0.`minor`.`patch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Release {
    pub minor: u32,
    pub patch: u32,
}

impl Release {
    pub(super) const fn new(minor: u32, patch: u32) -> Self {
        Self { minor, patch }
    }

    /// The release to treat this image as, with a note if that is a guess.
    pub(super) fn of(image: &str, notes: &mut Vec<String>) -> Self {
        let tag = tag(image).unwrap_or_default();
        let (release, doubt) = match version(tag) {
            None => (Self::new(NEWEST, 0), "has no tag that names a version"),
            Some((major, release)) if major > 0 || release.minor > NEWEST => {
                (Self::new(NEWEST, 0), "is newer than any release that warren knows")
            }
            Some((_, release)) if release.minor < OLDEST => {
                (release, "is older than any release that warren knows")
            }
            // Such a build dates from anywhere between the last release and the one it names.
            Some((_, release)) if tag.contains("-devel") => (release, "is a development build"),
            Some((_, release)) => return release,
        };
        let minor = release.minor.max(OLDEST);
        notes.push(format!(
            "operand.image {doubt}, so it is run as v0.{minor}; \
             use a tag from v0.{OLDEST}.0 to v0.{NEWEST} if it does not start"
        ));
        release
    }
}

fn tag(image: &str) -> Option<&str> {
    // A digest and a registry's port have colons too.
    let name = image.split('@').next()?.rsplit('/').next()?;
    Some(name.split_once(':')?.1)
}

/// The major version and the rest. Without a patch number, it is the first of its minor version.
fn version(tag: &str) -> Option<(u32, Release)> {
    let numbers = tag.strip_prefix('v').unwrap_or(tag).split(['-', '_']).next()?;
    let numbers: Option<Vec<u32>> = numbers.split('.').map(|part| part.parse().ok()).collect();
    match numbers?[..] {
        [major, minor] => Some((major, Release::new(minor, 0))),
        [major, minor, patch] => Some((major, Release::new(minor, patch))),
        _ => None,
    }
}
