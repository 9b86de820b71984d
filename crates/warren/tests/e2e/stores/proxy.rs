//! A proxy before an S3 server, which notes each request and does to it what a test says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub struct Request {
    /// The method, the path and the query, as they were sent.
    pub line: String,
    /// In lower case, one on each line.
    pub headers: String,
}

pub enum Fate {
    Pass,
    /// The server never sees it. This is the status, with any further headers, and the body.
    Answer(String, String),
    /// The connection ends after this many bytes of the server's answer.
    Cut(usize),
    /// The last byte of the request's body changes on the way, or that of the answer's.
    DamageRequest,
    DamageAnswer,
    /// The request is sent on without its conditions, to a server that seems not to heed them.
    DropConditions,
}

type Judge = Arc<dyn Fn(&Request) -> Fate + Send + Sync>;

pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    judge: Mutex<Option<Judge>>,
    seen: Mutex<Vec<Request>>,
}

impl Request {
    /// Whether the line and the headers have all of `parts`.
    pub fn has(&self, parts: &[&str]) -> bool {
        parts.iter().all(|part| self.line.contains(part) || self.headers.contains(part))
    }
}

impl Fate {
    pub fn error(status: u16, code: &str) -> Self {
        let document = format!("<Error><Code>{code}</Code><Message>No</Message></Error>");
        Self::Answer(format!("{status} No"), document)
    }
}

impl Proxy {
    pub fn before(server: SocketAddr) -> Self {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let (address, known) = (listener.local_addr().unwrap(), Arc::downgrade(&shared));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(shared) = Weak::<Shared>::upgrade(&known) else { return };
                std::thread::spawn(move || shared.serve(client, server).ok());
            }
        });
        Self { address, shared }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `judge` may also take its time, and so hold a request up.
    pub fn judge(&self, judge: impl Fn(&Request) -> Fate + Send + Sync + 'static) {
        *self.shared.judge.lock() = Some(Arc::new(judge));
    }

    pub fn pass_all(&self) {
        self.judge(|_| Fate::Pass);
    }

    /// The requests since the last call that have all of `parts`.
    pub fn take(&self, parts: &[&str]) -> Vec<Request> {
        let all = std::mem::take(&mut *self.shared.seen.lock());
        all.into_iter().filter(|it| it.has(parts)).collect()
    }
}

impl Shared {
    /// Each connection carries one request.
    fn serve(&self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(client.try_clone()?), Vec::new());
        for line in reader.by_ref().lines() {
            head.push(line?);
            if head.pop_if(|line| line.is_empty()).is_some() {
                break;
            }
        }
        let line = head.first().ok_or(io::ErrorKind::UnexpectedEof)?.clone();
        let request = Request { line, headers: head[1..].join("\n").to_lowercase() };
        let length = request.headers.lines().find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
        reader.read_exact(&mut body)?;
        self.seen.lock().push(request.clone());

        let judge = self.judge.lock().clone();
        let fate = judge.map_or(Fate::Pass, |judge| judge(&request));
        let damage = |bytes: &mut [u8]| bytes.last_mut().into_iter().for_each(|it| *it ^= 1);
        match &fate {
            Fate::Answer(status, text) => {
                let length = text.len();
                let ending = format!("content-length: {length}\r\nconnection: close\r\n\r\n{text}");
                return write!(client, "HTTP/1.1 {status}\r\n{ending}");
            }
            Fate::DamageRequest => damage(&mut body),
            Fate::DropConditions => head.retain(|it| !it.to_lowercase().starts_with("if-")),
            _ => {}
        }
        let (mut upstream, mut answer) = (TcpStream::connect(server)?, Vec::new());
        write!(upstream, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n"))?;
        upstream.write_all(&body).ok();
        upstream.read_to_end(&mut answer).ok();
        match fate {
            Fate::Cut(length) => answer.truncate(length),
            Fate::DamageAnswer => damage(&mut answer),
            _ => {}
        }
        client.write_all(&answer)
    }
}
