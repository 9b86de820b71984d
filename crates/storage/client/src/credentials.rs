//! Handing a user's credentials for object stores to the operator.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use warren_host::identity::Identity;
use warren_mover::s3::Variables;
use warren_plan::ownership::owned_by;
use warren_plan::stores::secret_of;

use crate::deadlines::with_retries;
use crate::{Error, Job};

impl Job {
    /// Puts the `variables` of the job's `owner` into its Secret, if it may use an object store. Call
    /// this before Setup.
    pub async fn hand_over(&self, variables: Variables, owner: Identity) -> Result<(), Error> {
        let (workflow, directives) = (self.workflow()?, self.directives()?);
        if !directives.may_use_store() {
            return Ok(());
        }
        let hand_over = async {
            let variables = complete(variables, owner, directives.names_store())?;
            let data =
                variables.iter().map(|(name, value)| (name.into(), ByteString(value.into())));
            let mut metadata = owned_by(&*workflow, &secret_of(self.key()));
            // That would take a right to the Workflow's finalizers, and gain nothing.
            metadata
                .owner_references
                .iter_mut()
                .flatten()
                .for_each(|it| it.block_owner_deletion = None);
            let secret = Secret { metadata, data: Some(data.collect()), ..Secret::default() };
            match with_retries(|| self.secrets.create(&secret)).await {
                // The answer to an earlier attempt was lost.
                Err(Error::Api(warren_kit::Error::Stale { .. })) => Ok(()),
                created => created.map(drop),
            }
        };
        // A job that only could ask for such a copy runs without them.
        hand_over.await.or_else(|error| if directives.names_store() { Err(error) } else { Ok(()) })
    }
}

/// Adds what `~/.aws` has, reading it only as its `owner`. What cannot be found so here, the nodes look for.
fn complete(variables: Variables, owner: Identity, is_needed: bool) -> Result<Variables, Error> {
    let is_own = owner.user == Identity::own().user;
    let read = || variables.resolved("/".as_ref());
    let found = if is_own {
        Some(read())
    } else {
        owner.credentials().ok().and_then(|it| it.lend(read).ok())
    };
    match found {
        Some(Ok(found)) if is_own || found.keys().is_ok_and(|keys| keys.is_some()) => Ok(found),
        Some(Err(error)) if is_own && is_needed => Err(Error::Refused(error.to_string())),
        _ => Ok(variables),
    }
}
