//! Runs the command as one rank of an MPI job. Only rank 0 prints and writes files.

use std::sync::atomic::{AtomicBool, Ordering};

use baresim::{Options, Result};
use clap::ArgMatches;

static IS_WORKER: AtomicBool = AtomicBool::new(false);

/// Whether this process has a rank above 0, and therefore produces no output.
pub fn is_worker() -> bool {
    IS_WORKER.load(Ordering::Relaxed)
}

/// Calls `command` with the base options. If `is_distributed` is false, only rank 0 calls it.
#[cfg(feature = "mpi")]
pub fn run_on_ranks(
    describe_cli: fn() -> clap::Command,
    matches: &ArgMatches,
    no_mpi: bool,
    is_distributed: bool,
    command: impl FnOnce(Options) -> Result<u8>,
) -> Result<u8> {
    let cluster = if no_mpi { None } else { baresim::Cluster::join()? };
    let Some(cluster) = cluster else { return command(Options::default()) };
    IS_WORKER.store(cluster.rank() > 0, Ordering::Relaxed);
    let local_result =
        cluster.require_same_settings(&collect_settings(describe_cli(), matches)).and_then(|()| {
            match is_distributed {
                true => command(Options::default().cluster(cluster.clone())),
                false if is_worker() => Ok(crate::exit_code::SUCCESS),
                false => command(Options::default()),
            }
        });
    let remote_result = cluster.shut_down(local_result.as_ref().err());
    // The MPI launcher aborts the job at the first nonzero exit code, so only rank 0 returns one.
    if is_worker() {
        Ok(crate::exit_code::SUCCESS)
    } else {
        local_result.and_then(|code| remote_result.map(|()| code))
    }
}

/// The subcommand and the arguments that determine its result, each as a name and a value.
#[cfg(feature = "mpi")]
fn collect_settings(mut command: clap::Command, matches: &ArgMatches) -> Vec<(String, String)> {
    const PER_RANK_ARGUMENTS: [&str; 8] =
        ["threads", "backend", "adapter", "time_limit", "json", "verbose", "output", "report"];
    let (name, matches) = matches.subcommand().expect("clap requires a subcommand");
    command.build();
    let arguments = command.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
    let settings = arguments
        .filter(|argument| !PER_RANK_ARGUMENTS.contains(&argument.get_id().as_str()))
        .map(|argument| {
            let values = matches.try_get_raw(argument.get_id().as_str()).ok().flatten().into_iter().flatten();
            (argument.to_string(), Vec::from_iter(values.map(|value| value.to_string_lossy())).join(" "))
        });
    [("the subcommand".to_owned(), name.to_owned())].into_iter().chain(settings).collect()
}

/// Calls `command` with the default options.
#[cfg(not(feature = "mpi"))]
pub fn run_on_ranks(
    _describe_cli: fn() -> clap::Command,
    _matches: &ArgMatches,
    _no_mpi: bool,
    _is_distributed: bool,
    command: impl FnOnce(Options) -> Result<u8>,
) -> Result<u8> {
    command(Options::default())
}
