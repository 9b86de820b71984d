//! The cluster's keys, and the kubeconfig that holds the administrator's.

use std::fs;
use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use warren_host::durable;
use warren_host::files::During;
use warren_kit::kubeconfig;
use warren_kit::pki::{Authority, Identity};

use crate::{Error, Folder};

const LOOPBACK: &[&str] = &["127.0.0.1", "localhost"];

/// Files in `pki`. Each identity is a `.crt` and a `.key`; an authority is only a `.crt`.
pub mod name {
    /// Vouches for the API server and its users.
    pub const AUTHORITY: &str = "ca";
    /// Vouches for etcd, and for the API server when it calls etcd or the webhook. It is a second
    /// one so that no user's certificate opens etcd.
    pub const INNER_AUTHORITY: &str = "inner-ca";
    pub const API_SERVER: &str = "apiserver";
    pub const API_SERVER_AS_CLIENT: &str = "apiserver-client";
    pub const ETCD: &str = "etcd";
    pub const SERVICE_ACCOUNTS: &str = "service-accounts";
    pub const ADMIN: &str = "admin";
}

pub fn certificate(folder: &Folder, name: &str) -> PathBuf {
    folder.join(format!("pki/{name}.crt"))
}

pub fn key(folder: &Folder, name: &str) -> PathBuf {
    folder.join(format!("pki/{name}.key"))
}

pub fn admission_configuration(folder: &Folder) -> PathBuf {
    folder.join("pki/admission.yaml")
}

/// Makes the keys if there are none, and writes the files that refer to them.
pub fn prepare(folder: &Folder, api_port: u16) -> Result<(), Error> {
    if !certificate(folder, name::AUTHORITY).exists() {
        issue_all(folder)?;
    }
    write_yaml(&folder.kubeconfig(), &kubeconfig_of(folder, api_port, None)?)?;

    // How the API server proves itself to the webhook, so that that port authenticates too.
    let credentials = folder.join("pki/webhook-client.yaml");
    let users = [json!({ "name": "*", "user": user(folder, name::API_SERVER_AS_CLIENT)? })];
    write_yaml(&credentials, &json!({ "apiVersion": "v1", "kind": "Config", "users": users }))?;
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{ "name": "MutatingAdmissionWebhook", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": credentials,
        }}],
    });
    write_yaml(&admission_configuration(folder), &admission)
}

/// Writes a kubeconfig with which the administrator acts as `user` in `groups`, and has no more
/// rights than they. There is no authority left to give them a certificate of their own.
pub fn write_impersonating(
    folder: &Folder,
    api_port: u16,
    path: &Path,
    user: &str,
    groups: &[&str],
) -> Result<(), Error> {
    write_yaml(path, &kubeconfig_of(folder, api_port, Some((user, groups)))?)
}

fn kubeconfig_of(
    folder: &Folder,
    api_port: u16,
    acting_as: Option<(&str, &[&str])>,
) -> Result<Value, Error> {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{api_port}"),
        "certificate-authority-data": ByteString(read(&certificate(folder, name::AUTHORITY))?),
    });
    let mut admin = user(folder, name::ADMIN)?;
    if let Some((user, groups)) = acting_as {
        (admin["as"], admin["as-groups"]) = (user.into(), groups.into());
    }
    Ok(kubeconfig::single(cluster, name::ADMIN, admin))
}

fn user(folder: &Folder, name: &str) -> Result<Value, Error> {
    Ok(kubeconfig::user(read(&certificate(folder, name))?, read(&key(folder, name))?))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    Ok(fs::read(path).during("read", path)?)
}

/// The authorities' own keys are not kept, so nothing more can ever be issued in their names.
fn issue_all(folder: &Folder) -> Result<(), Error> {
    let (outer, inner) = (Authority::new("warren")?, Authority::new("warren inner")?);
    let identities = [
        (name::API_SERVER, outer.issue("kube-apiserver", None, LOOPBACK)?),
        (name::ADMIN, outer.issue("admin", Some("system:masters"), &[])?),
        (name::ETCD, inner.issue("etcd", None, LOOPBACK)?),
        (name::API_SERVER_AS_CLIENT, inner.issue("kube-apiserver", None, &[])?),
        (name::SERVICE_ACCOUNTS, Authority::new("unused")?.issue("service accounts", None, &[])?),
    ];
    for (name, Identity { certificate: public, key: private }) in identities {
        write(&certificate(folder, name), &public)?;
        write(&key(folder, name), &private)?;
    }
    write(&certificate(folder, name::INNER_AUTHORITY), &inner.certificate())?;
    // The outer authority comes last, as it is the sign that the other files are there.
    write(&certificate(folder, name::AUTHORITY), &outer.certificate())
}

fn write_yaml(path: &Path, content: &Value) -> Result<(), Error> {
    let text = serde_saphyr::to_string(content).map_err(std::io::Error::other);
    write(path, &text.during("write", path)?)
}

fn write(path: &Path, content: &str) -> Result<(), Error> {
    Ok(durable::write(path, content.as_bytes()).during("write", path)?)
}
