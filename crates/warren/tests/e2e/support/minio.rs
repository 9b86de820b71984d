//! A real S3 server on loopback, with one bucket.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use serde_json::json;
use warren_local::programs::{self, Origin, Package, Sum};

use super::DEADLINE;

const PACKAGE: Package = Package {
    name: "minio",
    origin: Origin::Conda("minio-server-2025.01.20.14.49.07-hbcca054_1.conda"),
    sum: Sum::Sha256("64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b"),
    programs: &["minio"],
};
/// The server ends when the shell's input closes, so it also does if the tests are killed.
const KEEPER: &str = r#""$@" </dev/null & read -r _; kill -KILL $!; wait; rm -rf "$0""#;

pub struct Minio {
    pub address: SocketAddr,
    pub folder: PathBuf,
    keeper: Child,
}

impl Minio {
    pub const KEY_ID: &str = "AKIATESTUSER";
    pub const SECRET: &str = "nobody-may-see-this";

    /// Fetches it if need be, which cannot be done from a network of a test's own.
    pub fn program() -> PathBuf {
        programs::find("minio", &[PACKAGE], &mut |_| {}).unwrap()
    }

    /// Its bucket is `bucket`.
    pub fn start() -> Self {
        Self::start_in("/var/tmp")
    }

    pub fn start_in(parent: impl AsRef<std::path::Path>) -> Self {
        let folder =
            tempfile::Builder::new().prefix("warren-test-").tempdir_in(parent).unwrap().keep();
        fs::create_dir(folder.join("data")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER]).arg(&folder).arg(Self::program()).current_dir(&folder);
        keeper.args(["server", "--quiet", "--certs-dir=certificates", "data"]);
        keeper.arg(format!("--address={address}"));
        keeper.envs([("MINIO_ROOT_USER", Self::KEY_ID), ("MINIO_ROOT_PASSWORD", Self::SECRET)]);
        keeper.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        keeper.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        let (server, began) =
            (Self { address, folder, keeper: keeper.spawn().unwrap() }, Instant::now());
        while let Err(error) = server.send("PUT", "bucket", b"") {
            assert!(began.elapsed() < DEADLINE, "MinIO has not started: {error}");
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }

    /// A signed request. `path` begins with the bucket, and is encoded already.
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>, ureq::Error> {
        let url = format!("http://{}/{path}", self.address);
        let request = ureq::http::Request::builder().method(method).uri(url);
        let mut request = request.body(HttpRequestBody::from(body.to_vec())).unwrap();
        let credential = AwsCredential {
            key_id: Self::KEY_ID.into(),
            secret_key: Self::SECRET.into(),
            token: None,
        };
        AwsAuthorizer::new(&credential, "s3", "us-east-1")
            .try_authorize(&mut request, None)
            .unwrap();
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        agent.run(request.map(|_| body))?.body_mut().with_config().read_to_vec()
    }

    #[track_caller]
    pub fn put(&self, key: &str, contents: impl AsRef<[u8]>) {
        self.send("PUT", &format!("bucket/{key}"), contents.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Vec<u8> {
        self.send("GET", &format!("bucket/{key}"), b"").unwrap()
    }

    #[track_caller]
    pub fn read(&self, key: &str) -> String {
        String::from_utf8(self.get(key)).unwrap()
    }

    /// The first thousand keys that start with `prefix`.
    #[track_caller]
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let listing = self.read(&format!("?list-type=2&prefix={prefix}"));
        listing.split("<Key>").skip(1).map(|it| it.split('<').next().unwrap().into()).collect()
    }

    /// How many uploads in parts are open. MinIO lists them only by key, so this looks at its disk.
    pub fn open_uploads(&self) -> usize {
        let by_key = fs::read_dir(self.folder.join("data/.minio.sys/multipart")).unwrap();
        by_key.flatten().map(|it| fs::read_dir(it.path()).map_or(0, Iterator::count)).sum()
    }

    /// Lets anybody list the bucket and read what is under `public/`.
    pub fn publish(&self) {
        let allow = |action, resource| json!({ "Effect": "Allow", "Principal": "*", "Action": [action], "Resource": [format!("arn:aws:s3:::{resource}")] });
        let statements =
            [allow("s3:ListBucket", "bucket"), allow("s3:GetObject", "bucket/public/*")];
        let policy = json!({ "Version": "2012-10-17", "Statement": statements });
        self.send("PUT", "bucket?policy=", policy.to_string().as_bytes()).unwrap();
    }

    /// The variables of the user who owns the bucket.
    pub fn keys_as_variables() -> [(&'static str, &'static str); 2] {
        [("AWS_ACCESS_KEY_ID", Self::KEY_ID), ("AWS_SECRET_ACCESS_KEY", Self::SECRET)]
    }

    /// The same, as `~/.aws/credentials` has them.
    pub fn keys_as_file() -> String {
        let lines =
            Self::keys_as_variables().map(|(name, it)| format!("{} = {it}\n", name.to_lowercase()));
        format!("[default]\n{}", lines.concat())
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        self.keeper.wait().ok();
    }
}
