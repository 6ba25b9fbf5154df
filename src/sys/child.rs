//! A workload that waits for its events to open before it runs.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::limits::Inherited;
use super::signals::{self, Flag};

/// Where a workload's standard output goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stdout {
    Inherit,
    /// For when ours carries a recording.
    ToStderr,
}

#[derive(Debug, thiserror::Error)]
pub enum ChildError {
    #[error("cannot start a process: {0}")]
    Fork(io::Error),
    #[error("cannot run {program:?}: {cause}; check the command's name, its permissions and PATH")]
    Exec { program: OsString, cause: io::Error },
}

/// How a workload ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// As a shell gives it: the exit code, or 128 plus the signal.
    pub status: u8,
    pub signal: Option<i32>,
    pub user_time: Duration,
    pub system_time: Duration,
}

/// A forked process that runs its command once released.
///
/// It gets SIGTERM if the thread that spawned it ends, and SIGKILL if it is dropped unfinished.
/// Its descriptor becomes readable when it has exited.
#[derive(Debug)]
pub struct Workload {
    pid: Pid,
    program: OsString,
    gate: PipeWriter,
    exec_errors: PipeReader,
    exited: Flag,
    exit: Option<Exit>,
}

impl Workload {
    /// Forks the process that will run `command`, which is a program and its arguments.
    pub fn spawn(command: &[OsString], stdout: Stdout) -> Result<Self, ChildError> {
        Self::spawn_with(command, &[], stdout)
    }

    /// The same, with these `variables` set in its environment.
    pub fn spawn_with(
        command: &[OsString],
        variables: &[(OsString, OsString)],
        stdout: Stdout,
    ) -> Result<Self, ChildError> {
        Self::fork(command, variables, stdout).map_err(ChildError::Fork)
    }

    fn fork(
        command: &[OsString],
        variables: &[(OsString, OsString)],
        stdout: Stdout,
    ) -> io::Result<Self> {
        let program = command.first().ok_or(io::ErrorKind::InvalidInput)?.clone();
        let words = command.iter().map(|word| CString::new(word.as_bytes()));
        let words: Vec<CString> = words.collect::<Result<_, _>>()?;
        let kept = std::env::vars_os().filter(|(name, _)| variables.iter().all(|it| it.0 != *name));
        let setting = |(name, value): (OsString, OsString)| {
            CString::new([name.as_bytes(), value.as_bytes()].join(&b'='))
        };
        let settings: Vec<CString> = kept
            .chain(variables.iter().cloned())
            .map(setting)
            .collect::<Result<_, _>>()?;
        let [argv, envp] = [&words, &settings]
            .map(|all| Vec::from_iter(all.iter().map(|it| it.as_ptr()).chain([std::ptr::null()])));
        let (gate_reader, gate) = io::pipe()?;
        let (exec_errors, error_writer) = io::pipe()?;
        let exited = Flag::new()?;
        let launch = Launch {
            argv: &argv,
            envp: &envp,
            stdout,
            parent: rustix::process::getpid(),
            limits: Inherited::get(),
            gate: gate_reader,
            parents_gate: gate.as_raw_fd(),
            exec_errors: error_writer,
        };
        // With SIGCHLD ignored, as a parent may leave it, the kernel would discard the status.
        signals::set_default(libc::SIGCHLD);
        // SAFETY: the child only runs `Launch::run`, which neither allocates nor locks.
        let pid = match unsafe { libc::fork() } {
            0 => launch.run(),
            ..0 => return Err(io::Error::last_os_error()),
            pid => Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidData)?,
        };
        let workload = Self {
            pid,
            program,
            gate,
            exec_errors,
            exited: exited.clone(),
            exit: None,
        };
        // A thread stands in for a pidfd, which Linux lacks before 5.3. It leaves the
        // process unreaped, so that its pid stays safe to signal.
        std::thread::Builder::new().spawn(move || {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
            exited.raise();
        })?;
        Ok(workload)
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the command run, and returns once its exec has succeeded or failed.
    pub fn release(&mut self) -> Result<(), ChildError> {
        // A process that a signal has already ended shows up as exited.
        let _ = self.gate.write_all(&[1]);
        let mut errno = [0; 4];
        match self.exec_errors.read_exact(&mut errno) {
            Err(_) => Ok(()),
            Ok(()) => Err(ChildError::Exec {
                program: self.program.clone(),
                cause: io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
            }),
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exited.is_raised()
    }

    /// Blocks until the workload has ended.
    pub fn wait(&mut self) -> io::Result<Exit> {
        if let Some(exit) = self.exit {
            return Ok(exit);
        }
        let mut status = 0;
        // SAFETY: `rusage` is plain integers, for which zero is valid.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live locals.
        while unsafe { libc::wait4(self.pid.as_raw_pid(), &mut status, 0, &mut usage) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let duration = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        Ok(*self.exit.insert(Exit {
            status: signal.map_or(libc::WEXITSTATUS(status), |signal| 128 + signal) as u8,
            signal,
            user_time: duration(usage.ru_utime),
            system_time: duration(usage.ru_stime),
        }))
    }

    /// Asks a workload that still runs to end, and kills it if it has not after `grace`.
    pub fn terminate(&mut self, grace: Duration) -> io::Result<Exit> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        if signals::wait_readable([Some(self.as_fd())], Some(grace))? == [false] {
            self.signal(Signal::KILL);
        }
        self.wait()
    }

    fn signal(&self, signal: Signal) {
        if self.exit.is_none() {
            let _ = rustix::process::kill_process(self.pid, signal);
        }
    }
}

impl AsFd for Workload {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exited.as_fd()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.wait();
    }
}

/// What the forked process needs, prepared beforehand because it may not allocate.
struct Launch<'a> {
    argv: &'a [*const libc::c_char],
    envp: &'a [*const libc::c_char],
    stdout: Stdout,
    parent: Pid,
    limits: Inherited,
    gate: PipeReader,
    parents_gate: RawFd,
    exec_errors: PipeWriter,
}

impl Launch<'_> {
    fn run(mut self) -> ! {
        signals::reset_for_exec();
        let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
        self.limits.restore();
        // SAFETY: this copy of the descriptor is never used again, since `run` does not return.
        unsafe { libc::close(self.parents_gate) };
        if self.stdout == Stdout::ToStderr {
            // SAFETY: only the standard descriptors change, and this process does not print.
            unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
        }
        let released = self.gate.read_exact(&mut [0]).is_ok();
        if released && rustix::process::getppid() == Some(self.parent) {
            // SAFETY: `argv` holds at least one C string, and both lists end with a null pointer.
            unsafe { libc::execvpe(self.argv[0], self.argv.as_ptr(), self.envp.as_ptr()) };
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let _ = self.exec_errors.write_all(&errno.to_ne_bytes());
        }
        // SAFETY: `_exit` runs none of the parent's destructors or exit handlers.
        unsafe { libc::_exit(127) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spawn(words: &[&str]) -> Workload {
        let command: Vec<OsString> = words.iter().map(Into::into).collect();
        Workload::spawn(&command, Stdout::Inherit).unwrap()
    }

    #[test]
    fn statuses_are_a_shells() {
        for (script, status) in [("exit 7", 7), ("kill -PIPE $$", 141)] {
            let mut workload = spawn(&["sh", "-c", script]);
            assert!(!workload.has_exited());
            workload.release().unwrap();
            signals::wait_readable([Some(workload.as_fd())], None).unwrap();
            assert_eq!(workload.wait().unwrap().status, status);
        }
    }

    #[test]
    fn a_failed_exec_is_an_error() {
        let error = spawn(&["/no/such/program"]).release().unwrap_err();
        assert!(error.to_string().contains("No such file"), "{error}");
    }

    #[test]
    fn terminating_ends_a_running_workload() {
        let mut workload = spawn(&["sleep", "1000"]);
        workload.release().unwrap();
        let exit = workload.terminate(Duration::from_secs(60)).unwrap();
        assert_eq!(exit.signal, Some(libc::SIGTERM));
    }
}
