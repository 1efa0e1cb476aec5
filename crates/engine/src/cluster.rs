//! MPI ranks and their single collective operation, an all-gather.
//!
//! Every rank runs the same search (SPMD) and so reaches the same synchronization points. At each, the tasks
//! are distributed round-robin and the results are gathered on all ranks. A rank that stops or fails reports
//! it in its next exchange. All ranks observe that in the same exchange and make no further ones, so no rank
//! deadlocks.

use std::sync::{Arc, Mutex, OnceLock};

use baresim_core::{Error, Result, StopReason};
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi::{Count, Threading};
use serde::{Deserialize, Serialize};

use super::lock;

/// Environment variables that Open MPI, a PMIx launcher such as `srun`, and MPICH set in each process that
/// they start.
const LAUNCHER_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

/// Environment variables in which those launchers state the number of processes. Slurm's comes last, because
/// it counts the daemons of an `mpirun` that runs inside an allocation.
const LAUNCHER_SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// If this environment variable is set and not empty, the process stays out of any job.
const OPT_OUT_VARIABLE: &str = "BARESIM_NO_MPI";

/// This process's index among the ranks on its host.
pub(super) static NODE_LOCAL_RANK: OnceLock<usize> = OnceLock::new();

/// One rank's contribution to an exchange.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RankMessage {
    /// The serialized results of the rank's tasks. `None` if its execution has ended.
    pub(super) results: Option<Vec<u8>>,
    pub(super) replicate_count: u64,
    pub(super) stop_reason: Option<StopReason>,
    pub(super) error_message: Option<String>,
    /// Whether the rank has also left the MPI job.
    pub(super) is_shutdown: bool,
}

/// This process's handle to an MPI job. Pass it to [`Options::cluster`](crate::Options::cluster).
///
/// Every rank must make the same calls with it, sequentially, and each gets the same result. Drop it on the
/// thread that called `join`.
pub struct Cluster {
    rank: usize,
    size: usize,
    /// Whether any rank has left the job. The lock is held during an exchange, which serializes MPI calls.
    is_shut_down: Mutex<bool>,
    _universe: Universe,
}

impl Cluster {
    /// Joins the job that `mpirun` or `srun` started. Returns `None` if no launcher started this process, or
    /// if `BARESIM_NO_MPI` is set. It fails if MPI connects fewer processes than the launcher started, since
    /// each would then do the whole job.
    pub fn join() -> Result<Option<Arc<Self>>> {
        if std::env::var_os(OPT_OUT_VARIABLE).is_some_and(|value| !value.is_empty()) {
            return Ok(None);
        }
        if LAUNCHER_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
            return check_launcher_size(1).map(|()| None);
        }
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| Error::System("this process has already joined its MPI job".into()))?;
        if threading < Threading::Serialized {
            return Err(Error::System("the MPI library was built without support for threads".into()));
        }
        let world = universe.world();
        NODE_LOCAL_RANK.get_or_init(|| world.split_shared(world.rank()).rank() as usize);
        let (rank, size) = (world.rank() as usize, world.size() as usize);
        check_launcher_size(size)?;
        Ok(Some(Arc::new(Self { rank, size, is_shut_down: Mutex::new(false), _universe: universe })))
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fails on every rank unless all have the same `settings`, given as names and values.
    pub fn require_same_settings(&self, settings: &[(String, String)]) -> Result<()> {
        let messages = self.exchange_messages(&RankMessage {
            results: Some(encode_message(&settings)),
            ..RankMessage::default()
        })?;
        check_rank_errors(&messages)?;
        // A rank that has already left the job sends no settings.
        let payloads =
            messages.iter().enumerate().filter_map(|(rank, message)| Some((rank, message.results.as_ref()?)));
        let ranks = payloads.map(|(rank, bytes)| Ok((rank, decode_message::<Vec<(String, String)>>(bytes)?)));
        for [(rank, settings), (other_rank, other_settings)] in
            ranks.collect::<Result<Vec<_>>>()?.array_windows()
        {
            if let Some(((name, value), (_, other_value))) =
                settings.iter().zip(other_settings).find(|(a, b)| a != b)
            {
                return Err(Error::Input(format!(
                    "the ranks differ in {name}: it is `{value}` on rank {rank}, and `{other_value}` on rank {other_rank}"
                )));
            }
        }
        Ok(())
    }

    /// Leaves the job, broadcasting `error` if one terminated this rank. Ranks that are still running fail
    /// with that error. Returns the first error that any rank reported on shutdown.
    pub fn shut_down(&self, error: Option<&Error>) -> Result<()> {
        self.broadcast_shutdown(error.map(Error::to_string))
    }

    fn broadcast_shutdown(&self, error_message: Option<String>) -> Result<()> {
        check_rank_errors(&self.exchange_messages(&RankMessage {
            error_message,
            is_shutdown: true,
            ..RankMessage::default()
        })?)
    }

    /// All-gathers `message` and returns every rank's, in rank order. The result is empty once any rank has
    /// left the job.
    pub(super) fn exchange_messages(&self, message: &RankMessage) -> Result<Vec<RankMessage>> {
        let mut is_shut_down = lock(&self.is_shut_down);
        if *is_shut_down {
            return Ok(Vec::new());
        }
        let messages = self
            .all_gather_bytes(&encode_message(message))
            .and_then(|payloads| payloads.iter().map(|bytes| decode_message(bytes)).collect());
        *is_shut_down = messages
            .as_ref()
            .map_or(true, |messages: &Vec<RankMessage>| messages.iter().any(|message| message.is_shutdown));
        messages
    }

    fn all_gather_bytes(&self, send_buffer: &[u8]) -> Result<Vec<Vec<u8>>> {
        let world = SimpleCommunicator::world();
        let mut lengths = vec![0_u64; self.size];
        world.all_gather_into(&(send_buffer.len() as u64), &mut lengths[..]);
        // MPI counts and displacements are C ints. `total_bytes` is the same on every rank.
        let total_bytes = Count::try_from(lengths.iter().sum::<u64>()).map_err(|_| {
            Error::System("the ranks' results exceed the 2 GiB limit of one MPI message".into())
        })?;
        let counts: Vec<Count> = lengths.iter().map(|&length| length as Count).collect();
        let displacements: Vec<Count> =
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let mut receive_buffer = vec![0_u8; total_bytes as usize];
        world.all_gather_varcount_into(
            send_buffer,
            &mut PartitionMut::new(&mut receive_buffer[..], &counts[..], &displacements[..]),
        );
        let extract_payload = |(&displacement, &count): (&Count, &Count)| {
            receive_buffer[displacement as usize..][..count as usize].to_vec()
        };
        Ok(displacements.iter().zip(&counts).map(extract_payload).collect())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The other ranks have been notified, and `drop` has no caller to return an error to.
        let _ = self.broadcast_shutdown(std::thread::panicking().then(|| "it panicked".into()));
    }
}

fn check_launcher_size(world_size: usize) -> Result<()> {
    let read_size = |name| Some((name, std::env::var(name).ok()?.parse::<usize>().ok()?));
    match LAUNCHER_SIZE_VARIABLES.into_iter().find_map(read_size) {
        Some((name, launcher_size)) if launcher_size > world_size => Err(Error::System(format!(
            "the launcher started {launcher_size} processes ({name}), but MPI connected {world_size}, so each would \
             do the whole job. Launch with `srun --mpi=pmix` or `mpirun`; for independent processes, pass `--no-mpi` \
             or set {OPT_OUT_VARIABLE}=1"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn check_rank_errors(messages: &[RankMessage]) -> Result<()> {
    let error_message =
        messages.iter().enumerate().find_map(|(rank, message)| Some((rank, message.error_message.as_ref()?)));
    error_message.map_or(Ok(()), |(rank, error_message)| {
        Err(Error::System(format!("on rank {rank}: {error_message}")))
    })
}

pub(super) fn encode_message(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("derived types with known lengths always encode")
}

pub(super) fn decode_message<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes_exact(bytes).map_err(|_| desynchronization_error())
}

pub(super) fn desynchronization_error() -> Error {
    Error::System("the ranks are desynchronized: each needs the same build, files and options".into())
}
