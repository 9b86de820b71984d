//! The page, and the two questions that it asks. It changes nothing.
//!
//! The page shows whatever the caller's kubeconfig can read, so it is served only on loopback,
//! answers only to loopback's names, and lies beneath a path that other users of the machine cannot
//! guess.

mod view;

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use self::view::View;
use crate::find::Query;
use crate::observer::{Observer, Site};
use crate::why::{Detail, explain};

macro_rules! assets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = &assets![
    "index.html",
    "icon.svg",
    "base.css",
    "layout.css",
    "lists.css",
    "racks.css",
    "charts.css",
    "panel.css",
    "main.js",
    "dom.js",
    "figures.js",
    "format.js",
    "jobs.js",
    "lists.js",
    "racks.js",
    "search.js",
    "storage.js",
    "theme.js",
    "throughput.js",
    "why.js"
];
const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
];
/// With trusted types, the browser itself refuses to take any string for markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
    key: Arc<str>,
}

impl Dashboard {
    /// Listens on `port`, or on any free port if that is 0.
    pub async fn listen(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let mut random = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let key = format!("{:032x}", u128::from_ne_bytes(random)).into();
        Ok(Self { address: listener.local_addr()?, listener, key })
    }

    pub fn url(&self) -> String {
        format!("http://{}/{}/", self.address, self.key)
    }

    pub async fn serve<S: Site>(self, observer: Observer<S>) -> io::Result<()> {
        let router = Router::new()
            .route("/{key}/", get(async || asset("index.html")))
            .route("/{key}/view", get(view::<S>))
            .route("/{key}/why/{*object}", get(why::<S>))
            .route("/{key}/{name}", get(async |Path((_, name)): Names| asset(&name)))
            .layer(from_fn_with_state(self.key, guard))
            .with_state(Arc::new(observer));
        axum::serve(self.listener, router).await
    }
}

type Names = Path<(String, String)>;

async fn guard(State(key): State<Arc<str>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let given = request.uri().path().split_inclusive('/').nth(1).unwrap_or_default();
    let mut response = if !host.is_some_and(is_loopback) {
        (StatusCode::FORBIDDEN, "This page answers only to localhost.\n").into_response()
    } else if !given.strip_suffix('/').is_some_and(|given| is_same(given, &key)) {
        let advice = "Open the whole address that `warren dashboard` printed.\n";
        (StatusCode::FORBIDDEN, advice).into_response()
    } else {
        next.run(request).await
    };
    let headers = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

/// On any port, since a tunnel may have another at its far end.
fn is_loopback(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Takes as long wherever the two differ.
fn is_same(given: &str, key: &str) -> bool {
    let differences = given.bytes().zip(key.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
    given.len() == key.len() && differences == 0
}

fn asset(name: &str) -> Response {
    let content = ASSETS.iter().find(|asset| asset.0 == name);
    match content.zip(TYPES.iter().find(|(ending, _)| name.ends_with(ending))) {
        Some(((_, content), (_, kind))) => {
            ([(header::CONTENT_TYPE, *kind)], *content).into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn view<S: Site>(State(observer): State<Arc<Observer<S>>>) -> Json<View> {
    Json(View::of(&observer.graph(), observer.site().name()))
}

async fn why<S: Site>(
    State(observer): State<Arc<Observer<S>>>,
    Path((_, object)): Names,
) -> Response {
    let graph = observer.graph();
    match object.parse::<Query>().and_then(|query| query.find(&graph, "")) {
        Ok(object) => Json(explain(&graph, object, Detail::Folded)).into_response(),
        Err(error) => match graph.is_current() {
            true => (StatusCode::NOT_FOUND, error.to_string()).into_response(),
            false => (StatusCode::SERVICE_UNAVAILABLE, graph.notes().join(" ")).into_response(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopbacks_own_names_are_answered() {
        for host in ["127.0.0.1:80", "LOCALHOST", "localhost:65535", "[::1]", "[::1]:8"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in
            ["", "a.example", "localhost.a.example:80", "127.0.0.1.a.example", "localhost:80@a"]
        {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
