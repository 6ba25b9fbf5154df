//! Downloads by build-id from debuginfod servers.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::base::{BuildId, Name};

/// How long a server may take to answer, or to send the next [`STEP`] bytes.
const PATIENCE: Duration = Duration::from_secs(5);
const STEP: u64 = 64 << 10;
const MAX_SIZE: u64 = 16 << 30;

#[derive(Clone, Copy, Debug)]
pub(super) enum Artifact {
    Executable,
    DebugInfo,
}

pub(super) struct Debuginfod {
    servers: Vec<Server>,
    client: OnceLock<(ureq::Agent, MultiProgress)>,
}

struct Server {
    url: String,
    /// After one failure a server is left alone, so that a run waits for it only once.
    failed: AtomicBool,
}

enum Progress {
    Started { size: Option<u64> },
    Received(u64),
    Ended(io::Result<Option<File>>),
}

impl Debuginfod {
    /// `urls` is separated by spaces. Words that are not HTTP URLs are other clients' settings.
    pub(super) fn new(urls: &str) -> Self {
        let urls = urls
            .split_whitespace()
            .filter(|url| url.starts_with("http"));
        let servers = urls.map(|url| Server {
            url: url.trim_end_matches('/').to_owned(),
            failed: AtomicBool::new(false),
        });
        Self {
            servers: servers.collect(),
            client: OnceLock::new(),
        }
    }

    /// The first server's copy, in a file with no name. The caller checks its identity.
    pub(super) fn fetch(&self, id: BuildId, what: Artifact, label: &Name) -> Option<File> {
        let what = match what {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let mut working = self.servers.iter().filter(|s| !s.failed.load(Relaxed));
        working.find_map(|server| {
            let url = format!("{}/buildid/{id}/{what}", server.url);
            self.watch(url, &format!("{what} for {label}"))
                .unwrap_or_else(|error| {
                    if !server.failed.swap(true, Relaxed) {
                        let host = without_password(&server.url);
                        let _ = writeln!(
                            io::stderr(),
                            "debuginfod server {host}: {error}; going on without it \
                         (DEBUGINFOD_URLS names it)"
                        );
                    }
                    None
                })
        })
    }

    /// Downloads on another thread, which is abandoned if it stalls.
    fn watch(&self, url: String, label: &str) -> io::Result<Option<File>> {
        let (agent, bars) = self.client.get_or_init(|| (agent(), MultiProgress::new()));
        let (agent, (sender, receiver)) = (agent.clone(), crossbeam_channel::unbounded());
        std::thread::Builder::new().spawn(move || {
            let _ = sender.send(Progress::Ended(download(&agent, &url, &sender)));
        })?;
        let style = ProgressStyle::with_template("debuginfod: {msg} {bytes}/{total_bytes}");
        let bar = ProgressBar::no_length().with_style(style.map_err(io::Error::other)?);
        let bar = bars.add(bar).with_message(label.to_owned());
        bar.tick();
        let outcome = loop {
            match receiver.recv_timeout(PATIENCE) {
                Ok(Progress::Started { size }) if !bar.is_hidden() => {
                    bar.set_length(size.unwrap_or(0));
                }
                Ok(Progress::Started { .. }) => {
                    let _ = writeln!(io::stderr(), "debuginfod: downloading {label}");
                }
                Ok(Progress::Received(bytes)) => bar.inc(bytes),
                Ok(Progress::Ended(outcome)) => break outcome,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    break Err(io::Error::other(format!("timed out after {PATIENCE:?}")));
                }
            }
        };
        bar.finish_and_clear();
        outcome
    }
}

// Debug files are public, so ring's lack of post-quantum key exchange costs nothing.
#[allow(deprecated)]
fn agent() -> ureq::Agent {
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(crypto);
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    let name = concat!("reperf/", env!("CARGO_PKG_VERSION"));
    config.user_agent(name).build().into()
}

/// `None` if the server does not have the file.
fn download(
    agent: &ureq::Agent,
    url: &str,
    watcher: &Sender<Progress>,
) -> io::Result<Option<File>> {
    let body = match agent.get(url).call() {
        Ok(response) => response.into_body(),
        Err(ureq::Error::StatusCode(404)) => return Ok(None),
        Err(error) => return Err(error.into_io()),
    };
    let report = |progress| watcher.send(progress).map_err(|_| io::ErrorKind::TimedOut);
    let size = body.content_length();
    report(Progress::Started { size })?;
    let mut body = body.into_with_config().limit(MAX_SIZE).reader();
    let mut file = tempfile::tempfile()?;
    loop {
        match io::copy(&mut body.by_ref().take(STEP), &mut file)? {
            0 => return Ok(Some(file)),
            bytes => report(Progress::Received(bytes))?,
        }
    }
}

fn without_password(url: &str) -> &str {
    url.rsplit_once('@').map_or(url, |(_, host)| host)
}
