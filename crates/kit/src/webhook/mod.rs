//! The admission webhook, for what a schema cannot do: consult other objects, and mutate.

mod bundle;
mod listener;
mod rotation;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::{Json, Router, routing};
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations,
    ServiceReference, WebhookClientConfig,
};
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::listener::TlsListener;
use self::rotation::Rotation;
use crate::cache::parse;
use crate::listen::listen;
use crate::{Cluster, Key, Object, Scope, pki};

/// The name of the MutatingWebhookConfiguration.
pub const NAME: &str = "warren";
/// Above the API server's own limit on an object, so that its refusal is the one that users see.
const LARGEST_REVIEW: usize = 8 << 20;
const LONGEST_DRAIN: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the webhook cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot read the webhook's client authority {}: {reason}", .path.display())]
    ClientAuthority { path: PathBuf, reason: String },
    #[error("cannot make the webhook's certificate: {0}")]
    Certificate(#[from] pki::Error),
    #[error("cannot read back the webhook's certificate: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("cannot set up the webhook's TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot register the webhook: {0}")]
    Register(#[from] crate::Error),
}

/// Which requests the API server brings to one path of the webhook.
pub struct Hook {
    name: String,
    rule: RuleWithOperations,
    condition: Option<MatchCondition>,
}

impl Hook {
    pub fn on_create<K: Object>() -> Self {
        let one = |word: &str| Some(vec![word.to_owned()]);
        let rule = RuleWithOperations {
            api_groups: one(K::GROUP),
            api_versions: one(K::VERSION),
            resources: one(K::URL_PATH_SEGMENT),
            operations: one("CREATE"),
            scope: None,
        };
        Self { name: format!("{}.warren.internal", K::URL_PATH_SEGMENT), rule, condition: None }
    }

    /// Also edits of the spec. Other edits, such as to a finalizer, need no running operator.
    pub fn on_spec<K: Object>() -> Self {
        let mut hook = Self::on_create::<K>();
        hook.rule.operations.get_or_insert_default().push("UPDATE".into());
        let expression = "oldObject == null || object.?spec != oldObject.?spec".into();
        Self { condition: Some(MatchCondition { name: "spec-is-new".into(), expression }), ..hook }
    }
}

/// For replicas behind `service`, which fill in the authorities themselves.
pub fn configuration_for(service: &Key, hooks: Vec<Hook>) -> MutatingWebhookConfiguration {
    configuration(hooks, |path| {
        let Key { namespace, name } = service.clone();
        let service = ServiceReference { namespace, name, path: Some(path), port: None };
        WebhookClientConfig { service: Some(service), ..WebhookClientConfig::default() }
    })
}

fn configuration(
    hooks: Vec<Hook>,
    way_to: impl Fn(String) -> WebhookClientConfig,
) -> MutatingWebhookConfiguration {
    let webhooks = hooks.into_iter().map(|Hook { name, rule, condition }| MutatingWebhook {
        client_config: way_to(format!("/{name}")),
        name,
        rules: Some(vec![rule]),
        match_conditions: condition.map(|condition| vec![condition]),
        admission_review_versions: vec!["v1".into()],
        failure_policy: Some("Fail".into()),
        side_effects: "None".into(),
        ..MutatingWebhook::default()
    });
    MutatingWebhookConfiguration {
        metadata: Key::global(NAME).metadata(),
        webhooks: Some(webhooks.collect()),
    }
}

pub struct Settings {
    pub address: SocketAddr,
    /// The Service in [`configuration_for`]. With none, the API server is told to call `address`.
    pub service: Option<Key>,
    /// If set, only callers that it has certified are answered.
    pub client_authority: Option<PathBuf>,
    pub certificate_lifetime: Duration,
}

/// The hooks of all families, served on one port.
#[derive(Default)]
pub struct Webhook {
    router: Router,
    hooks: Vec<Hook>,
}

/// A webhook that answers until it is drained or dropped.
pub struct Serving {
    stop: oneshot::Sender<()>,
    server: JoinHandle<io::Result<()>>,
}

impl Webhook {
    /// Has `admit` edit each new object of a kind, or refuse it with a message.
    pub fn on_create<K: Object>(
        &mut self,
        admit: impl Fn(&mut K) -> Result<(), String> + Clone + Send + Sync + 'static,
    ) {
        self.add(Hook::on_create::<K>(), move |object, _| admit(object));
    }

    /// The same for [`Hook::on_spec`]. With an edit, `admit` is also given the object as it was.
    pub fn on_spec<K: Object>(&mut self, admit: fn(&mut K, Option<K>) -> Result<(), String>) {
        self.add(Hook::on_spec::<K>(), admit);
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty()
    }

    fn add<K: Object>(
        &mut self,
        hook: Hook,
        admit: impl Fn(&mut K, Option<K>) -> Result<(), String> + Clone + Send + Sync + 'static,
    ) {
        let handler = move |Json(review)| std::future::ready(Json(answer(review, &admit)));
        let router = std::mem::take(&mut self.router);
        self.router = router.route(&format!("/{}", hook.name), routing::post(handler));
        self.hooks.push(hook);
    }

    /// Returns once the API server can call. The certificate is renewed while `cluster` runs.
    pub async fn serve(self, cluster: &mut Cluster, settings: Settings) -> Result<Serving, Error> {
        let cannot_listen = |source| Error::Listen { address: settings.address, source };
        let tcp = listen(settings.address).await.map_err(cannot_listen)?;
        let address = tcp.local_addr().map_err(cannot_listen)?;
        let host = match &settings.service {
            Some(Key { namespace, name }) => format!("{name}.{namespace}.svc"),
            None => address.ip().to_string(),
        };
        let configurations = cluster.cache(Scope::One(Key::global(NAME)));
        let rotation =
            Arc::new(Rotation::new(configurations.clone(), host, settings.certificate_lifetime)?);
        let listener =
            TlsListener::new(tcp, rotation.served.clone(), settings.client_authority.as_deref())?;

        let (stop, stopped) = oneshot::channel();
        let router = self.router.layer(DefaultBodyLimit::max(LARGEST_REVIEW));
        let server = axum::serve(listener, router);
        let server = server.with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
        let serving = Serving { stop, server: tokio::spawn(server.into_future()) };

        cluster.filled().await;
        if settings.service.is_none() {
            let direct = configuration(self.hooks, |path| WebhookClientConfig {
                url: Some(format!("https://{address}{path}")),
                ca_bundle: Some(rotation.bundle()),
                service: None,
            });
            crate::retry::through_outages(|| configurations.install(&direct)).await?;
        }
        cluster.keep(&rotation, "the webhook's certificate", rotation::reconcile);
        rotation.is_trusted.subscribe().wait_for(|is_trusted| *is_trusted).await.ok();
        Ok(serving)
    }
}

impl Serving {
    /// Answers the requests that have come, and takes no more.
    pub async fn drain(self) {
        drop(self.stop);
        tokio::time::timeout(LONGEST_DRAIN, self.server).await.ok();
    }
}

fn answer<K: Object>(
    review: AdmissionReview<DynamicObject>,
    admit: &impl Fn(&mut K, Option<K>) -> Result<(), String>,
) -> AdmissionReview<DynamicObject> {
    let mut request: AdmissionRequest<_> = match review.try_into() {
        Ok(request) => request,
        Err(error) => return AdmissionResponse::invalid(error).into_review(),
    };
    let allowed = AdmissionResponse::from(&request);
    let mut patched = || {
        let object = request.object.take().ok_or("the review holds no object")?;
        let old = request.old_object.take().map(parse).transpose()?;
        let patch = amendments(object, |object| admit(object, old))?;
        Ok::<_, Box<dyn std::error::Error>>(allowed.clone().with_patch(patch)?)
    };
    let response = patched().unwrap_or_else(|refusal| {
        let mut denied = allowed.deny(refusal);
        // By this Flux tells a user's mistake from a fault of the cluster.
        denied.result.code = 403;
        denied
    });
    response.into_review()
}

/// What `admit` changes in `object`.
pub fn amendments<K: Object>(
    object: DynamicObject,
    admit: impl FnOnce(&mut K) -> Result<(), String>,
) -> Result<json_patch::Patch, Box<dyn std::error::Error>> {
    let has_spec = object.data.get("spec").is_some();
    let mut object: K = parse(object)?;
    let mut before = serde_json::to_value(&object)?;
    if let Some(fields) = before.as_object_mut().filter(|_| !has_spec) {
        fields.remove("spec");
    }
    admit(&mut object)?;
    Ok(json_patch::diff(&before, &serde_json::to_value(&object)?))
}
