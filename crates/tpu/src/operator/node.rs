//! One pass over a Node: connecting, looking, one step, and its status.

use std::sync::Arc;

use google_cloud_tpu_v2::model::Node as Tpu;
use jiff::Timestamp;
use warren_api::crossplane::PAUSED_ANNOTATION;
use warren_api::tpu::{DeletionPolicy, Node, NodeStatus};
use warren_kit::{Error, Key, Meta, Pass, Result};

use super::status::{self, set_condition};
use super::{FINALIZER, Operator, config, secret};
use crate::cloud::Cloud;
use crate::compare;
use crate::order::{self, OWNER_LABEL, Path};
use crate::plan::{self, Facts, Sight};
use crate::record::{self, Record, Verb};

/// The Node as the pass has left it so far, and the status that it is to get.
pub struct Work<'a> {
    pub operator: &'a Operator,
    pub pass: &'a Pass,
    pub node: Arc<Node>,
    pub status: NodeStatus,
    pub record: Record,
}

/// Why a pass goes no further.
pub enum Halt {
    /// An Event's reason, and the message of `Synced`.
    Trouble(&'static str, String),
    Failed(Error),
    Gone,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    pub fn of(verb: Verb, cause: impl ToString) -> Self {
        let reason = match verb {
            Verb::Create => "CannotCreateExternalResource",
            Verb::Update => "CannotUpdateExternalResource",
            Verb::Delete => "CannotDeleteExternalResource",
        };
        Self::Trouble(reason, format!("{} failed: {}", verb.word(), cause.to_string()))
    }

    pub fn observing(cause: impl ToString) -> Self {
        Self::Trouble(
            "CannotObserveExternalResource",
            format!("observe failed: {}", cause.to_string()),
        )
    }
}

pub async fn reconcile(operator: &Operator, pass: &Pass, node: Arc<Node>) -> Result<()> {
    let (cache, is_paused) = (&operator.nodes, node.annotation(PAUSED_ANNOTATION) == Some("true"));
    let status = node.status.clone().unwrap_or_default();
    let mut work = Work { operator, pass, node, status, record: Record::default() };
    let outcome = if is_paused { Ok(()) } else { work.run().await };
    let (reason, event, message) = match outcome {
        Ok(()) if is_paused => (
            "ReconcilePaused",
            "ReconciliationPaused",
            format!("it has the annotation {PAUSED_ANNOTATION}"),
        ),
        Ok(()) => ("ReconcileSuccess", "", String::new()),
        Err(Halt::Trouble(event, message)) => ("ReconcileError", event, message),
        Err(Halt::Failed(error @ Error::Refused { .. })) => {
            ("ReconcileError", "CannotUpdateManagedResource", error.to_string())
        }
        Err(Halt::Failed(error)) => return Err(error),
        Err(Halt::Gone) => return Ok(()),
    };
    let Work { node, mut status, record, .. } = work;
    let is_news =
        set_condition(&mut status.conditions, "Synced", event.is_empty(), reason, &message);
    if !is_paused {
        // As long as the trouble has lasted, so that tries grow rarer with no count to keep.
        let [first, poll] = operator.settings.delays(false);
        let has_own_delay =
            event.is_empty() || record.setback.is_some_and(|it| message.ends_with(&it.cause));
        pass.wake_in(if has_own_delay { poll } else { pass.time_in("trouble").clamp(first, poll) });
    }
    cache.update_status(pass, &node, |it| it.status = Some(status)).await?;
    if is_news && is_paused {
        cache.tell(&node, event, &message).await;
    } else if is_news && !event.is_empty() {
        tracing::warn!("the TPU Node {}: {message}", node.name());
        cache.warn(&node, event, &message).await;
    }
    Ok(())
}

impl Work<'_> {
    async fn run(&mut self) -> Result<(), Halt> {
        let node = self.node.clone();
        if node.is_deleting()
            && (!node.has_finalizer(FINALIZER)
                || node.spec.deletion_policy == DeletionPolicy::Orphan
                || self.operator.nodes.is_being_uninstalled().await?)
        {
            return self.let_go().await;
        }
        self.record = Record::on(&node)
            .map_err(|error| Halt::Trouble("CannotInitializeManagedResource", error.to_string()))?;
        if node.is_deleting() && self.record.has_made_nothing() {
            return self.let_go().await;
        }
        if !node.is_deleting()
            && self.record.address(&node).is_none()
            && record::external_name(&node).is_none()
        {
            order::check(&node.spec.for_provider)
                .map_err(|mistake| Halt::of(Verb::Create, mistake))?;
        }
        let (cloud, project) = self.connect().await?;
        let wanted = Path::of(&node.spec.for_provider, &project, &self.operator.settings.zone);
        let path = match (self.record.address(&node), &wanted) {
            (Some(path), _) => path,
            (None, wanted) => wanted.as_ref().map_err(Halt::observing)?.clone(),
        };

        // In this order, since a TPU that is absent after its create has ended will stay so.
        self.follow_operation(&cloud, &path).await?;
        let tpu = cloud.get(&path).await.map_err(Halt::observing)?;
        let sight = match &tpu {
            Some(tpu) if self.record.owns(&node, tpu) => Sight::Ours(tpu),
            Some(_) => Sight::Strangers,
            None => Sight::Nothing,
        };
        if let Sight::Ours(tpu) = sight {
            self.hold(&path, tpu).await?;
        }
        self.settle_create(&sight).await?;
        status::observe(
            &mut self.status,
            &path,
            &sight,
            self.record.operation.as_ref().map(|it| it.verb),
        );
        self.save(None).await?;

        let (node, record, now) =
            (self.node.clone(), self.record.clone(), Timestamp::now().as_millisecond());
        let step = plan::next(&Facts {
            node: &node,
            record: &record,
            path: &path,
            wanted: &wanted,
            sight,
            now,
        });
        if node.is_deleting() {
            return self.take(&cloud, &path, step).await;
        }
        let unpublished = |message| Halt::Trouble("CannotPublishConnectionDetails", message);
        match secret::publish(
            self.operator,
            self.pass,
            &node,
            self.status.at_provider.network_endpoints.first(),
        )
        .await
        {
            Err(error @ (Error::Refused { .. } | Error::NotOurs { .. })) => {
                return Err(unpublished(error.to_string()));
            }
            other => other?,
        }
        self.take(&cloud, &path, step).await?;
        plan::check_provider(&node).map_err(|hindrance| Halt::of(Verb::Update, hindrance))?;
        match node.spec.publish_connection_details_to {
            Some(_) => Err(unpublished(
                "external secret stores are not supported; use writeConnectionSecretToRef".into(),
            )),
            None => Ok(()),
        }
    }

    async fn hold(&mut self, path: &Path, tpu: &Tpu) -> Result<()> {
        if tpu.labels.get(OWNER_LABEL).is_some_and(|label| label == self.node.uid()) {
            self.record.token = self.node.uid().into();
        }
        let is_being_imported = self.record.is_importing(&self.node);
        let fill = |it: &mut Node| {
            if !it.is_deleting() {
                it.add_finalizer(FINALIZER);
                compare::late_initialise(&mut it.spec.for_provider, path, tpu, is_being_imported);
            }
        };
        self.node = self.operator.nodes.update(&self.node, fill).await?;
        (self.record.path, self.record.id) = (path.to_string(), Some(tpu.id.to_string()));
        self.record.note_settings(tpu);
        Ok(())
    }

    /// Also returns the ProviderConfig's project.
    async fn connect(&self) -> Result<(Arc<Cloud>, String), Halt> {
        let (operator, key) =
            (self.operator, Key::global(&self.node.spec.provider_config_ref.name));
        // Its count of users changes with every Node, which must not wake the others.
        let connected = match operator.configs.get(&Pass::default(), &key) {
            Some(config) => {
                config::record_usage(operator, self.pass, &self.node).await?;
                let cloud = operator.connections.to(operator, &config).await;
                cloud.map(|cloud| (cloud, config.spec.project_id.clone()))
            }
            None => Err(format!("there is no ProviderConfig {key}")),
        };
        connected.map_err(|cause| {
            operator.configs.get(self.pass, &key);
            Halt::Trouble("CannotConnectToProvider", format!("connect failed: {cause}"))
        })
    }

    pub async fn let_go(&self) -> Result<(), Halt> {
        self.operator.nodes.release(&self.node, FINALIZER).await?;
        Err(Halt::Gone)
    }
}
