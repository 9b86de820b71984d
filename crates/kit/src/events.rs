//! Events, which is where `kubectl describe` finds what went wrong with an object.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use kube::api::{Api, PostParams};

use crate::{Cache, Key, Meta, Object, text, time};

/// The API server refuses a longer note.
const LONGEST_NOTE: usize = 1024;
const REPORTER: &str = "warren.internal/warren";

impl<K: Object> Cache<K> {
    /// Puts a warning on `object`. The status is the record, so a failure is only logged.
    pub async fn warn(&self, object: &K, reason: &str, note: &str) {
        self.untyped.record(object.key(), event(object, "Warning", reason, note)).await;
    }

    /// Like [`Self::warn`], with a line in the log too.
    pub async fn warn_and_log(&self, object: &K, reason: &str, note: &str) {
        tracing::warn!("{} {}: {note}", K::KIND, object.key());
        self.warn(object, reason, note).await;
    }

    /// Puts an Event of the type Normal on `object`.
    pub async fn record_normal(&self, object: &K, reason: &str, note: &str) {
        self.untyped.record(object.key(), event(object, "Normal", reason, note)).await;
    }
}

impl crate::cache::Untyped {
    async fn record(&self, key: Key, event: Event) {
        let api = Api::<Event>::namespaced(self.requests.client.clone(), event.namespace());
        let params = PostParams::default();
        let sent = self.send(&key, || api.create(&params, &event)).await;
        if let Err(error) = sent {
            tracing::warn!("cannot record an Event for {} {key}: {error}", self.kind);
        }
    }
}

fn event<K: Object>(object: &K, type_: &str, reason: &str, note: &str) -> Event {
    let namespace = Some(object.namespace()).filter(|own| !own.is_empty()).unwrap_or("default");
    let name = format!("{}.{:016x}", K::KIND.to_lowercase(), fastrand::u64(..));
    Event {
        metadata: Key::new(namespace, name).metadata(),
        regarding: Some(ObjectReference {
            api_version: Some(K::API_VERSION.into()),
            uid: Some(object.uid().into()),
            ..object.key().reference::<K>()
        }),
        type_: Some(type_.into()),
        reason: Some(reason.into()),
        note: Some(text::head(note, LONGEST_NOTE).into()),
        action: Some("Reconcile".into()),
        event_time: Some(time::now()),
        reporting_controller: Some(REPORTER.into()),
        reporting_instance: Some("warren".into()),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;

    use super::*;

    #[test]
    fn a_long_note_is_cut_between_characters_and_an_event_always_has_a_namespace() {
        let event = event(&Node::default(), "Warning", "Failed", &"€".repeat(LONGEST_NOTE));
        assert_eq!(event.note.as_deref(), Some(&*"€".repeat(LONGEST_NOTE / 3)));
        assert_eq!(event.namespace(), "default");
    }
}
