//! The client certificates that the cluster signs for agents outside pods.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest, CertificateSigningRequestSpec,
};
use k8s_openapi::{ByteString, Resource};
use kube::api::{Api, Patch};
use serde_json::json;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest, X509Name};

use crate::family::Rights;
use crate::users::{AGENT_GROUP, agent_user};
use crate::{Cache, Meta, Result, pki};

const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
const USAGES: [&str; 2] = ["client auth", "digital signature"];

/// An agent's certificate.
#[derive(Debug, PartialEq)]
pub struct Certificate {
    pub node: String,
    pub from: SystemTime,
    pub until: SystemTime,
}

impl Certificate {
    /// Gives nothing for the certificate of anybody but an agent.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let (_, block) = parse_x509_pem(pem).ok()?;
        let certificate = block.parse_x509().ok()?;
        let validity = certificate.validity();
        let [from, until] =
            [validity.not_before, validity.not_after].map(|it| it.to_datetime().into());
        Some(Self { node: node_in(certificate.subject())?, from, until })
    }

    /// A third of the way, so that a compute can be switched off for most of a certificate's life.
    pub fn renew_at(&self) -> SystemTime {
        self.from + self.lifetime() / 3
    }

    pub fn lifetime(&self) -> Duration {
        self.until.duration_since(self.from).unwrap_or(Duration::ZERO)
    }
}

/// A new key in PEM, and a request that it be certified as that of the agent on `node`.
pub fn request_for(node: &str) -> Result<(String, CertificateSigningRequest), pki::Error> {
    let (key, request) = pki::request(&agent_user(node), AGENT_GROUP)?;
    let mut object = CertificateSigningRequest::default();
    object.metadata.name = Some(format!("warren-agent-{:016x}", fastrand::u64(..)));
    object.spec.request = ByteString(request.into());
    object.spec.signer_name = SIGNER.into();
    object.spec.usages = Some(USAGES.map(String::from).into());
    Ok((key, object))
}

/// The node whose agent is asking for just the identity that it has already, if one is.
pub fn renewed_by(spec: &CertificateSigningRequestSpec) -> Option<String> {
    let (_, block) = parse_x509_pem(&spec.request.0).ok()?;
    let (rest, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
    let wanted = &request.certification_request_info;
    // The signer has a parser of its own, which must find nothing else to read.
    let is_plain = pki::pem("CERTIFICATE REQUEST", &block.contents).as_bytes() == spec.request.0
        && rest.is_empty()
        && request.requested_extensions().is_none_or(|mut all| all.next().is_none());
    let is_for_a_client = spec.signer_name == SIGNER && spec.usages.as_ref()? == &USAGES;
    let node = node_in(&wanted.subject)?;
    let is_own = spec.username.as_ref()? == &agent_user(&node)
        && spec.groups.as_ref()?.iter().any(|group| group == AGENT_GROUP);
    (is_plain && is_for_a_client && is_own).then_some(node)
}

/// Kubernetes takes each organisation for a group, so the name may hold nothing more.
fn node_in(name: &X509Name) -> Option<String> {
    let user = name.iter_common_name().next()?.as_str().ok()?;
    let group = name.iter_organization().next()?.as_str().ok()?;
    let node = user.strip_prefix(&agent_user(""))?;
    (group == AGENT_GROUP && name.iter_attributes().count() == 2).then(|| node.into())
}

pub fn rights_to_ask() -> Rights {
    Rights::default().on::<CertificateSigningRequest>("create get")
}

/// Adds what it takes to see requests and to approve them.
pub fn with_rights_to_approve(rights: Rights) -> Rights {
    let group = CertificateSigningRequest::GROUP;
    rights
        .on::<CertificateSigningRequest>("list watch")
        .on_resource(group, "certificatesigningrequests/approval", Vec::new(), "patch")
        .on_resource(group, "signers", vec![SIGNER.into()], "approve")
}

impl Cache<CertificateSigningRequest> {
    /// Approves this very request, and never a later one of the same name.
    pub async fn approve(&self, request: &CertificateSigningRequest, reason: &str) -> Result<()> {
        let approved = json!({ "type": "Approved", "status": "True", "reason": reason });
        let patch = Patch::Merge(json!({
            "metadata": { "uid": request.uid() },
            "status": { "conditions": [approved] },
        }));
        let api = Api::<CertificateSigningRequest>::all(self.untyped.requests.client.clone());
        let send =
            || async { api.patch_approval(request.name(), &Default::default(), &patch).await };
        self.untyped.send(&request.key(), send).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn sent_by_its_agent() -> CertificateSigningRequestSpec {
        let mut spec = request_for("c1").unwrap().1.spec;
        (spec.username, spec.groups) = (Some(agent_user("c1")), Some(vec![AGENT_GROUP.into()]));
        spec
    }

    fn request(change: impl FnOnce(&mut CertificateParams)) -> ByteString {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, agent_user("c1"));
        params.distinguished_name.push(DnType::OrganizationName, AGENT_GROUP);
        change(&mut params);
        let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap();
        ByteString(request.pem().unwrap().into())
    }

    #[test]
    fn only_a_request_for_the_same_identity_is_a_renewal() {
        let plain =
            CertificateSigningRequestSpec { request: request(|_| {}), ..sent_by_its_agent() };
        assert_eq!(
            [&plain, &sent_by_its_agent()].map(renewed_by),
            [(); 2].map(|()| Some("c1".into()))
        );
        let changes: [fn(&mut CertificateSigningRequestSpec); 9] = [
            |it| it.username = Some(agent_user("c2")),
            |it| it.groups = Some(vec!["system:authenticated".into()]),
            |it| it.signer_name = "kubernetes.io/kubelet-serving".into(),
            |it| it.usages.get_or_insert_default().push("server auth".into()),
            |it| it.request.0.extend(request(|_| {}).0),
            |it| it.request.0.truncate(100),
            |it| {
                it.request =
                    request(|it| it.distinguished_name.push(DnType::OrganizationName, "other"))
            },
            |it| {
                let second_group = DnType::CustomDnType(vec![2, 5, 4, 10]);
                it.request = request(|it| it.distinguished_name.push(second_group, "other"));
            },
            |it| {
                let names =
                    CertificateParams::new(["a.example".to_owned()]).unwrap().subject_alt_names;
                it.request = request(|it| it.subject_alt_names = names);
            },
        ];
        for (index, change) in changes.into_iter().enumerate() {
            let mut spec = sent_by_its_agent();
            change(&mut spec);
            assert_eq!(renewed_by(&spec), None, "{index}");
        }
    }
}
