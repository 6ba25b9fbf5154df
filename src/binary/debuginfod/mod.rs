//! Finds files by build-id as elfutils' debuginfod client does: in its cache, then on its servers.

mod elfutils_cache;
mod http;
mod ima;
mod misses;
mod settings;
mod wait;

use std::fmt;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use indicatif::HumanBytes;

use super::{Binary, Cache, EntryKind};
use crate::base::{BuildId, Identity, ObjectKey};
use http::{Answer, Progress};
use misses::Misses;
use settings::{Server, Settings};
pub(crate) use wait::{DownloadDisplay, DownloadStage};
use wait::{Wait, notice};

#[derive(Clone, Copy, Debug)]
pub(super) enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    /// As in URLs and in elfutils' cache.
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }

    fn entry_kind(self) -> EntryKind {
        match self {
            Self::Executable => EntryKind::Elf,
            Self::DebugInfo => EntryKind::Debug,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    /// The object for which the file is needed.
    pub key: &'a ObjectKey,
    pub id: BuildId,
    pub what: Artifact,
}

impl Request<'_> {
    fn url(&self, server: &Server) -> String {
        format!("{}/buildid/{}/{}", server.url, self.id, self.what.name())
    }

    /// `file` as a binary, if it has the build-id that was asked for.
    fn open(&self, file: &File) -> Option<Binary> {
        let binary = Binary::from_file(file).ok();
        binary.filter(|binary| binary.matches(Identity::BuildId(self.id)))
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} for {}", self.what.name(), self.key.short_name())
    }
}

/// Why a server gave us no file.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the server does not have it")]
    Absent,
    #[error("skipped")]
    Skipped,
    #[error("it is larger than {} (DEBUGINFOD_MAXSIZE)", HumanBytes(*.0))]
    TooLarge(u64),
    #[error("it takes longer than {0:?} (DEBUGINFOD_MAXTIME)")]
    TooSlow(Duration),
    #[error("what was sent is not an ELF file with that build-id")]
    OtherFile,
    #[error("{0}, and DEBUGINFOD_URLS says ima:enforcing")]
    Unverified(#[from] ima::Refusal),
    #[error("cannot write a temporary file: {0} (TMPDIR moves it)")]
    Storage(io::Error),
    #[error("timed out after {0:?} (DEBUGINFOD_TIMEOUT)")]
    TimedOut(Duration),
    #[error("{0}")]
    Server(String),
}

/// The servers, and what this run has learnt about them.
#[derive(Debug)]
pub struct Debuginfod {
    settings: Settings,
    agent: OnceLock<ureq::Agent>,
    keys: OnceLock<ima::Keys>,
    skipped: AtomicBool,
}

impl Debuginfod {
    /// Reads the `DEBUGINFOD_*` variables through `variable`. `None` without `DEBUGINFOD_URLS`.
    pub fn new(variable: impl Fn(&str) -> Option<std::ffi::OsString>) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            settings: Settings::read(variable)?,
            agent: OnceLock::new(),
            keys: OnceLock::new(),
            skipped: AtomicBool::new(false),
        }))
    }

    /// The one that the environment describes. Recordings share it, so that a command which reads
    /// several still waits for a dead server only once.
    pub fn of_process() -> Option<Arc<Self>> {
        static SHARED: LazyLock<Option<Arc<Debuginfod>>> =
            LazyLock::new(|| Debuginfod::new(|name| std::env::var_os(name)));
        SHARED.clone()
    }

    pub(crate) fn show_on(display: &'static dyn DownloadDisplay) {
        let _ = wait::DISPLAY.set(display);
    }

    /// The file with the requested build-id. A download is kept in `cache`.
    pub(super) fn find(&self, request: Request, cache: &Cache) -> Option<Binary> {
        self.cached_by_elfutils(request).or_else(|| {
            let (binary, file) = self.download(request, cache)?;
            let (name, kind) = (request.key.path.as_path(), request.what.entry_kind());
            // With a full cache, the download still serves this run.
            let _ = cache.add_file(name, Identity::BuildId(request.id), kind, &file);
            Some(binary)
        })
    }

    fn cached_by_elfutils(&self, request: Request) -> Option<Binary> {
        let cache = self.settings.elfutils_cache.as_ref()?;
        let file = cache.open(request)?;
        // That cache does not say which server a file came from, or whether it was verified.
        if self.settings.servers.iter().any(|it| it.enforces_ima) {
            self.keys().verify(&file, &cache.signature(request)?).ok()?;
        }
        request.open(&file)
    }

    fn keys(&self) -> &ima::Keys {
        (self.keys).get_or_init(|| ima::Keys::load(&self.settings.ima_folders))
    }

    /// Asks all servers at once, and tries their answers in the order in which they come.
    fn download(&self, request: Request, cache: &Cache) -> Option<(Binary, File)> {
        let misses = Misses::new(cache, self.settings.miss_lifetime());
        let is_worth_asking = |server: &&Server| {
            !self.skipped.load(Relaxed)
                && !server.failed.load(Relaxed)
                && !misses.has(&request.url(server))
        };
        let mut pending = Vec::from_iter(self.settings.servers.iter().filter(is_worth_asking));
        pending.first()?;
        let agent = self
            .agent
            .get_or_init(|| http::agent(self.settings.timeout));
        let (sender, answers) = crossbeam_channel::unbounded();
        for server in &pending {
            let (agent, sender, url) = (agent.clone(), sender.clone(), request.url(server));
            let max_size = self.settings.max_size;
            // Such a thread is abandoned when nobody waits for it any more.
            let ask = move || sender.send((url.clone(), http::ask(&agent, &url, max_size)));
            std::thread::Builder::new().spawn(ask).ok()?;
        }
        let mut wait = Wait::new(request, &self.settings, &self.skipped);
        let asked = Instant::now();
        while !pending.is_empty() {
            // Another thread may have waited for them long enough already.
            let all_failed = || pending.iter().all(|server| server.failed.load(Relaxed));
            let (url, answer) = match wait.next(&answers, asked, all_failed) {
                Ok(answer) => answer,
                Err(failure) => {
                    (pending.iter()).for_each(|server| report(server, request, &failure));
                    break;
                }
            };
            let server = pending.remove(pending.iter().position(|it| request.url(it) == url)?);
            match answer.and_then(|answer| self.receive(server, request, answer, &mut wait)) {
                Ok(found) => return Some(found),
                Err(Failure::Absent) => misses.add(&url),
                Err(failure) => report(server, request, &failure),
            }
        }
        None
    }

    fn receive(
        &self,
        server: &Server,
        request: Request,
        answer: Answer,
        wait: &mut Wait,
    ) -> Result<(Binary, File), Failure> {
        let signature = match server.enforces_ima {
            true if self.keys().is_empty() => Err(ima::Refusal::NoKeys)?,
            true => Some(answer.signature().ok_or(ima::Refusal::Unsigned)?),
            false => None,
        };
        wait.show(DownloadStage::Receiving(answer.size()));
        let progress = answer.receive();
        let file = loop {
            match wait.next(&progress, Instant::now(), || false)?? {
                Progress::Received(bytes) => wait.received = bytes,
                Progress::Complete(file) => break file,
            }
        };
        if let Some(signature) = signature {
            self.keys().verify(&file, &signature)?;
        }
        Ok((request.open(&file).ok_or(Failure::OtherFile)?, file))
    }
}

/// Tells the user, and gives up on the server if its other files would fail in the same way.
fn report(server: &Server, request: Request, failure: &Failure) {
    let host = server.name();
    match failure {
        Failure::Skipped => {}
        Failure::TimedOut(_) | Failure::Server(_) | Failure::Unverified(ima::Refusal::NoKeys) => {
            if !server.failed.swap(true, Relaxed) {
                notice(&format!(
                    "debuginfod server {host}: {failure}; going on without it (DEBUGINFOD_URLS names it)"
                ));
            }
        }
        _ => notice(&format!(
            "debuginfod server {host}: no {request}: {failure}"
        )),
    }
}
