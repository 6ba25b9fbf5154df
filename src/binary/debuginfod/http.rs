//! One request to one server.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Error, Timeout};

use super::Failure;
use super::ima::SIGNATURE_HEADER;

/// For finding a host, and again for connecting to it. A busy server still accepts at once.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server must send this much within each `DEBUGINFOD_TIMEOUT`.
const PIECE: u64 = 100 << 10;
const DEFAULT_MAX_SIZE: u64 = 16 << 30;

/// A server's offer of a file, of which only the headers have been read.
pub(super) struct Answer {
    response: ureq::http::Response<Body>,
    max_size: u64,
}

pub(super) enum Progress {
    Received(u64),
    /// In a file with no name.
    Complete(File),
}

// Debug files are public, so ring's lack of post-quantum key exchange costs nothing.
#[allow(deprecated)]
pub(super) fn agent(timeout: Option<Duration>) -> Agent {
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto)
        .root_certs(root_certificates());
    // The caller keeps the time. This later limit only ends the threads that it has abandoned.
    let read_timeout = timeout.map(|it| Duration::from_secs(it.as_secs().min(1 << 30) + 60));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("reperf/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(read_timeout);
    config.build().into()
}

/// The system's, or Mozilla's on a system that has none, such as a small container.
fn root_certificates() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;
    let found = found.iter().map(|it| Certificate::from_der(it).to_owned());
    match Vec::from_iter(found) {
        none if none.is_empty() => RootCerts::WebPki,
        found => RootCerts::Specific(Arc::new(found)),
    }
}

pub(super) fn ask(agent: &Agent, url: &str, max_size: Option<u64>) -> Result<Answer, Failure> {
    let mut request = agent.get(url);
    if let Some(max_size) = max_size {
        request = request.header("X-DEBUGINFOD-MAXSIZE", max_size);
    }
    let max_size = max_size.unwrap_or(DEFAULT_MAX_SIZE);
    let response = request.call().map_err(|error| match error {
        Error::StatusCode(404) => Failure::Absent,
        Error::StatusCode(406) => Failure::TooLarge(max_size),
        Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
            Failure::Server(format!("no connection after {CONNECT_TIMEOUT:?}"))
        }
        // Its own text repeats the URL, which may hold a password.
        Error::BadUri(_) => Failure::Server("not a valid URL".into()),
        error => Failure::Server(error.into_io().to_string()),
    })?;
    let answer = Answer { response, max_size };
    match answer.size() {
        Some(size) if size > max_size => Err(Failure::TooLarge(max_size)),
        _ => Ok(answer),
    }
}

impl Answer {
    pub fn size(&self) -> Option<u64> {
        let stated = || self.header("x-debuginfod-size")?.parse().ok();
        self.response.body().content_length().or_else(stated)
    }

    pub fn signature(&self) -> Option<String> {
        self.header(SIGNATURE_HEADER).map(str::to_owned)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// Reads the file on another thread, which stops when the receiver is dropped.
    pub fn receive(self) -> Receiver<Result<Progress, Failure>> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        // If the thread cannot start, the receiver finds the channel closed.
        let _ = std::thread::Builder::new().spawn(move || {
            let _ = sender.send(self.copy(&sender).map(Progress::Complete));
        });
        receiver
    }

    fn copy(self, progress: &Sender<Result<Progress, Failure>>) -> Result<File, Failure> {
        let mut body = self.response.into_body().into_reader();
        let mut file = tempfile::tempfile().map_err(Failure::Storage)?;
        let (mut piece, mut size) = (Vec::new(), 0);
        loop {
            piece.clear();
            let read = body.by_ref().take(PIECE).read_to_end(&mut piece);
            size += read.map_err(|error| Failure::Server(error.to_string()))? as u64;
            if piece.is_empty() {
                return Ok(file);
            } else if size > self.max_size {
                return Err(Failure::TooLarge(self.max_size));
            }
            file.write_all(&piece).map_err(Failure::Storage)?;
            (progress.send(Ok(Progress::Received(size)))).map_err(|_| Failure::Skipped)?;
        }
    }
}
