//! Tasks, maps and kernel facts from procfs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::Duration;

use bstr::ByteSlice;

use super::clock;
use crate::base::Name;

/// The value of `kernel.NAME`, such as `perf_event_paranoid`.
pub fn kernel_setting<T: FromStr>(name: &str) -> Option<T> {
    parse(&read(&format!("/proc/sys/kernel/{name}")).ok()?)
}

/// Every process, in ascending order.
pub fn processes() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
}

/// The processes that run as `uid`.
pub fn processes_of(uid: u32) -> io::Result<Vec<u32>> {
    let owned = |pid: &u32| fs::metadata(format!("/proc/{pid}")).is_ok_and(|dir| dir.uid() == uid);
    Ok(processes()?.into_iter().filter(owned).collect())
}

/// The threads of a process, in ascending order. `NotFound` if it is gone.
pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// A thread's name.
pub fn comm(tid: u32) -> io::Result<Name> {
    let comm = read(&format!("/proc/{tid}/comm"))?;
    Ok(comm.strip_suffix(b"\n").unwrap_or(&comm).into())
}

/// The first `limit` bytes of a process's arguments, each of which ends in a NUL.
pub fn command_line(pid: u32, limit: usize) -> io::Result<Vec<u8>> {
    let mut line = vec![0; limit];
    let len = File::open(format!("/proc/{pid}/cmdline"))?.read(&mut line)?;
    line.truncate(len);
    Ok(line)
}

/// When a process started, since the epoch.
pub fn start_time(pid: u32) -> Option<Duration> {
    let after_boot = process_stat(pid)?.started;
    let uptime = Duration::from_nanos(clock::now(libc::CLOCK_BOOTTIME)?);
    clock::since_epoch().checked_sub(uptime.saturating_sub(after_boot))
}

/// What a `stat` file says of a process or a thread.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub parent: u32,
    pub user_time: Duration,
    pub system_time: Duration,
    /// The CPU time of the children that it has waited for.
    pub children_time: Duration,
    /// After boot.
    started: Duration,
    /// Where it ran last.
    pub cpu: u32,
}

/// Its times are those of all its threads.
pub fn process_stat(pid: u32) -> Option<Stat> {
    stat(&format!("/proc/{pid}/stat"))
}

pub fn thread_stat(tid: u32) -> Option<Stat> {
    stat(&format!("/proc/{tid}/task/{tid}/stat"))
}

fn stat(path: &str) -> Option<Stat> {
    let text = read(path).ok()?;
    let fields: Vec<_> = text.rsplit_once_str(") ")?.1.split_str(" ").collect();
    // As proc(5) numbers them.
    let number = |field: usize| parse::<u64>(fields.get(field - 3)?);
    let per_second = rustix::param::clock_ticks_per_second();
    let time = |field| Some(Duration::from_millis(number(field)? * 1000 / per_second));
    Some(Stat {
        parent: number(4)? as u32,
        user_time: time(14)?,
        system_time: time(15)?,
        children_time: time(16)? + time(17)?,
        started: time(22)?,
        cpu: number(39)? as u32,
    })
}

/// What `/proc/TID/status` says of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskStatus {
    pub pid: u32,
    pub parent: u32,
    /// The pid that the process knows itself by, in its own namespace.
    pub inner_pid: u32,
    /// The effective user.
    pub uid: u32,
    /// The state's letter, as `ps` shows it.
    pub state: u8,
    /// How often it has left a CPU.
    pub switches: u64,
}

pub fn status(tid: u32) -> io::Result<TaskStatus> {
    let text = read(&format!("/proc/{tid}/status"))?;
    parse_status(&text).ok_or(io::ErrorKind::InvalidData.into())
}

fn parse_status(text: &[u8]) -> Option<TaskStatus> {
    let pid = parse(field(text, "Tgid")?)?;
    let inner_pid =
        field(text, "NStgid").and_then(|pids| parse(pids.fields_with(char::is_whitespace).last()?));
    let count = |key| field(text, key).and_then(parse::<u64>).unwrap_or(0);
    Some(TaskStatus {
        switches: count("voluntary_ctxt_switches") + count("nonvoluntary_ctxt_switches"),
        pid,
        parent: parse(field(text, "PPid")?)?,
        inner_pid: inner_pid.unwrap_or(pid),
        uid: parse(
            field(text, "Uid")?
                .fields_with(char::is_whitespace)
                .nth(1)?,
        )?,
        state: *field(text, "State")?.first()?,
    })
}

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapEntry {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// The `PROT_` bits.
    pub protection: u32,
    pub shared: bool,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    /// Empty for anonymous memory.
    pub path: Name,
}

/// A process's executable mappings, and with `data` the others too.
pub fn maps(pid: u32, data: bool) -> io::Result<Vec<MapEntry>> {
    let mut text = read(&format!("/proc/{pid}/maps"))?;
    if text.is_empty() {
        // A main thread that has exited shows none, although its other threads run on.
        if let Some(tid) = threads(pid)?.into_iter().find(|&tid| tid != pid) {
            text = read(&format!("/proc/{tid}/maps"))?;
        }
    }
    let lines = text.split(|&byte| byte == b'\n');
    Ok(lines.filter_map(|line| parse_map(line, data)).collect())
}

fn parse_map(line: &[u8], data: bool) -> Option<MapEntry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = fields.next()?.split_once_str("-")?;
    let &[read, write, execute, sharing] = fields.next()? else {
        return None;
    };
    if execute != b'x' && !data {
        return None;
    }
    let allows = |letter: u8, bit: i32| if letter == b'-' { 0 } else { bit as u32 };
    let offset = hex(fields.next()?)?;
    let (major, minor) = fields.next()?.split_once_str(":")?;
    let inode = parse(fields.next()?)?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(MapEntry {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        protection: allows(read, libc::PROT_READ)
            | allows(write, libc::PROT_WRITE)
            | allows(execute, libc::PROT_EXEC),
        shared: sharing == b's',
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        path: path.replace("\\012", "\n").as_slice().into(),
    })
}

/// The first value of each of `keys` in the first block of a file such as `/proc/cpuinfo`.
pub fn facts<const N: usize>(path: &str, keys: [&str; N]) -> [Option<String>; N] {
    let mut text = [0; 1024];
    let len = File::open(path).and_then(|mut file| file.read(&mut text));
    let text = &text[..len.unwrap_or(0)];
    keys.map(|key| parse(field(text, key)?))
}

/// Whether the pids in `/proc` are those of our own pid namespace, which events report.
pub fn shows_our_namespace() -> bool {
    let own = std::process::id();
    fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == own.to_string().as_str())
}

/// Whether a time namespace has moved our monotonic or boot-time clock.
pub fn is_time_shifted() -> bool {
    let offsets = read("/proc/self/timens_offsets").unwrap_or_default();
    offsets.iter().any(|digit| (b'1'..=b'9').contains(digit))
}

fn field<'a>(text: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut pairs = text
        .split_str("\n")
        .filter_map(|line| line.split_once_str(":"));
    let (_, value) = pairs.find(|(name, _)| name.trim_ascii_end() == key.as_bytes())?;
    Some(value.trim_ascii())
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

pub(super) fn hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

/// These files report no size, so `fs::read` would grow its buffer from a few bytes.
pub(super) fn read(path: &str) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    File::open(path)?.take(u64::MAX).read_to_end(&mut text)?;
    Ok(text)
}

fn numbered_entries(directory: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(directory)?.map_while(Result::ok);
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut numbers: Vec<u32> = numbers.collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_paths_keep_spaces_and_newlines() {
        let line = b"1000-3000 r-xp 00002000 fe:01 77        /a b\\012c (deleted)";
        let map = parse_map(line, false).unwrap();
        assert_eq!((map.start, map.end, map.offset), (0x1000, 0x3000, 0x2000));
        assert_eq!((map.device, map.inode, map.protection), ((254, 1), 77, 5));
        assert_eq!(map.path.as_bytes(), b"/a b\nc (deleted)");
        assert_eq!(parse_map(b"1000-3000 rw-p 0 00:00 0 ", false), None);
    }

    #[test]
    fn our_own_process_is_described() {
        let pid = std::process::id();
        assert_eq!(status(pid).unwrap().pid, pid);
        assert!(threads(pid).unwrap().contains(&pid));
        let code = parse_map as fn(&[u8], bool) -> _ as usize as u64;
        let maps = maps(pid, false).unwrap();
        assert!(maps.iter().any(|map| (map.start..map.end).contains(&code)));
    }
}
