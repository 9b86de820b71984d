//! How a plan asks for writes without making them.
//!
//! A plan is a plain function that goes from the top each time. It says what it wants of the
//! cluster with calls such as [`Planner::ensure`] and [`Planner::update`]. If the cluster is
//! already so, the call returns the object and the plan goes on. If not, the call becomes the
//! [next action](Next::Act) and returns [`Stall::Acting`]. The caller of [`next`] carries the action
//! out and plans again, until the plan asks for nothing more and its result stands.
//!
//! Only the first such call becomes an action, so writes happen in the order of the code. A
//! request that has failed is not made again: the call that asked for it returns the error.
//!
//! A plan must come to rest: nothing bounds its actions, so no two of its calls may undo each other.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;
use warren_api::dws::labels::OWNER_UID;
use warren_meta::{Error, Key, Meta, Object};

use crate::observed::{ApiCall, Batch, CallId, Observed, Writable};
use crate::outcome::{Stall, Step};

pub enum Next<T> {
    Act(Action),
    /// The plan needs nothing more, and this is its result.
    Done(T),
}

#[derive(Debug)]
pub enum Action {
    /// Send these requests, and give the notice if all succeed.
    Send(Batch, Option<Notice>),
    /// Take the lock on what jobs compete for, and hold it until the next action is over.
    Lock,
    /// Start watching MPIJobs, if the cluster serves them.
    WatchMpiJobs,
}

/// A warning for the log, and for an Event on the object that is planned for.
#[derive(Debug)]
pub struct Notice {
    pub reason: &'static str,
    pub text: String,
}

/// How the earlier actions of one pass ended.
#[derive(Default)]
pub struct Replies {
    /// A read gives a value if its object exists.
    pub calls: HashMap<CallId, Result<Option<Value>, Error>>,
    pub holds_lock: bool,
    pub serves_mpi_jobs: Option<Result<bool, Error>>,
}

/// What a plan reads the cluster through, and makes its requests through.
pub struct Planner<'a> {
    observed: &'a dyn Observed,
    replies: &'a Replies,
    action: RefCell<Option<Action>>,
}

/// Runs `plan` once.
pub fn next<T>(
    observed: &dyn Observed,
    replies: &Replies,
    plan: impl FnOnce(&Planner) -> T,
) -> Next<T> {
    let planner = Planner { observed, replies, action: RefCell::new(None) };
    let result = plan(&planner);
    planner.action.into_inner().map_or(Next::Done(result), Next::Act)
}

impl<'a> Deref for Planner<'a> {
    type Target = dyn Observed + 'a;

    fn deref(&self) -> &Self::Target {
        self.observed
    }
}

impl Planner<'_> {
    /// The object as the API server has it in this pass, for a decision that must not rest on a
    /// watch that may be behind.
    pub fn fresh<K: Writable>(&self, key: &Key) -> Step<Option<Arc<K>>> {
        let exists = self.ask(ApiCall::<K>::Refresh(key.clone()))?.is_some();
        let is_new = self.replies.calls.contains_key(&("create", K::KIND, key.clone(), None));
        Ok(self.get(key).filter(|_| exists || is_new))
    }

    /// All but the metadata of the stored object, with any fields that `K` does not have.
    pub fn raw<K: Writable>(&self, key: &Key) -> Step<Option<Value>> {
        self.ask(ApiCall::<K>::ReadRaw(key.clone()))
    }

    /// Succeeds if the API server would accept `object`.
    pub fn dry_run<K: Writable>(&self, object: K) -> Step {
        self.ask(ApiCall::DryRun(object)).map(drop)
    }

    /// The object that has the name and the owner of `wanted`, which is created if it is missing.
    pub fn ensure<K: Writable>(&self, wanted: K) -> Step<Arc<K>> {
        let key = wanted.key();
        self.ensure_all(vec![wanted])?
            .pop()
            .ok_or_else(|| Error::Stale { kind: K::KIND.into(), key }.into())
    }

    /// [`Self::ensure`] for many. A namesake with another owner is an error, and is left alone.
    pub fn ensure_all<K: Writable>(&self, wanted: Vec<K>) -> Step<Vec<Arc<K>>> {
        let (mut found, mut calls, mut taken) = (Vec::new(), Vec::new(), None);
        for wanted in wanted {
            match self.get::<K>(&wanted.key()) {
                None => calls.push(ApiCall::Create(wanted)),
                Some(own) if own.label(OWNER_UID) == wanted.label(OWNER_UID) => found.push(own),
                Some(other) => taken = taken.or(Some(other.key())),
            }
        }
        self.write(calls)?;
        taken.map_or(Ok(found), |key| Err(Error::NotOurs { kind: K::KIND.into(), key }.into()))
    }

    /// Creates `object` if the API server will have it. Only an outage is waited out, so this is for
    /// what nothing depends on.
    pub fn offer<K: Writable>(&self, object: K) -> Step {
        match self.ask(ApiCall::Create(object)) {
            Err(Stall::Api(Error::Stale { .. } | Error::Refused { .. })) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Succeeds once `change` leaves `object` as it is.
    pub fn update<K: Writable>(&self, object: &Arc<K>, change: impl FnOnce(&mut K)) -> Step {
        self.write(Vec::from_iter(update_of(object, change)))
    }

    /// [`Self::update`] for many.
    pub fn update_all<K: Writable>(&self, objects: &[Arc<K>], change: impl Fn(&mut K)) -> Step {
        self.write(objects.iter().filter_map(|object| update_of(object, &change)).collect())
    }

    /// Succeeds once all of `objects` are being deleted.
    pub fn delete<K: Writable>(&self, objects: &[Arc<K>]) -> Step {
        let live = objects.iter().filter(|object| !object.is_deleting());
        self.write(live.cloned().map(ApiCall::Delete).collect())
    }

    /// Deletes the objects of one kind that belong to `owner`, and returns those that linger.
    pub fn remove<K: Writable>(&self, owner: &impl Object) -> Step<Vec<Arc<K>>> {
        self.remove_if(owner, |_| true)
    }

    /// [`Self::remove`] for only some of them.
    pub fn remove_if<K: Writable>(
        &self,
        owner: &impl Object,
        is_unwanted: impl Fn(&K) -> bool,
    ) -> Step<Vec<Arc<K>>> {
        let mut unwanted = self.children::<K>(owner);
        unwanted.retain(|object| is_unwanted(object));
        self.delete(&unwanted).map(|()| unwanted)
    }

    /// Leaves the removal of the owner's objects of one kind to its finalizer alone. A deletion in the
    /// foreground would have Kubernetes delete them first, whatever they hold and whoever uses them.
    pub fn protect<K: Writable>(&self, owner: &impl Object) -> Step {
        let children = self.children::<K>(owner);
        self.update_all(&children, |child| child.metadata_mut().owner_references = None)
    }

    /// Gives `notice` once the write that `step` asks for has been made.
    pub fn with_notice(&self, notice: Notice, step: impl FnOnce() -> Step) -> Step {
        let (is_first, outcome) = (!self.has_action(), step());
        if let (true, Some(Action::Send(_, slot))) = (is_first, &mut *self.action.borrow_mut()) {
            *slot = Some(notice);
        }
        outcome
    }

    /// Has the write that `step` asks for decided and made while no other job can make such a
    /// write. That is how jobs take space, and the destinations of their copies.
    pub fn with_lock<T>(&self, step: impl FnOnce() -> Step<T>) -> Step<T> {
        let (is_first, outcome) = (!self.has_action(), step());
        if is_first && self.has_action() && !self.replies.holds_lock {
            self.action.replace(Some(Action::Lock));
        }
        outcome
    }

    /// Whether the cluster serves MPIJobs. None is observed until this has succeeded.
    pub fn serves_mpi_jobs(&self) -> Step<bool> {
        match self.replies.serves_mpi_jobs.clone() {
            Some(reply) => Ok(reply?),
            None => self.act(Action::WatchMpiJobs),
        }
    }

    /// Whether the plan already has its action, so that whatever else it works out is dropped.
    pub fn has_action(&self) -> bool {
        self.action.borrow().is_some()
    }

    fn ask<K: Writable>(&self, call: ApiCall<K>) -> Step<Option<Value>> {
        match self.replies.calls.get(&call.id()) {
            Some(reply) => Ok(reply.clone()?),
            None => self.act(Action::Send(K::batch(vec![call]), None)),
        }
    }

    /// Succeeds if there are no `calls`. One failure does not keep the others from being sent.
    fn write<K: Writable>(&self, calls: Vec<ApiCall<K>>) -> Step {
        let (sent, new): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| self.replies.calls.contains_key(&call.id()));
        if !new.is_empty() {
            return self.act(Action::Send(K::batch(new), None));
        }
        let Some((_, kind, key, _)) = sent.first().map(ApiCall::id) else { return Ok(()) };
        let failure = sent.iter().find_map(|call| self.replies.calls[&call.id()].clone().err());
        // If none failed, then what is observed does not show them yet.
        Err(failure.unwrap_or(Error::Stale { kind: kind.into(), key }).into())
    }

    fn act<T>(&self, action: Action) -> Step<T> {
        self.action.borrow_mut().get_or_insert(action);
        Err(Stall::Acting)
    }
}

fn update_of<K: Object>(object: &Arc<K>, change: impl FnOnce(&mut K)) -> Option<ApiCall<K>> {
    let mut to = (**object).clone();
    change(&mut to);
    (to != **object).then(|| ApiCall::Update { from: object.clone(), to })
}
