//! A scratch folder in which tests compile programs and run commands.

pub mod synthetic;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const REPERF: &str = env!("CARGO_BIN_EXE_reperf");
/// Runs the tests' scripts. Not every `sh` has `pipefail`; `--posix` keeps `-e` on inside `$(...)`.
pub const STRICT_SHELL: &str = "bash --posix -e -o pipefail";
/// A script that fails ends its jobs, which would otherwise hold its output open.
pub const SHELL_PRELUDE: &str = r#"reperf() { "$REPERF" "$@"; }
trap '[ $? = 0 ] || kill $(jobs -p) 2>/dev/null || :' EXIT
"#;

/// A working directory that is also `HOME`, so that each test has its own cache.
pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended the command.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).stdin(Stdio::null());
        // rustup finds its toolchains through HOME unless told where they are.
        let home = PathBuf::from(std::env::var_os("HOME").unwrap_or_default());
        for (name, default) in [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")] {
            command.env(
                name,
                std::env::var_os(name).unwrap_or(home.join(default).into()),
            );
        }
        command.env("HOME", self.dir()).env("REPERF", REPERF);
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"DEBUGINFOD_")) {
            command.env_remove(name);
        }
        command
            .env("NO_PROXY", "127.0.0.1")
            .env_remove("XDG_CACHE_HOME")
            .env_remove("PERF_BUILDID_DIR");
        command
    }

    /// Runs a line of shell in which `reperf` is the built binary, and `$PROGRAMS` holds our C sources.
    /// The first command that fails ends it, even in a pipeline.
    pub fn run(&self, line: &str) -> Outcome {
        let script = format!("{SHELL_PRELUDE}{line}");
        let mut words = STRICT_SHELL.split(' ');
        let mut shell = self.command(words.next().unwrap());
        shell
            .args(words)
            .args(["-c", &script])
            .env("PROGRAMS", testdata("programs"));
        let output = shell.output().unwrap();
        Outcome {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Like [`Scratch::run`], for a line that must succeed. Returns its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{line}\n{}", outcome.stderr);
        outcome.stdout
    }

    /// Builds `./spin`, in which `main` calls `mid` calls `leaf`.
    #[track_caller]
    pub fn build_spin(&self, flags: &str) {
        self.ok(&format!("cc -O2 -g {flags} -o spin \"$PROGRAMS/spin.c\""));
    }
}

pub fn testdata(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("testdata")
        .join(name)
}

/// The perfs to compare with: the one on `PATH`, and the newest if `PERF` names it.
pub fn perfs() -> Vec<String> {
    let newest = std::env::var("PERF").ok();
    ["perf".to_owned()].into_iter().chain(newest).collect()
}

/// A prefix that runs a command as an ordinary user, when the tests run as root.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// The lines of a report that are neither comments nor blank.
pub fn rows(report: &str) -> Vec<String> {
    let is_row = |line: &&str| !line.starts_with('#') && !line.trim().is_empty();
    report.lines().filter(is_row).map(String::from).collect()
}
