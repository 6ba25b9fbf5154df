//! What `reperf test` tries on this machine.

use std::hint::black_box;
use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::thread::{CpuSet as Affinity, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::events::{Error, Rate, Selection, Target, Tasks, catalog};

use super::{Counters, Sampler};

const OPENAT: &str = "syscalls:sys_enter_openat";
const CALLS: u64 = 111;

pub enum Verdict {
    Works(String),
    /// The machine or the user's rights do not allow it; says how to change that.
    Unavailable(String),
    Broken(String),
}

pub struct Check {
    pub title: &'static str,
    attempt: fn() -> Result<Verdict, Error>,
    /// Without it nothing works, so being unavailable is a failure.
    essential: bool,
}

#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check { title: "Count page faults in this thread", attempt: count_faults, essential: true },
    Check { title: "Count cycles with a hardware counter", attempt: count_cycles, essential: false },
    Check { title: "Resolve vendor event names", attempt: vendor_names, essential: false },
    Check { title: "Count openat calls in this thread", attempt: count_openat, essential: false },
    Check { title: "Count openat calls on each CPU", attempt: count_openat_per_cpu, essential: false },
    Check { title: "Pass samples through a ring", attempt: sample, essential: true },
    Check { title: "Sample the kernel", attempt: see_kernel, essential: false },
    Check { title: "Record and report", attempt: round_trip, essential: true },
];

impl Check {
    pub fn run(&self) -> Verdict {
        match (self.attempt)() {
            Ok(verdict) => verdict,
            Err(error) if self.essential => Verdict::Broken(error.to_string()),
            Err(error) => Verdict::Unavailable(error.to_string()),
        }
    }
}

fn verdict(holds: bool, finding: String) -> Result<Verdict, Error> {
    Ok(if holds {
        Verdict::Works(finding)
    } else {
        Verdict::Broken(finding)
    })
}

/// Spends CPU time, so that a busy machine gives as many samples as an idle one.
#[inline(never)]
pub fn burn(time: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let (end, mut state) = (used() + time, 1u64);
    while used() < end {
        let mut left = 200_000;
        while left > 0 {
            (state, left) = (state ^ state << 7 ^ state >> 9, left - 1);
        }
        black_box(state);
    }
}

fn count_faults() -> Result<Verdict, Error> {
    let (_, counts) = Counters::new("page-faults")?.measure(|| black_box(vec![1u8; 8 << 20]))?;
    let faults = counts[0].unwrap_or(0);
    verdict(faults > 0, format!("{faults} faults in touching 8 MiB"))
}

fn count_cycles() -> Result<Verdict, Error> {
    let (_, counts) = Counters::new("cycles")?.measure(|| burn(Duration::from_millis(10)))?;
    match counts.into_iter().flatten().reduce(u64::saturating_add) {
        Some(cycles) => verdict(cycles > 0, format!("{cycles} cycles in 10 ms")),
        None => Ok(Verdict::Unavailable(
            "this machine has none that we can use, so record samples cpu-clock; \
             in a virtual machine, have the hypervisor expose the PMU"
                .into(),
        )),
    }
}

fn vendor_names() -> Result<Verdict, Error> {
    Ok(match catalog::vendor_event_count() {
        None => Verdict::Unavailable("install the package libpfm4".into()),
        Some(0) => Verdict::Unavailable("this libpfm4 does not know this CPU; upgrade it".into()),
        Some(count) => Verdict::Works(format!("libpfm4 has {count} for this CPU")),
    })
}

fn call_openat(times: u64) {
    use rustix::fs::{CWD, Mode, OFlags, openat};
    (0..times).for_each(|_| drop(openat(CWD, "/", OFlags::PATH, Mode::empty())));
}

fn count_openat() -> Result<Verdict, Error> {
    let (_, counts) = Counters::new(OPENAT)?.measure(|| call_openat(CALLS))?;
    let counted = counts[0].unwrap_or(0);
    verdict(counted == CALLS, format!("counted {counted} of {CALLS}"))
}

fn count_openat_per_cpu() -> Result<Verdict, Error> {
    let allowed = sched_getaffinity(None).map_err(io::Error::from)?;
    let online = Target::new(Tasks::Own, None)?.cpus;
    let usable = |&cpu: &usize| cpu < Affinity::MAX_CPU && allowed.is_set(cpu);
    let cpus: Vec<_> = online
        .iter()
        .map(|cpu| cpu as usize)
        .filter(usable)
        .collect();
    let on_own_cpu = |&cpu: &usize| {
        let target = Target::new(Tasks::Own, Some([cpu as u32].into_iter().collect()))?;
        Counters::on(Selection::parse(OPENAT)?, &target)
    };
    let counters: Vec<_> = cpus.iter().map(on_own_cpu).collect::<Result<_, _>>()?;
    counters.iter().try_for_each(Counters::start)?;
    // Each CPU gets its own number of calls, so that a mix-up shows.
    let calls = cpus.iter().try_for_each(|&cpu| {
        let mut only = Affinity::new();
        only.set(cpu);
        sched_setaffinity(None, &only).map(|()| call_openat(CALLS + cpu as u64))
    });
    calls
        .and(sched_setaffinity(None, &allowed))
        .map_err(io::Error::from)?;
    for (&cpu, counters) in cpus.iter().zip(&counters) {
        let (counted, made) = (
            counters.opened().events[0].read()?.value,
            CALLS + cpu as u64,
        );
        if counted != made {
            return verdict(false, format!("counted {counted} of {made} on CPU {cpu}"));
        }
    }
    verdict(true, format!("exact on {} CPUs", cpus.len()))
}

fn sample() -> Result<Verdict, Error> {
    let mut sampler = Sampler::new("cpu-clock", Rate::Period(1_000_000))?;
    sampler.start()?;
    burn(Duration::from_millis(50));
    sampler.stop()?;
    let (mut own, mut foreign) = (0, 0);
    let lost = sampler.drain(|_, sample| match sample.id.pid == std::process::id() {
        true => own += 1,
        false => foreign += 1,
    });
    let finding = format!("{own} samples in 50 ms, {foreign} foreign, {lost} lost");
    verdict(own > 0 && foreign == 0 && lost == 0, finding)
}

fn see_kernel() -> Result<Verdict, Error> {
    Sampler::new("cpu-clock:k", Rate::Period(1_000_000))?;
    Ok(match crate::binary::kernel::anchor() {
        Some(_) => Verdict::Works("its symbols are readable too".into()),
        None => Verdict::Unavailable(
            "samples work but have no names, as /proc/kallsyms hides its addresses; \
             run as root, or set `sysctl kernel.kptr_restrict=0`"
                .into(),
        ),
    })
}

/// Records this program while it is in [`burn`], and looks for that in the report.
fn round_trip() -> Result<Verdict, Error> {
    let (program, dir) = (std::env::current_exe()?, tempfile::tempdir()?);
    let run = |command: &mut Command| {
        command
            .current_dir(&dir)
            .env("PERF_BUILDID_DIR", dir.path().join("cache"));
        let output = command
            .env_remove("DEBUGINFOD_URLS")
            .stdin(Stdio::null())
            .output()?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(io::Error::other(
                String::from_utf8_lossy(&output.stderr).trim(),
            )),
        }
    };
    let record = ["record", "-q", "-e", "cpu-clock", "-F", "200", "--"];
    run(Command::new(&program)
        .args(record)
        .arg(&program)
        .args(["test", "--burn"]))?;
    let report = run(Command::new(&program).args(["report", "--stdio", "--sort", "dso,symbol"]))?;
    // A stripped build has no name for the function.
    let file_name = program.file_name().unwrap_or_default().to_string_lossy();
    let rows = report
        .lines()
        .filter(|row| row.contains(&*file_name) && !row.starts_with('#'));
    let row = ["burn", "0x"]
        .iter()
        .find_map(|name| rows.clone().find(|row| row.contains(name)));
    match row.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")) {
        Some(row) => verdict(true, format!("found {row}")),
        None => verdict(false, "the busy function is not in the report".into()),
    }
}
