//! The options that choose events and targets, shared by record, stat and top.

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::base::CpuSet;
use crate::events::{self, Selection, Target, Tasks};
use crate::sys::sysfs::Sysfs;

use super::status::{Usage, notice};

/// `-e`, `--filter` and `-G`. Each `--filter` belongs to the `-e` before it, so order is kept.
#[derive(Clone, Debug, Default)]
pub struct EventArgs {
    steps: Vec<(Step, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Event,
    Filter,
    Cgroup,
}

#[rustfmt::skip]
const OPTIONS: [(Step, &str, Option<char>, &str, &str); 3] = [
    (Step::Event, "event", Some('e'), "EVENT", "Events, separated by commas; see `reperf list`"),
    (Step::Filter, "filter", None, "EXPR", "Keep only the hits of the preceding tracepoint that match"),
    (Step::Cgroup, "cgroup", Some('G'), "NAME", "Watch each event in turn only in this cgroup; one name serves all"),
];

impl clap::Args for EventArgs {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(_, name, short, value, help)| {
            let option = Arg::new(name).long(name).short(short);
            option
                .value_name(value)
                .help(help)
                .action(ArgAction::Append)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for EventArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut steps = Vec::new();
        for (step, name, ..) in OPTIONS {
            let indices = matches.indices_of(name).into_iter().flatten();
            let values = matches.get_many::<String>(name).into_iter().flatten();
            steps.extend(indices.zip(values.map(|value| (step, value.clone()))));
        }
        steps.sort_by_key(|&(index, _)| index);
        let steps = steps.into_iter().map(|(_, step)| step).collect();
        Ok(Self { steps })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl EventArgs {
    /// The chosen events, or `default` if there is no `-e`.
    pub fn parse(&self, default: impl FnOnce(&Sysfs) -> Selection) -> anyhow::Result<Selection> {
        let sysfs = Sysfs::system();
        let mut selection = Selection::default();
        let mut cgroups = Vec::new();
        for (step, text) in &self.steps {
            match step {
                Step::Event => selection.add(text, &sysfs).map_err(classify)?,
                Step::Filter => selection.filter_latest(text).map_err(classify)?,
                Step::Cgroup => cgroups.extend(text.split(',')),
            }
        }
        if selection.events.is_empty() {
            selection = default(&sysfs);
        }
        selection.assign_cgroups(&cgroups).map_err(classify)?;
        Ok(selection)
    }
}

/// Marks the errors that lie in the command line.
pub fn classify(error: events::Error) -> anyhow::Error {
    match error {
        events::Error::Selector(_) | events::Error::Misuse(_) => Usage(error.to_string()).into(),
        error => error.into(),
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TargetArgs {
    /// Watch everything on all CPUs
    #[arg(short, long)]
    pub all_cpus: bool,

    /// Watch everything on these CPUs, as in 0-3,8
    #[arg(short = 'C', long = "cpu", value_name = "CPUS")]
    cpus: Vec<CpuSet>,

    /// Watch these running processes
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', conflicts_with_all = ["tids", "user"])]
    pub pids: Vec<u32>,

    /// Watch these running threads
    #[arg(
        short,
        long = "tid",
        value_name = "TID",
        value_delimiter = ',',
        conflicts_with = "user"
    )]
    pub tids: Vec<u32>,

    /// Watch this user's running processes
    #[arg(short, long = "uid", value_name = "USER")]
    pub user: Option<String>,

    /// Do not follow new threads and processes
    #[arg(short = 'i', long, overrides_with = "inherit")]
    pub no_inherit: bool,

    /// Follow new threads and processes, even when sampling with -t
    #[arg(long)]
    pub inherit: bool,
}

impl TargetArgs {
    /// Whether the options name something to watch, so that a command only sets the duration.
    pub fn is_given(&self) -> bool {
        self.all_cpus || !self.cpus.is_empty() || self.names_tasks()
    }

    pub fn cpus(&self) -> Option<CpuSet> {
        (!self.cpus.is_empty()).then(|| self.cpus.iter().flat_map(CpuSet::iter).collect())
    }

    pub fn names_tasks(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty() || self.user.is_some()
    }

    /// What the options name; else the waiting `child`; else the whole machine.
    pub fn target(&self, child: Option<u32>) -> anyhow::Result<Target> {
        if self.all_cpus && self.names_tasks() {
            notice("-p, -t and -u override -a");
        }
        let tasks = match (&self.user, child) {
            (Some(user), _) => Tasks::User(uid_of(user)?),
            _ if !self.pids.is_empty() => Tasks::Processes(self.pids.clone()),
            _ if !self.tids.is_empty() => Tasks::Threads(self.tids.clone()),
            (_, Some(pid)) if !self.is_given() => Tasks::Child(pid),
            _ => Tasks::All,
        };
        let mut target = Target::new(tasks, self.cpus()).map_err(classify)?;
        target.inherit = !self.no_inherit && (self.inherit || self.tids.is_empty());
        Ok(target)
    }
}

fn uid_of(user: &str) -> Result<u32, Usage> {
    let by_name = || {
        // `id` asks every name service, as a read of /etc/passwd would not.
        let mut id = std::process::Command::new("id");
        let answer = id.args(["-u", "--", user]).output().ok()?;
        str::from_utf8(&answer.stdout).ok()?.trim().parse().ok()
    };
    let uid = user.parse().ok().or_else(by_name);
    uid.ok_or_else(|| Usage(format!("there is no user {user:?}; give a name or a uid")))
}
