//! Distributes the tasks of one execution across the ranks of an MPI cluster.

use std::sync::{Arc, Mutex, OnceLock};

use baresim_core::{Error, Result, StopReason};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cluster::{
    Cluster, RankMessage, check_rank_errors, decode_message, desynchronization_error, encode_message,
};
use super::{ExecutionContext, lock};

/// The MPI state of one execution.
pub(super) struct DistributedExecutor<'a> {
    cluster: &'a Cluster,
    /// Held while tasks are being distributed. A nested call executes all its tasks on this rank.
    distribution_lock: Mutex<()>,
    /// Set once the ranks have stopped exchanging messages. The context's cancellation check reads it.
    shutdown_reason: Arc<OnceLock<StopReason>>,
    first_error: Mutex<Option<Error>>,
}

impl<'a> DistributedExecutor<'a> {
    pub(super) fn new(cluster: &'a Cluster, shutdown_reason: Arc<OnceLock<StopReason>>) -> Self {
        Self { cluster, distribution_lock: Mutex::default(), shutdown_reason, first_error: Mutex::default() }
    }

    /// Executes this rank's tasks and gathers the results of the others. Task i is assigned to rank i mod the
    /// rank count.
    pub(super) fn distribute_tasks<T: Serialize + DeserializeOwned, E>(
        &self,
        context: &ExecutionContext,
        task_count: usize,
        mut execute_tasks: impl FnMut(&[usize]) -> std::result::Result<Vec<T>, E>,
    ) -> std::result::Result<Vec<T>, E> {
        // After cancellation, this rank's control flow may have diverged from the others', so it distributes
        // no more tasks.
        let Some(_guard) = self.distribution_lock.try_lock().ok().filter(|_| !context.is_stopped()) else {
            return execute_tasks(&Vec::from_iter(0..task_count));
        };
        let rank_count = self.cluster.size();
        let task_indices = |rank: usize| Vec::from_iter((rank..task_count).step_by(rank_count));
        let initial_replicate_count = context.replicate_count();
        let results = Some(encode_message(&execute_tasks(&task_indices(self.cluster.rank()))?));
        let local_message = RankMessage {
            results,
            replicate_count: context.replicate_count() - initial_replicate_count,
            stop_reason: context.stop_reason(),
            ..RankMessage::default()
        };
        let messages = self.exchange_messages(&local_message);
        let mut results_by_rank = Vec::with_capacity(rank_count);
        for rank in 0..rank_count {
            let message = if rank == self.cluster.rank() { Some(&local_message) } else { messages.get(rank) };
            let rank_results = match message
                .and_then(|message| Some((message.results.as_ref()?, message.replicate_count)))
            {
                Some((bytes, replicate_count)) => {
                    context.add_replicates(if rank == self.cluster.rank() { 0 } else { replicate_count });
                    let rank_results = decode_message::<Vec<T>>(bytes)
                        .ok()
                        .filter(|rank_results| rank_results.len() == task_indices(rank).len());
                    rank_results.or_else(|| self.record_error(desynchronization_error()))
                }
                None => None,
            };
            // Missing results are computed locally. The execution has stopped by then, so `execute_tasks`
            // returns immediately.
            results_by_rank
                .push(rank_results.map_or_else(|| execute_tasks(&task_indices(rank)), Ok)?.into_iter());
        }
        Ok((0..task_count).filter_map(|task_index| results_by_rank[task_index % rank_count].next()).collect())
    }

    /// Ends the execution. An error on any rank becomes the result on all ranks.
    pub(super) fn finish_execution<T>(&self, context: &ExecutionContext, result: Result<T>) -> Result<T> {
        if self.shutdown_reason.get().is_none() {
            let local_error = result.as_ref().err().cloned().or_else(|| lock(&self.first_error).clone());
            self.exchange_messages(&RankMessage {
                stop_reason: context.stop_reason(),
                error_message: local_error.map(|error| error.to_string()),
                ..RankMessage::default()
            });
        }
        let value = result?;
        lock(&self.first_error).take().map_or(Ok(value), Err)
    }

    /// Returns every rank's message. If any rank has stopped or finished, this is the last exchange of the
    /// execution.
    fn exchange_messages(&self, local_message: &RankMessage) -> Vec<RankMessage> {
        let messages = self
            .cluster
            .exchange_messages(local_message)
            .unwrap_or_else(|error| self.record_error(error).unwrap_or_default());
        let stop_reason = messages.iter().find_map(|message| message.stop_reason);
        let has_finished = |message: &RankMessage| message.results.is_none();
        if let Err(error) = check_rank_errors(&messages) {
            self.record_error::<()>(error);
        } else if messages.is_empty()
            || stop_reason.is_none() && local_message.results.is_some() && messages.iter().any(has_finished)
        {
            self.record_error::<()>(desynchronization_error());
        }
        if stop_reason.is_some() || messages.is_empty() || messages.iter().any(has_finished) {
            self.shutdown_reason.get_or_init(|| stop_reason.unwrap_or(StopReason::Cancelled));
        }
        messages
    }

    fn record_error<T>(&self, error: Error) -> Option<T> {
        lock(&self.first_error).get_or_insert(error);
        None
    }
}
