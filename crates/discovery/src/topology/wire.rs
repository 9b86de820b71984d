//! The parts of the kubelet's pod-resources API, v1, that warren reads.

use prost::Message;

/// The reply to `GetAllocatableResources`: all that could be given to a pod alone, in use or not.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Allocatable {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "2")]
    pub cpus: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub memory: Vec<Memory>,
}

/// The reply to `List`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Pods {
    #[prost(message, repeated, tag = "1")]
    pub pods: Vec<Pod>,
}

/// With a recent kubelet a pod can itself hold CPUs and memory, which include its containers'.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Pod {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<Container>,
    #[prost(int64, repeated, tag = "4")]
    pub cpus: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    pub memory: Vec<Memory>,
}

/// What a container has to itself. The kubelet leaves shared CPUs and memory out, so there is no
/// need to ask the API server for a pod's class.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Container {
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "3")]
    pub cpus: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub memory: Vec<Memory>,
}

/// A device that is near several zones is listed once for each.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Devices {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
    #[prost(message, required, tag = "3")]
    pub place: Place,
}

/// Plain memory, or huge pages of one size.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Memory {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    #[prost(message, required, tag = "3")]
    pub place: Place,
}

/// Empty for a device whose plugin does not say.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Place {
    #[prost(message, repeated, tag = "1")]
    pub zones: Vec<ZoneId>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ZoneId {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

impl Place {
    pub(super) fn ids(&self) -> impl Iterator<Item = i64> {
        self.zones.iter().map(|zone| zone.id)
    }
}
