//! Asks a running .NET process for its perf map and jitdump, over its diagnostics socket.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;

use crate::format::is_jitdump;
use crate::sys::{procfs, socket};

/// A message starts with this, its `u16` size, a command set, a command, and two spare bytes.
const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = 20;
const PROCESS_COMMANDS: u8 = 4;
const ENABLE_PERF_MAP: u8 = 5;
const DISABLE_PERF_MAP: u8 = 6;
/// Only the jitdump has precompiled code, and .NET 10 soon stops writing it.
const MAP_AND_JITDUMP: u32 = 1;
const REPLY_OK: [u8; 2] = [0xff, 0];
/// It answers once it has listed all of its code.
const PATIENCE: Duration = Duration::from_secs(30);

/// A process whose map we have turned on. Dropping this turns it off, and removes its files.
pub struct PerfMapRequest {
    pid: u32,
    /// Each file's folder, which outlasts the process, and its name.
    socket: (File, PathBuf),
    files: Vec<(File, PathBuf)>,
}

/// Whether a mapping shows that its process is .NET.
pub(super) fn is_runtime(map: &procfs::MapEntry) -> bool {
    map.path.ends_with(b"/libcoreclr.so") || map.path.starts_with(b"/memfd:doublemapper")
}

impl PerfMapRequest {
    /// `Ok(None)` if the process is not .NET, or writes its map already.
    pub fn send(pid: u32) -> io::Result<Option<Self>> {
        let maps = procfs::maps(pid, false).unwrap_or_default();
        if !maps.iter().any(is_runtime) {
            return Ok(None);
        }
        let inner_pid = procfs::status(pid)?.inner_pid;
        // .NET 8 keeps its jitdump open and mapped after it is turned off, and we have removed that.
        let has_dump = maps.iter().any(|map| is_jitdump(&map.path));
        let is_map = |path: &PathBuf| path.as_os_str().as_encoded_bytes().contains_str("/perf-");
        if has_dump || open_maps(pid, inner_pid)?.iter().any(is_map) {
            return Ok(None);
        }
        let socket = find_socket(pid, inner_pid)?;
        let stream = connect(pid, &socket)?;
        // From here on it may be on, whatever the answer.
        let mut request = Self {
            pid,
            socket,
            files: Vec::new(),
        };
        let answer = exchange(stream, ENABLE_PERF_MAP, &MAP_AND_JITDUMP.to_le_bytes());
        let files = open_maps(pid, inner_pid).unwrap_or_default();
        request
            .files
            .extend(files.iter().filter_map(|path| in_root_of(pid, path).ok()));
        answer.map(|()| Some(request))
    }
}

impl Drop for PerfMapRequest {
    fn drop(&mut self) {
        // It may have exited.
        let _ = connect(self.pid, &self.socket).and_then(|it| exchange(it, DISABLE_PERF_MAP, &[]));
        for file in &self.files {
            let _ = std::fs::remove_file(path_of(file));
        }
    }
}

/// The files that a process has open, of those that a perf map comes with.
fn open_maps(pid: u32, inner_pid: u32) -> io::Result<Vec<PathBuf>> {
    let names = [("perf", "map"), ("perfinfo", "map"), ("jit", "dump")]
        .map(|(name, kind)| format!("{name}-{inner_pid}.{kind}"));
    let links = std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let paths = links.filter_map(|link| link.path().read_link().ok());
    let is_map = |path: &PathBuf| {
        path.file_name().is_some_and(|own| {
            names
                .iter()
                .any(|it| own.as_encoded_bytes().starts_with_str(it))
        })
    };
    Ok(paths.filter(is_map).collect())
}

fn find_socket(pid: u32, inner_pid: u32) -> io::Result<(File, PathBuf)> {
    let (table, name) = (
        std::fs::read(format!("/proc/{pid}/net/unix"))?,
        format!("/dotnet-diagnostic-{inner_pid}-"),
    );
    let paths = table
        .lines()
        .filter_map(|line| Some(&line[line.find(" /")? + 1..]));
    // Containers that share a network may each have a process with this number.
    let mut sockets = paths
        .filter(|it| it.contains_str(&name))
        .filter_map(|it| in_root_of(pid, it.to_path().ok()?).ok());
    let socket = sockets.find(|socket| path_of(socket).symlink_metadata().is_ok());
    socket.ok_or(io::Error::other("it has no diagnostics socket"))
}

fn in_root_of(pid: u32, path: &Path) -> io::Result<(File, PathBuf)> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let folder =
        Path::new(&format!("/proc/{pid}/root")).join(folder.strip_prefix("/").unwrap_or(folder));
    Ok((File::open(folder.join("."))?, name.into()))
}

fn path_of((folder, name): &(File, PathBuf)) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

fn connect(pid: u32, socket: &(File, PathBuf)) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(path_of(socket))?;
    match socket::peer_pid(&stream)? {
        peer if peer == pid => stream.set_read_timeout(Some(PATIENCE)).map(|()| stream),
        peer => Err(io::Error::other(format!(
            "its diagnostics socket belongs to process {peer}"
        ))),
    }
}

fn exchange(mut stream: UnixStream, command: u8, payload: &[u8]) -> io::Result<()> {
    let size = ((HEADER_BYTES + payload.len()) as u16).to_le_bytes();
    stream.write_all(
        &[
            &MAGIC[..],
            &size,
            &[PROCESS_COMMANDS, command, 0, 0],
            payload,
        ]
        .concat(),
    )?;
    let mut reply = [0; HEADER_BYTES + 4];
    stream.read_exact(&mut reply)?;
    let is_done =
        reply.starts_with(MAGIC) && reply[16..18] == REPLY_OK && reply[HEADER_BYTES..] == [0; 4];
    is_done
        .then_some(())
        .ok_or(io::Error::other("it refused, as versions before 8 do"))
}
