//! The cluster that is inspected. Other commands refuse one that is partly down, but these are
//! there to explain it.

use anyhow::Result;
use warren_insight::{Observer, Site, Source, Stay};
use warren_local::Folder;

use crate::arguments::Place;
use crate::target::Target;

pub struct Inspected {
    /// That of a local cluster.
    folder: Option<Folder>,
    name: String,
    /// See [`Place::as_option`].
    option: String,
}

pub async fn observe(place: &Place, sources: &[Source], stay: Stay) -> Result<Observer<Inspected>> {
    let folder = place.folder()?;
    let option = place.as_option(&folder);
    let site = if folder.settings_if_there()?.is_some() {
        Inspected { name: folder.path().display().to_string(), folder: Some(folder), option }
    } else {
        let url = Target::find(place).await?.configuration().await?.cluster_url;
        Inspected { folder: None, name: url.host().unwrap_or_default().into(), option }
    };
    Ok(Observer::start(site, sources, stay).await?)
}

impl Site for Inspected {
    fn name(&self) -> &str {
        &self.name
    }

    fn option(&self) -> &str {
        &self.option
    }

    async fn connect(&self) -> warren_kit::Result<kube::Client> {
        warren_kit::connect(self.folder.as_ref().map(Folder::kubeconfig).as_deref()).await
    }

    fn absence(&self) -> Option<String> {
        let folder = self.folder.as_ref().filter(|folder| !folder.is_serving())?;
        let (path, up) = (&self.name, format!("warren up {}", self.option));
        Some(match folder.settings() {
            Ok(None) => format!("There is no longer a cluster in {path}."),
            _ => format!("The cluster in {path} is stopped, and `{}` starts it.", up.trim_end()),
        })
    }

    fn stopped_processes(&self) -> Vec<String> {
        let of = |folder: &Folder| Some(folder.all_stopped_processes(&folder.settings().ok()??));
        self.folder.as_ref().and_then(of).unwrap_or_default()
    }
}
