//! The messages of the `datamovement.DataMover` gRPC service. Field numbers from 100 are warren's own.

use prost::{Enumeration, Message};

pub const SERVICE: &str = "/datamovement.DataMover/";

#[derive(Clone, PartialEq, Message)]
pub struct Workflow {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct VersionReply {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, repeated, tag = "2")]
    pub api_versions: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateRequest {
    #[prost(message, optional, tag = "1")]
    pub workflow: Option<Workflow>,
    #[prost(string, tag = "2")]
    pub source: String,
    #[prost(string, tag = "3")]
    pub destination: String,
    #[prost(bool, tag = "4")]
    pub dry_run: bool,
    #[prost(string, tag = "5")]
    pub dcp_options: String,
    #[prost(bool, tag = "6")]
    pub log_stdout: bool,
    #[prost(bool, tag = "7")]
    pub store_stdout: bool,
    #[prost(int32, tag = "8")]
    pub slots: i32,
    #[prost(int32, tag = "9")]
    pub max_slots: i32,
    #[prost(string, tag = "10")]
    pub profile: String,
    #[prost(string, tag = "11")]
    pub mpirun_options: String,
    #[prost(bool, tag = "100")]
    pub merge: bool,
    #[prost(string, repeated, tag = "101")]
    pub excluded: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CreateReply {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(enumeration = "Creation", tag = "2")]
    pub status: i32,
    #[prost(string, tag = "3")]
    pub message: String,
}

/// The request of `Status`, `Cancel`, `Delete` and `List`, each of which has a part of it.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    #[prost(message, optional, tag = "1")]
    pub workflow: Option<Workflow>,
    #[prost(string, tag = "2")]
    pub id: String,
    /// How many seconds to wait for the copy's end. If it is negative, there is no limit.
    #[prost(int64, tag = "3")]
    pub longest_wait: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusReply {
    #[prost(enumeration = "State", tag = "1")]
    pub state: i32,
    #[prost(enumeration = "Outcome", tag = "2")]
    pub status: i32,
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(message, optional, tag = "4")]
    pub command: Option<Command>,
    #[prost(string, tag = "5")]
    pub start_time: String,
    #[prost(string, tag = "6")]
    pub end_time: String,
    #[prost(string, tag = "100")]
    pub source: String,
    /// Where the copy has landed, or else where it was sent.
    #[prost(string, tag = "101")]
    pub destination: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(string, tag = "1")]
    pub command: String,
    #[prost(int32, tag = "2")]
    pub progress: i32,
    #[prost(string, tag = "3")]
    pub elapsed_time: String,
    #[prost(string, tag = "4")]
    pub last_message: String,
    #[prost(string, tag = "5")]
    pub last_message_time: String,
}

/// The reply of `Cancel` and of `Delete`.
#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(enumeration = "Outcome", tag = "1")]
    pub status: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ListReply {
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Creation {
    Success = 0,
    Failed = 1,
    Invalid = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum State {
    Pending = 0,
    Starting = 1,
    Running = 2,
    Completed = 3,
    Cancelling = 4,
    Unknown = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Outcome {
    Invalid = 0,
    NotFound = 1,
    Success = 2,
    /// From `Delete`, this number means that the copy is still active.
    Failed = 3,
    Cancelled = 4,
    Unknown = 5,
}
