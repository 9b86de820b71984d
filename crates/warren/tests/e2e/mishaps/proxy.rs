//! Stands between one of warren's processes and the API server.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream, to_bytes};
use futures::StreamExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep_until, timeout_at};

use super::case::{Course, Fault, Sort};
use super::disk::Disk;

/// Long enough for several attempts at whatever the stale view makes fail.
const LAG: Duration = Duration::from_secs(2);

/// What the proxies and the test have in common.
pub struct Shared {
    pub course: Mutex<Course>,
    pub last_write: Mutex<(Instant, String)>,
    pub disk: Disk,
}

/// Serves until it is dropped.
pub struct Proxy {
    pub kubeconfig: Value,
    _alive: oneshot::Sender<()>,
}

struct Link {
    role: &'static str,
    /// Kills the process, or freezes it if it is a replica.
    halt: Box<dyn Fn() + Send + Sync>,
    shared: Arc<Shared>,
    /// Has the process's own rights.
    upstream: kube::Client,
    /// Keeps this machine's other users out.
    token: String,
    expiry: watch::Sender<()>,
    lag: Mutex<Option<Lag>>,
}

struct Lag {
    until: Instant,
    resource: String,
    /// Otherwise it is every other resource that lags.
    is_behind: bool,
}

impl Proxy {
    pub fn start(
        role: &'static str,
        real: &Path,
        halt: Box<dyn Fn() + Send + Sync>,
        shared: Arc<Shared>,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let upstream = runtime.block_on(warren_kit::connect_to_control(Some(real))).unwrap();
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (server, token) = (listener.local_addr().unwrap(), fastrand::u128(..).to_string());
        let cluster = json!({ "server": format!("http://{server}") });
        let kubeconfig = warren_kit::kubeconfig::single(cluster, role, json!({ "token": token }));

        let (expiry, lag) = (watch::Sender::new(()), Mutex::new(None));
        let link = Arc::new(Link { role, halt, shared, upstream, token, expiry, lag });
        let serve = async move {
            loop {
                let (link, (stream, _)) = (link.clone(), listener.accept().await.unwrap());
                stream.set_nodelay(true).ok();
                let service = service_fn(move |request| link.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        };
        let (alive, dropped) = oneshot::channel();
        runtime.spawn(serve);
        std::thread::spawn(move || runtime.block_on(dropped));
        Self { kubeconfig, _alive: alive }
    }
}

impl Link {
    /// An error closes the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let offered = head.headers.remove("authorization");
        if offered.is_none_or(|it| it != format!("Bearer {}", self.token)) {
            return Ok(refusal(401));
        }
        head.headers.remove("host");
        let body = to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
        let resource = resource_of(head.uri.path());
        let is_watch = head.uri.query().is_some_and(|it| it.contains("watch=true"));
        let fault = match is_watch || resource == "leases" {
            true => None,
            false => self.note(&head.method, &resource),
        };
        let kind = resource.split('/').next().unwrap().to_owned();
        match fault {
            Some(Fault::Refuse(status)) => return Ok(refusal(status)),
            Some(Fault::Fill) => self.shared.disk.fill_for(LAG),
            Some(Fault::Expire) => self.expiry.send_replace(()),
            Some(Fault::Stale | Fault::Unseen) => {
                let (until, is_behind) = (Instant::now() + LAG, fault == Some(Fault::Unseen));
                *self.lag.lock() = Some(Lag { until, resource: kind.clone(), is_behind });
            }
            _ => {}
        }

        let reply = self.upstream.send(Request::from_parts(head, body.into())).await;
        let reply = reply.map_err(io::Error::other)?.map(Body::new);
        if matches!(fault, Some(Fault::Crash | Fault::Depose)) {
            (self.halt)();
        }
        match fault {
            Some(Fault::Crash | Fault::Lose | Fault::Unseen) => Err(io::Error::other("lost")),
            _ if is_watch && reply.status().is_success() => {
                Ok(reply.map(|events| Watch::relay(self, kind, events)))
            }
            _ => Ok(reply),
        }
    }

    fn note(&self, method: &Method, resource: &str) -> Option<Fault> {
        let action = format!("{}:{method}:{resource}", self.role);
        if method == Method::GET {
            return self.shared.course.lock().take(Sort::Read, action);
        }
        *self.shared.last_write.lock() = (Instant::now(), action.clone());
        self.shared.course.lock().take(Sort::Write, action)
    }
}

struct Watch {
    link: Arc<Link>,
    resource: String,
    events: BodyDataStream,
    unread: VecDeque<u8>,
    expiry: watch::Receiver<()>,
    /// By the object's name, which of its like each deletion was.
    deleted: HashMap<String, usize>,
}

impl Watch {
    fn relay(link: Arc<Link>, resource: String, events: Body) -> Body {
        let (expiry, events) = (link.expiry.subscribe(), events.into_data_stream());
        let (unread, deleted) = Default::default();
        let watch = Self { link, resource, events, unread, expiry, deleted };
        Body::from_stream(futures::stream::unfold(Some(watch), async |watch| {
            let mut watch = watch?;
            let mut expiry = watch.expiry.clone();
            let event = tokio::select! {
                biased;
                _ = expiry.changed() => None,
                event = watch.next() => event?,
            };
            let gone = || format!("{}\n", json!({ "type": "ERROR", "object": status(410) }));
            let rest = event.is_some().then_some(watch);
            Some((io::Result::Ok(event.unwrap_or_else(gone)), rest))
        }))
    }

    /// The next event, or nothing within if the watch is to expire.
    async fn next(&mut self) -> Option<Option<String>> {
        let line = self.line().await?;
        let until = (self.link.lag.lock().as_ref())
            .filter(|lag| (lag.resource == self.resource) == lag.is_behind)
            .map(|lag| lag.until);
        if let Some(until) = until {
            sleep_until(until.into()).await;
        }
        let action = format!("{}:WATCH:{}", self.link.role, self.resource);
        if let Some(ordinal) = subject(&line, "ADDED").and_then(|it| self.deleted.remove(&it)) {
            let steps = &mut self.link.shared.course.lock().steps;
            let deletion = steps.iter_mut().find(|it| it.action == action && it.ordinal == ordinal);
            deletion.into_iter().for_each(|step| step.sort = Sort::Replacement);
        }
        let Some(name) = subject(&line, "DELETED") else { return Some(Some(line)) };
        {
            let mut course = self.link.shared.course.lock();
            if course.take(Sort::Deletion, action).is_none() {
                self.deleted.insert(name, course.steps.last()?.ordinal);
                return Some(Some(line));
            }
        }
        // Not for ever, since the namesake may be waiting for this very process.
        let until = (Instant::now() + LAG).into();
        while let Ok(Some(line)) = timeout_at(until, self.line()).await
            && subject(&line, "ADDED").as_ref() != Some(&name)
        {}
        Some(None)
    }

    async fn line(&mut self) -> Option<String> {
        while !self.unread.contains(&b'\n') {
            self.unread.extend(&*self.events.next().await?.ok()?);
        }
        let mut line = String::new();
        io::BufRead::read_line(&mut self.unread, &mut line).ok().map(|_| line)
    }
}

/// The namespace and name of the event's object, if the event is of this `sort`.
fn subject(event: &str, sort: &str) -> Option<String> {
    event.starts_with(&format!(r#"{{"type":"{sort}""#)).then(|| {
        let metadata = serde_json::from_str::<Value>(event).unwrap()["object"]["metadata"].take();
        format!("{}/{}", metadata["namespace"], metadata["name"])
    })
}

/// Such as `nodes`, or `nodes/status`.
fn resource_of(path: &str) -> String {
    let parts = Vec::from_iter(path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }));
    let parts = match &parts[..] {
        ["namespaces", _, within @ ..] if !within.is_empty() => within,
        all => all,
    };
    Vec::from_iter(parts.iter().step_by(2).copied()).join("/")
}

fn status(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    let message = format!("an injected {code}");
    json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message })
}

fn refusal(code: u16) -> Response<Body> {
    let reply = Response::builder().status(code).header("content-type", "application/json");
    reply.body(status(code).to_string().into()).unwrap()
}
