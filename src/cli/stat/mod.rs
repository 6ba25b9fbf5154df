mod args;
mod output;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, ensure};

use crate::base::escape;
use crate::capture::counting::{
    self, Aggregation, Layout, Outcome, Progress, Run, Schedule, Start, Summary,
};
use crate::events::{self, Purpose, Selection, Target, Tasks};
use crate::format::Flag;
use crate::sys::child::{Exit, Stdout, Workload};
use crate::sys::control::Control;
use crate::sys::signals::{Signal, Signals};
use crate::sys::sysfs::Sysfs;
use crate::views::attr::attr_fields;
use crate::views::stat::{Printer, Totals};

use super::selectors::classify;
use super::status::Status;

pub use args::Args;
use output::Output;

/// What all the runs share.
struct Session<'a> {
    args: &'a Args,
    selection: Selection,
    schedule: Schedule,
    printer: Printer,
    control: Option<Control>,
    signals: Signals,
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let (aggregation, schedule) = (args.aggregation()?, args.schedule()?);
    let mut session = Session {
        args: &args,
        control: args.control.as_ref().map(Control::open).transpose()?,
        selection: select(&args)?,
        schedule,
        printer: Printer {
            style: args.style(),
            aggregation,
            hide_idle: aggregation == Aggregation::Thread && args.watches_cpus(),
        },
        signals: Signals::catch(&[&Signal::STOPPING[..], &[Signal::FileTooLarge]].concat())?,
        output: Output::open(&args)?,
    };
    let (mut summary, mut status) = (Summary::default(), 0);
    for number in 1.. {
        shell("--pre", &args.pre)?;
        let outcome = session.run_once(number == 1)?;
        if status == 0 {
            status = outcome.status;
        }
        // A run that was cut short would spoil the mean.
        if !outcome.interrupted || summary.runs() == 0 {
            summary.add(outcome.total);
        }
        let post = shell("--post", &args.post);
        let is_last = outcome.interrupted || number == args.repeat || post.is_err();
        if is_last || args.repeat == 0 {
            session.print(&std::mem::take(&mut summary), outcome.exit)?;
        }
        if is_last {
            post?;
            break;
        }
    }
    Ok(Status::Workload(status))
}

fn select(args: &Args) -> anyhow::Result<Selection> {
    let mut selection = args.events.parse(|sysfs| match args.null {
        true => Selection::default(),
        false => counting::default_events(sysfs, args.watches_cpus()),
    })?;
    let chosen = selection.events.len();
    counting::add_detail(&mut selection, args.detailed, &Sysfs::system())?;
    let (chosen, added) = selection.events.split_at_mut(chosen);
    if let Some(first) = chosen
        .first()
        .filter(|f| chosen.iter().all(|e| e.cgroup == f.cgroup))
    {
        added
            .iter_mut()
            .for_each(|event| event.cgroup = first.cgroup.clone());
    }
    if args.all_user || args.all_kernel {
        selection.restrict(if args.all_user { 'u' } else { 'k' });
    }
    Ok(selection)
}

fn shell(option: &str, command: &Option<OsString>) -> anyhow::Result<()> {
    if let Some(command) = command {
        let status = std::process::Command::new("/bin/sh")
            .arg("-c")
            .arg(command)
            .status();
        let status = status.with_context(|| format!("cannot run the command of {option}"))?;
        ensure!(
            status.success(),
            "the command of {option} failed ({status})"
        );
    }
    Ok(())
}

impl Session<'_> {
    fn run_once(&mut self, is_first: bool) -> anyhow::Result<Outcome> {
        let args = self.args;
        let spawn = || Workload::spawn(&args.command, Stdout::Inherit);
        let workload = (!args.command.is_empty()).then(spawn).transpose()?;
        let target = self.target(workload.as_ref())?;
        let on_exec =
            matches!(target.tasks, Tasks::Child(_)) && self.schedule.start == Start::AtOnce;
        let mut selection = self.selection.clone();
        for event in &mut selection.events {
            event.attr.set(Flag::EnableOnExec, on_exec);
        }
        let opened = events::open(selection, &target, Purpose::Counting).map_err(classify)?;
        let details = opened.details.iter().filter(|_| args.verbose > 0);
        for line in details.chain(&opened.notices).filter(|_| is_first) {
            self.output.notice(line);
        }
        for open in opened
            .events
            .iter()
            .filter(|_| is_first && args.verbose > 1)
        {
            self.output
                .notice(&format!("perf_event_attr of {}:", open.event.name));
            for (name, value) in attr_fields(&open.event.attr) {
                self.output.notice(&format!("  {name:<32} {value}"));
            }
        }
        let layout = Layout::new(
            &opened.events,
            self.printer.aggregation,
            !args.no_merge,
            !args.no_scale,
        );
        let mut intervals = 0..;
        let run = Run {
            opened: &opened,
            layout: &layout,
            target: &target,
            schedule: self.schedule,
            workload,
            control: self.control.as_mut(),
            signals: &self.signals,
            report: &mut |progress| match progress {
                Progress::Interval(table, time) => {
                    let number = intervals.next().unwrap_or(0);
                    self.output
                        .write(&self.printer.interval(table, time, number))
                }
                Progress::Notice(line) => {
                    self.output.notice(line);
                    Ok(())
                }
            },
        };
        let outcome = run.finish()?;
        for count in outcome.total.counts.iter().filter(|_| args.verbose > 0) {
            let (name, r) = (&count.series.event.name, count.reading);
            self.output
                .notice(&format!("{name}: {} {} {}", r.value, r.enabled, r.running));
        }
        Ok(outcome)
    }

    fn target(&self, workload: Option<&Workload>) -> anyhow::Result<Target> {
        let mut target = match self.printer.hide_idle {
            true => Target::new(Tasks::EachThread, None)?,
            false => self.args.target.target(workload.map(Workload::pid))?,
        };
        // Among all threads, a child's counts would be shown as its parent's.
        target.inherit = !self.args.target.no_inherit && !self.printer.hide_idle;
        Ok(target)
    }

    fn print(&mut self, summary: &Summary, exit: Option<Exit>) -> std::io::Result<()> {
        if let Some(signal) = exit.and_then(|exit| exit.signal) {
            self.output
                .notice(&format!("the command was ended by signal {signal}"));
        }
        if self.schedule.interval.is_some() && !self.args.summary {
            return Ok(());
        }
        let totals = Totals {
            subject: &subject(self.args),
            runs: summary.runs(),
            elapsed_spread: summary.elapsed_spread(),
            exit: exit.filter(|_| !self.args.target.is_given()),
        };
        self.output
            .write(&self.printer.totals(&summary.table(), &totals))
    }
}

fn subject(args: &Args) -> String {
    let target = &args.target;
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    match (&target.user, target.cpus()) {
        (Some(user), _) => format!("user '{user}'"),
        _ if !target.pids.is_empty() => format!("process id '{}'", list(&target.pids)),
        _ if !target.tids.is_empty() => format!("thread id '{}'", list(&target.tids)),
        (_, Some(cpus)) => format!("'CPU(s) {cpus}'"),
        _ if args.watches_cpus() => "'system wide'".to_owned(),
        _ => format!("'{}'", escape(args.command.join(" ".as_ref()).as_bytes())),
    }
}
