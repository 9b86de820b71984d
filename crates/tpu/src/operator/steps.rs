//! Asking the cloud for something, and following that to its end.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use warren_api::crossplane::EXTERNAL_NAME_ANNOTATION;
use warren_api::tpu::Node;
use warren_kit::{Error, Meta, time};

use super::FINALIZER;
use super::node::{Halt, Work};
use super::status::set_unready;
use crate::cloud::{Cloud, Failure, Progress};
use crate::order::Path;
use crate::plan::{self, FROM_SPEC_ANNOTATION, Sight, Step};
use crate::record::{self, FAILED, Moment, Operation, PENDING, Record, SUCCEEDED, Verb, after};

impl Work<'_> {
    pub async fn take(&mut self, cloud: &Cloud, path: &Path, step: Step<'_>) -> Result<(), Halt> {
        match step {
            Step::Rest => {
                self.record.setback = None;
                self.save(None).await
            }
            Step::Await => {
                self.pass.wake_in(self.operator.settings.while_busy());
                // A create that got no answer is still the news, until more is known.
                let unanswered = self.record.operation.as_ref().filter(|it| it.name.is_none());
                let setback = unanswered.and(self.record.setback.as_ref());
                setback.map_or(Ok(()), |it| Err(Halt::of(it.verb, &it.cause)))
            }
            Step::BackOff(setback) => {
                self.pass.wake_in(Duration::from_millis(setback.until.abs_diff(now())));
                Err(Halt::of(setback.verb, &setback.cause))
            }
            Step::Refuse(verb, cause) => Err(Halt::of(verb, cause)),
            Step::Create(path) => self.create(cloud, path).await,
            Step::Update(fields) => {
                let sent = cloud.update(path, *fields).await.map(Some);
                self.sent(Verb::Update, sent, None, "UpdatedExternalResource").await
            }
            Step::Delete => {
                self.operator.nodes.confirm_unchanged(&self.node).await?;
                set_unready(&mut self.status, "Deleting", "");
                let sent = cloud.delete(path).await;
                self.sent(Verb::Delete, sent, None, "DeletedExternalResource").await
            }
            Step::LetGo => self.let_go().await,
        }
    }

    async fn create(&mut self, cloud: &Cloud, path: &Path) -> Result<(), Halt> {
        if self.record.token.is_empty() {
            self.record.token = self.node.uid().into();
        }
        let tpu = plan::next_tpu(&self.node, &self.record)
            .map_err(|hindrance| Halt::of(Verb::Create, hindrance))?;
        if plan::is_from_spec(&self.node) {
            self.record.settings = None;
        }
        self.record.path = path.to_string();
        self.record.operation = Some(self.begun(Verb::Create, None));
        let intend = |it: &mut Node| {
            it.add_finalizer(FINALIZER);
            it.remove_annotation(FROM_SPEC_ANNOTATION);
            it.set_annotation(EXTERNAL_NAME_ANNOTATION, &self.record.path);
            it.set_annotation(PENDING, time::whole_seconds_now().0.to_string());
            it.set_annotation(record::ANNOTATION, self.record.text(&self.node));
        };
        self.node = self.operator.nodes.update(&self.node, intend).await?;
        set_unready(&mut self.status, "Creating", "");
        let sent = cloud.create(path, tpu).await;
        let marker = match &sent {
            Ok(_) => Some(SUCCEEDED),
            Err(failure) => failure.is_refusal().then_some(FAILED),
        };
        // Otherwise it may have been heard all the same, and may yet take a while to show.
        self.record.operation = marker.is_none().then(|| self.begun(Verb::Create, None));
        if marker == Some(FAILED) {
            // There is nothing to look for, perhaps in a project that cannot be looked at.
            self.record.path.clear();
        }
        self.sent(Verb::Create, sent.map(Some), marker, "CreatedExternalResource").await
    }

    async fn sent(
        &mut self,
        verb: Verb,
        sent: Result<Option<String>, Failure>,
        marker: Option<&str>,
        event: &str,
    ) -> Result<(), Halt> {
        self.pass.wake_in(self.operator.settings.while_busy());
        match &sent {
            Ok(name) => {
                self.record.operation = name.clone().map(|name| self.begun(verb, Some(name)))
            }
            Err(failure) => self.fail(verb, failure, false, self.node.metadata.generation),
        }
        self.save(marker).await?;
        sent.map_err(|failure| Halt::of(verb, failure))?;
        self.operator
            .nodes
            .tell(
                &self.node,
                event,
                &format!("asked the cloud to {} {}", verb.word(), self.record.path),
            )
            .await;
        Ok(())
    }

    /// Brings the record's operation up to date.
    pub async fn follow_operation(&mut self, cloud: &Cloud, path: &Path) -> Result<(), Halt> {
        let Some(operation) = &mut self.record.operation else { return Ok(()) };
        let Some(name) = &operation.name else {
            operation.name = cloud.find_create(path).await.map_err(Halt::observing)?;
            return Ok(());
        };
        let (verb, generation) = (operation.verb, operation.generation);
        match cloud.progress(name).await.map_err(Halt::observing)? {
            Progress::Running => {}
            Progress::Done if verb == Verb::Create => {
                (operation.name, operation.since) = (None, now())
            }
            Progress::Done => {
                self.record.operation = None;
                // This counts only if the next look finds that it is needed again.
                let ([_, longest], cause) = (
                    self.operator.settings.delays(false),
                    "it was done, and has not had its effect",
                );
                self.record.fail(verb, cause.into(), [longest; 2], generation, now());
            }
            Progress::Failed(failure) => {
                self.record.operation = None;
                self.fail(verb, &failure, true, generation);
                self.save((verb == Verb::Create).then_some(FAILED)).await?;
                return Err(Halt::of(verb, failure));
            }
        }
        Ok(())
    }

    /// Ends a create that is not running, once its TPU has shown or has had the time to.
    pub async fn settle_create(&mut self, sight: &Sight<'_>) -> Result<(), Halt> {
        let Some(Operation { name: None, since, .. }) = self.record.operation else {
            return Ok(());
        };
        if matches!(sight, Sight::Nothing)
            && now() < after(since, self.operator.settings.time_to_show())
        {
            if self.pass.is_new("awaiting its TPU") {
                self.operator
                    .nodes
                    .tell(
                        &self.node,
                        "PendingExternalResource",
                        "waiting to see whether the TPU appears",
                    )
                    .await;
            }
            return Ok(());
        }
        self.record.operation = None;
        let has_outcome = [SUCCEEDED, FAILED]
            .iter()
            .any(|it| self.node.annotation(it) >= self.node.annotation(PENDING));
        let marker = if matches!(sight, Sight::Ours(_)) { SUCCEEDED } else { FAILED };
        self.save(Some(marker).filter(|_| !has_outcome)).await
    }

    /// Writes the record and a marker, whatever has been edited meanwhile.
    pub async fn save(&mut self, marker: Option<&str>) -> Result<(), Halt> {
        let (node, record) = (&self.node, &self.record);
        let mut wanted =
            Vec::from_iter(marker.map(|it| (it, Some(time::whole_seconds_now().0.to_string()))));
        if *record != Record::default() {
            wanted.push((record::ANNOTATION, Some(record.text(node))));
        }
        if record.has_made_nothing() && marker.is_some() {
            wanted.push((EXTERNAL_NAME_ANNOTATION, None));
        } else if record::external_name(node).is_none() && !record.path.is_empty() {
            wanted.push((EXTERNAL_NAME_ANNOTATION, Some(record.path.clone())));
        }
        wanted.retain(|(key, value)| node.annotation(key) != value.as_deref());
        if wanted.is_empty() {
            return Ok(());
        }
        let patch = json!({ "metadata": { "annotations": BTreeMap::from_iter(wanted) } });
        let merged = self.operator.nodes.merge(node, patch).await?;
        // What was decided for one spec must not be carried out for the next.
        if merged.metadata.generation != node.metadata.generation {
            return Err(Error::stale(&**node).into());
        }
        self.node = merged;
        Ok(())
    }

    fn begun(&self, verb: Verb, name: Option<String>) -> Operation {
        Operation { verb, name, since: now(), generation: self.node.metadata.generation }
    }

    fn fail(
        &mut self,
        verb: Verb,
        failure: &Failure,
        is_of_operation: bool,
        generation: Option<i64>,
    ) {
        let delays = self.operator.settings.delays(failure.is_shortage(is_of_operation));
        self.record.fail(verb, failure.to_string(), delays, generation, now());
    }
}

fn now() -> Moment {
    Timestamp::now().as_millisecond()
}
