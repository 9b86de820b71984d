//! One client for each ProviderConfig, made again when its credentials change.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use warren_api::crossplane::{self, ProviderConfig};
use warren_kit::Meta;

use super::Operator;
use crate::cloud::Cloud;
use crate::credentials::{self, Identity};

#[derive(Default)]
pub struct Connections(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Connection>>>>>);

struct Connection {
    source: crossplane::Credentials,
    read_at: Instant,
    made: Result<(Identity, Arc<Cloud>), String>,
}

impl Connections {
    /// The client for `config`. Credentials are cached for a second, as hundreds of Nodes may ask
    /// at once.
    pub async fn to(
        &self,
        operator: &Operator,
        config: &ProviderConfig,
    ) -> Result<Arc<Cloud>, String> {
        let slot = self.0.lock().entry(config.name().into()).or_default().clone();
        let (mut slot, source) = (slot.lock().await, &config.spec.credentials);
        let is_fresh = |it: &Connection| {
            it.source == *source && it.read_at.elapsed() < operator.settings.poll / 60
        };
        let connection = match slot.take() {
            Some(fresh) if is_fresh(&fresh) => fresh,
            earlier => {
                let made =
                    Box::pin(renew(operator, source, earlier.and_then(|it| it.made.ok()))).await;
                Connection { source: source.clone(), read_at: Instant::now(), made }
            }
        };
        match &slot.insert(connection).made {
            Ok((_, cloud)) => Ok(cloud.clone()),
            Err(cause) => Err(format!("the ProviderConfig {}: {cause}", config.name())),
        }
    }

    pub fn forget(&self, config: &str) {
        self.0.lock().remove(config);
    }
}

async fn renew(
    operator: &Operator,
    source: &crossplane::Credentials,
    earlier: Option<(Identity, Arc<Cloud>)>,
) -> Result<(Identity, Arc<Cloud>), String> {
    let identity =
        credentials::read(&operator.secrets, source).await.map_err(|it| it.to_string())?;
    if let Some(same) = earlier.filter(|(earlier, cloud)| *earlier == identity && cloud.is_usable())
    {
        return Ok(same);
    }
    let credentials = identity.credentials().await.map_err(|error| error.to_string())?;
    Ok((identity, Cloud::connect(&operator.settings.endpoint, credentials).await?.into()))
}
