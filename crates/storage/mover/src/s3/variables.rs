//! A user's `AWS_*` variables, and the files in `~/.aws` that fill in for them.
//!
//! No error or `Debug` output here holds a value, since any of them may be a secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
/// In each pair, the first counts if both are set.
const REGION: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];
const ENDPOINT: [&str; 2] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"];
const PROFILE: [&str; 2] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"];
const CREDENTIALS_FILE: &str = "AWS_SHARED_CREDENTIALS_FILE";
const CONFIG_FILE: &str = "AWS_CONFIG_FILE";
const HOME: &str = "HOME";

const SETTINGS: [&str; 7] = [KEY_ID, SECRET, TOKEN, REGION[0], REGION[1], ENDPOINT[0], ENDPOINT[1]];
const OF_FILES: [&str; 5] = [HOME, PROFILE[0], PROFILE[1], CREDENTIALS_FILE, CONFIG_FILE];
/// Each of these has another program or server make the keys.
const INDIRECT: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];
const LARGEST_FILE: u64 = 1 << 20;

/// Those of a user's variables that concern S3.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, String>);

/// What signs a request.
#[derive(Clone)]
pub struct Keys {
    /// The access key's id.
    pub id: String,
    /// Its secret.
    pub secret: String,
    /// Temporary keys come with this.
    pub token: Option<String>,
}

/// Why a user's variables and files give no usable credentials.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum BadProfile {
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("line {line} of {} is neither `[profile]` nor `key = value` beneath one", .path.display())]
    Malformed { path: PathBuf, line: usize },
    #[error(
        "AWS_PROFILE names the profile {0:?}, which neither ~/.aws/credentials nor ~/.aws/config has"
    )]
    NoProfile(String),
    #[error(
        "the AWS profile {0:?} gets its keys through {1}, which warren does not run; first run `eval \"$(aws configure export-credentials --format env)\"`"
    )]
    Indirect(String, &'static str),
    #[error("the credentials have {0}, but no {1}")]
    Partial(&'static str, &'static str),
    #[error("the credentials' {0} has a space, a quotation mark or a character that is not ASCII")]
    NotAKey(&'static str),
}

type Section = BTreeMap<String, String>;

impl Variables {
    /// Those that `lookup` has, with the ones that say where the user's files are.
    pub fn of(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let names = SETTINGS.iter().chain(&OF_FILES);
        // A Secret that was made from a file has a line's end in each value.
        let all =
            names.filter_map(|&name| Some((name.to_owned(), lookup(name)?.trim().to_owned())));
        Self(all.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// The same, with no way to any file.
    pub fn without_files(mut self) -> Self {
        self.0.retain(|name, _| SETTINGS.contains(&&**name));
        self
    }

    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The file of credentials and the file of settings, where they would be.
    fn files(&self) -> [Option<PathBuf>; 2] {
        [(CREDENTIALS_FILE, ".aws/credentials"), (CONFIG_FILE, ".aws/config")].map(
            |(name, usual)| {
                let in_home = |rest| Some(Path::new(self.get(&[HOME])?).join(rest));
                match self.get(&[name]) {
                    Some(path) => path.strip_prefix("~/").map_or(Some(path.into()), in_home),
                    None => in_home(usual),
                }
            },
        )
    }

    /// Reads the files, with the rights of the caller, for whatever the variables leave open. `root` is
    /// where this process has the machine's `/`.
    pub fn resolved(&self, root: &Path) -> Result<Self, BadProfile> {
        let name = self.get(&PROFILE).unwrap_or("default");
        let in_root =
            |path: PathBuf| path.strip_prefix("/").map_or(path.clone(), |it| root.join(it));
        let [credentials, config] =
            self.files().map(|path| path.map_or(Ok(Default::default()), |it| read(&in_root(it))));
        let (mut credentials, mut config) = (credentials?, config?);
        let settings = config.remove(&format!("profile {name}")).or_else(|| config.remove(name));
        let sections = [settings, credentials.remove(name)];
        let has_keys = self.get(&[KEY_ID, SECRET]).is_some();
        if self.get(&PROFILE).is_some() && sections == [None, None] && !has_keys {
            return Err(BadProfile::NoProfile(name.into()));
        }
        let profile = Section::from_iter(sections.into_iter().flatten().flatten());
        let service = profile.get("services").and_then(|it| config.get(&format!("services {it}")));

        let mut resolved = self.clone().without_files();
        let mut fill = |names: &[&str], value: Option<&String>| {
            let value = value.filter(|_| self.get(names).is_none());
            resolved.0.extend(value.map(|value| (names[0].into(), value.clone())));
        };
        let for_s3 = service.unwrap_or(&profile).get("s3.endpoint_url");
        fill(&ENDPOINT, for_s3.or(profile.get("endpoint_url")));
        fill(&REGION, profile.get("region"));
        if !has_keys {
            let has_own = profile.contains_key(&KEY_ID.to_lowercase());
            let is_used =
                |key: &&str| profile.contains_key(*key) && (!has_own || *key == INDIRECT[0]);
            if let Some(key) = INDIRECT.into_iter().find(is_used) {
                return Err(BadProfile::Indirect(name.into(), key));
            }
            [KEY_ID, SECRET, TOKEN]
                .iter()
                .for_each(|it| fill(&[it], profile.get(&it.to_lowercase())));
        }
        resolved.keys().map(|_| resolved)
    }

    /// Nothing if requests are to be anonymous.
    pub fn keys(&self) -> Result<Option<Keys>, BadProfile> {
        let is_plain = |it: &str| it.chars().all(|c| c.is_ascii_graphic() && !"\"'".contains(c));
        if let Some(name) =
            [KEY_ID, TOKEN].into_iter().find(|it| !self.get(&[it]).is_none_or(is_plain))
        {
            return Err(BadProfile::NotAKey(name));
        }
        match [KEY_ID, SECRET, TOKEN].map(|name| self.get(&[name]).map(String::from)) {
            [Some(id), Some(secret), token] => Ok(Some(Keys { id, secret, token })),
            [None, None, _] => Ok(None),
            [Some(_), ..] => Err(BadProfile::Partial(KEY_ID, SECRET)),
            [None, ..] => Err(BadProfile::Partial(SECRET, KEY_ID)),
        }
    }

    /// The server that the user has named.
    pub fn endpoint(&self) -> Option<&str> {
        self.get(&ENDPOINT)
    }

    /// The region that the user has named.
    pub fn region(&self) -> Option<&str> {
        self.get(&REGION)
    }

    fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.0.get(*name)).map(String::as_str)
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.0.keys()).finish()
    }
}

/// The sections of a file, which need not exist.
fn read(path: &Path) -> Result<BTreeMap<String, Section>, BadProfile> {
    let load = || {
        // A FIFO in the file's place must not hang a job.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let (file, mut bytes) =
            (fs::File::from(rustix::fs::open(path, flags, 0.into())?), Vec::new());
        match io::Read::read_to_end(&mut io::Read::take(file, LARGEST_FILE), &mut bytes)? as u64 {
            LARGEST_FILE => Err(io::Error::other("it has a MiB or more")),
            _ => Ok(bytes),
        }
    };
    let bytes = warren_host::files::if_present(load());
    let bytes = bytes.map_err(|source| BadProfile::Unreadable { path: path.into(), source })?;
    let text = encoding_rs::UTF_8.decode(bytes.as_deref().unwrap_or_default()).0;
    parse(&text).map_err(|line| BadProfile::Malformed { path: path.into(), line })
}

/// Fails with a line's number. A key that is indented beneath `s3 =` becomes `s3.key`.
fn parse(text: &str) -> Result<BTreeMap<String, Section>, usize> {
    let (mut sections, mut current, mut parent) = (BTreeMap::<_, Section>::new(), None, None);
    for (raw, number) in text.lines().flat_map(|line| line.split('\r')).zip(1_usize..) {
        let (line, indent) = (raw.trim(), raw.len() - raw.trim_start().len());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        } else if let Some(header) = line.strip_prefix('[') {
            let words = header.split_once(']').ok_or(number)?.0.split_whitespace();
            let name = Vec::from_iter(words).join(" ").replace(['"', '\''], "");
            sections.entry(name.clone()).or_default();
            (current, parent) = (Some(name), None);
            continue;
        }
        let (key, value) = line.split_once('=').ok_or(number)?;
        let section = current.as_ref().and_then(|name| sections.get_mut(name)).ok_or(number)?;
        let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|it| value.find(it)).min();
        let (key, value) =
            (key.trim().to_lowercase(), value[..comment.unwrap_or(value.len())].trim());
        parent = parent.filter(|(_, own)| indent > *own);
        match &parent {
            Some((outer, _)) => drop(section.insert(format!("{outer}.{key}"), value.into())),
            None if value.is_empty() => parent = Some((key, indent)),
            None => drop(section.insert(key, value.into())),
        }
    }
    Ok(sections)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CREDENTIALS: &str = "[default]\naws_access_key_id = id\naws_secret_access_key = s#c=t\n\n\
        # Temporary\n[lab]\nAWS_ACCESS_KEY_ID=lab ; a note\naws_secret_access_key=x\naws_session_token=t\n\
        [half]\naws_access_key_id = id\n";
    const CONFIG: &str = "[default]\nregion = north\nendpoint_url = http://one\n\
        [profile lab]\nservices = own\n[services own]\ns3 =\n  endpoint_url = http://two\n\
        [profile sso]\nsso_session = work\n";

    /// The key's id, its secret, its token, the region and the server, or else the error.
    fn sketch(credentials: &[u8], variables: &str) -> String {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".aws")).unwrap();
        fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
        fs::write(home.path().join(".aws/config"), CONFIG).unwrap();
        let all = format!("{variables} HOME={}", home.path().display());
        let lookup =
            |name: &str| all.split(' ').find_map(|it| it.strip_prefix(&format!("{name}=")));
        match Variables::of(|name| lookup(name).map(String::from)).resolved("/".as_ref()) {
            Ok(found) => Vec::from_iter(found.iter().map(|(_, value)| value)).join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn variables_come_before_files_and_a_profile_is_never_passed_over() {
        let cases = [
            ("", "id http://one north s#c=t"),
            ("AWS_PROFILE=lab", "lab http://two x t"),
            ("AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b\n AWS_PROFILE=lab", "a http://two b"),
            ("AWS_ENDPOINT_URL=http://mine AWS_DEFAULT_REGION=south", "id south http://mine s#c=t"),
            ("AWS_SHARED_CREDENTIALS_FILE=~/none AWS_CONFIG_FILE=/dev/null", ""),
            (
                "AWS_ACCESS_KEY_ID=a",
                "the credentials have AWS_ACCESS_KEY_ID, but no AWS_SECRET_ACCESS_KEY",
            ),
            (
                "AWS_PROFILE=half",
                "the credentials have AWS_ACCESS_KEY_ID, but no AWS_SECRET_ACCESS_KEY",
            ),
        ];
        for (variables, expected) in cases {
            assert_eq!(sketch(CREDENTIALS.as_bytes(), variables), expected, "{variables}");
        }
        let refusals = [
            (CREDENTIALS, "AWS_PROFILE=nobody", "which neither"),
            (CREDENTIALS, "AWS_PROFILE=sso", "through sso_session"),
            (CREDENTIALS, "AWS_CONFIG_FILE=/dev/zero", "a MiB or more"),
            ("aws_secret_access_key = hidden", "", "line 1 of"),
            ("[default]\naws_access_key_id = \"hidden\"", "", "a quotation mark"),
        ];
        for (credentials, variables, expected) in refusals {
            let message = sketch(credentials.as_bytes(), variables);
            assert!(message.contains(expected) && !message.contains("hidden"), "{message}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let marked = format!("\u{feff}{}", CREDENTIALS.replace('\n', " \r\n  "));
        let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        for saved in [marked.as_bytes(), &wide, CREDENTIALS.replace('\n', "\r").as_bytes()] {
            assert_eq!(sketch(saved, "AWS_PROFILE=lab"), "lab http://two x t");
        }
    }

    proptest! {
        #[test]
        fn any_value_comes_through_whole(secret in "[!-~&&[^#;]][!-~]{0,40}", noise in "[\\[\\]=#;a é\t\r\n]{0,30}") {
            let sections = parse(&format!("[p]\nkey = {secret}\n")).unwrap();
            prop_assert_eq!(&sections["p"]["key"], &secret);
            prop_assert!(parse(&noise).err().is_none_or(|line| line <= noise.len()));
        }
    }
}
