//! Downloads by build-id from debuginfod servers.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;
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

/// What a server's thread reports.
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

    /// A copy from the server that answers first, in a file with no name.
    /// The caller checks its identity.
    pub(super) fn fetch(&self, id: BuildId, what: Artifact, label: &Name) -> Option<File> {
        let what = match what {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let working = self.servers.iter().filter(|s| !s.failed.load(Relaxed));
        let working: Vec<_> = working.collect();
        working.first()?;
        let (agent, bars) = self.client.get_or_init(|| (agent(), MultiProgress::new()));
        let (sender, receiver) = crossbeam_channel::unbounded();
        let claimed = Arc::new(AtomicBool::new(false));
        for (index, server) in working.iter().enumerate() {
            let url = format!("{}/buildid/{id}/{what}", server.url);
            let (agent, sender, claimed) = (agent.clone(), sender.clone(), Arc::clone(&claimed));
            // A thread that stalls is abandoned.
            let thread = std::thread::Builder::new().spawn(move || {
                let report = |progress| sender.send((index, progress)).is_ok();
                report(Progress::Ended(download(&agent, &url, &claimed, report)));
            });
            thread.ok()?;
        }
        let style = ProgressStyle::with_template("debuginfod: {msg} {bytes}/{total_bytes}").ok()?;
        let bar = bars.add(ProgressBar::no_length().with_style(style));
        bar.set_message(format!("{what} for {label}"));
        let file = watch(working, &receiver, &bar);
        bar.finish_and_clear();
        file
    }
}

impl Server {
    fn give_up(&self, why: impl Display, bar: &ProgressBar) {
        if !self.failed.swap(true, Relaxed) {
            // What precedes an `@` is a password.
            let host = self.url.rsplit('@').next().unwrap_or_default();
            let _ = bar.suspend(|| writeln!(
                io::stderr(),
                "debuginfod server {host}: {why}; going on without it (DEBUGINFOD_URLS names it)"
            ));
        }
    }
}

/// Waits until one server has sent the file, or all have failed to.
fn watch(
    servers: Vec<&Server>,
    reports: &Receiver<(usize, Progress)>,
    bar: &ProgressBar,
) -> Option<File> {
    let mut pending: Vec<_> = servers.into_iter().map(Some).collect();
    while pending.iter().any(Option::is_some) {
        let Ok((index, progress)) = reports.recv_timeout(PATIENCE) else {
            for server in pending.into_iter().flatten() {
                server.give_up(format_args!("timed out after {PATIENCE:?}"), bar);
            }
            break;
        };
        match progress {
            Progress::Started { .. } if bar.is_hidden() => {
                let _ = writeln!(io::stderr(), "debuginfod: downloading {}", bar.message());
            }
            Progress::Started { size } => bar.set_length(size.unwrap_or(0)),
            Progress::Received(bytes) => bar.inc(bytes),
            Progress::Ended(Ok(Some(file))) => return Some(file),
            Progress::Ended(Ok(None)) => pending[index] = None,
            Progress::Ended(Err(error)) => pending[index].take()?.give_up(error, bar),
        }
    }
    None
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

/// `None` if the server does not have the file, or another has `claimed` it.
/// `report` says whether anyone is still waiting.
fn download(
    agent: &ureq::Agent,
    url: &str,
    claimed: &AtomicBool,
    report: impl Fn(Progress) -> bool,
) -> io::Result<Option<File>> {
    let body = match agent.get(url).call() {
        Ok(response) if !claimed.swap(true, Relaxed) => response.into_body(),
        Ok(_) | Err(ureq::Error::StatusCode(404)) => return Ok(None),
        Err(error) => return Err(error.into_io()),
    };
    let mut progress = Progress::Started {
        size: body.content_length(),
    };
    let mut body = body.into_with_config().limit(MAX_SIZE).reader();
    let mut file = tempfile::tempfile()?;
    while report(progress) {
        match io::copy(&mut body.by_ref().take(STEP), &mut file)? {
            0 => return Ok(Some(file)),
            bytes => progress = Progress::Received(bytes),
        }
    }
    Ok(None)
}
