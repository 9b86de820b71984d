//! Listing, dropping and publishing cached datasets.

use warren_api::nnf::NnfStorage;
use warren_api::site::{PublishedDataset, PublishedDatasetSpec};
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope, wait_for};
pub use warren_plan::datasets::Copy;
use warren_plan::datasets::{DATASET_LABEL, IDLE_LABEL, amend};
use warren_plan::names::short_digest;

use crate::Error;
use crate::deadlines::{LONGEST_OUTAGE, OPERATOR_DEADLINE, within};

pub struct Datasets {
    copies: Cache<NnfStorage>,
    publications: Cache<PublishedDataset>,
    _cluster: Cluster,
}

impl Datasets {
    pub async fn follow(client: kube::Client) -> Result<Self, Error> {
        let mut cluster = Cluster::new(client);
        // A watch retries for ever, while one request says at once what is wrong.
        cluster.cache::<NnfStorage>(Scope::Unwatched).fetch_all("", DATASET_LABEL, "").await?;
        let copies = cluster.cache(Scope::Labelled(DATASET_LABEL.into()));
        let publications = cluster.cache(Scope::Unwatched);
        within(OPERATOR_DEADLINE, cluster.synced()).await?;
        Ok(Self { copies, publications, _cluster: cluster })
    }

    /// In every namespace, by source and node.
    pub fn copies(&self) -> Vec<Copy> {
        let all = self.copies.all(&Pass::default()).into_iter().filter(|it| !it.is_deleting());
        let mut all = Vec::from_iter(all.filter_map(Copy::of));
        all.sort_by_cached_key(|it| (it.record.source.clone(), it.node().to_owned()));
        all
    }

    /// Removes `copies`, and returns once their space is free.
    pub async fn remove(&self, copies: &[Copy]) -> Result<(), Error> {
        for copy in copies {
            // The operator then deletes it, unless a job has taken it and fetches it again.
            self.copies.update(&copy.storage, |it| amend(it, |it| it.is_filled = false)).await?;
        }
        let is_gone = |pass: &Pass, it: &Copy| {
            let now = self.copies.get(pass, &it.storage.key());
            now.is_none_or(|now| now.uid() != it.storage.uid() || now.label(IDLE_LABEL).is_none())
        };
        within(
            LONGEST_OUTAGE,
            wait_for(|pass| copies.iter().all(|it| is_gone(pass, it)).then_some(())),
        )
        .await
    }

    /// Publishes a source, in place of any publication of it to the same group.
    pub async fn publish(&self, spec: PublishedDatasetSpec) -> Result<(), Error> {
        let key = Key::global(format!(
            "dataset-{}",
            short_digest(&format!("{} {}", spec.group_id, spec.source))
        ));
        let (stored, blank) = (
            self.publications.fetch(&key).await?,
            PublishedDataset::default().with_metadata(key.metadata()),
        );
        self.publications.create_or_update(stored, blank, |it| it.spec = spec.clone()).await?;
        Ok(())
    }

    /// Withdraws each publication of `source`, and gives how many there were.
    pub async fn withdraw(&self, source: &str) -> Result<usize, Error> {
        let mut all = self.publications.fetch_all("", "", "").await?;
        all.retain(|it| it.spec.source.trim_end_matches('/') == source);
        for publication in &all {
            self.publications.delete(publication).await?;
        }
        Ok(all.len())
    }
}
