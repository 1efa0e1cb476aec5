//! Runs a library call with the GIL released, under the options that Python passed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use baresim::{Backend, Engine, Options, Progress};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::convert_error;

/// How often the calling thread checks for Ctrl-C and reports progress.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// What the threads of one call share.
#[derive(Default)]
struct CallState {
    progress: Mutex<Option<Progress>>,
    /// The exception of a signal handler or of the progress callback.
    exception: Mutex<Option<PyErr>>,
}

/// Calls `operation` with the shared engine and the options that `keywords` give.
pub fn run_detached<T: Send>(
    keywords: &Bound<PyDict>,
    operation: impl FnOnce(&Engine, &Options) -> baresim::Result<T> + Send,
) -> PyResult<T> {
    let (state, cancel_flag) = (Arc::new(CallState::default()), Arc::new(AtomicBool::new(false)));
    let (mut options, mut on_progress, mut on_interrupt) =
        (Options::default().cancel(cancel_flag.clone()), None, None);
    for (key, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let key = key.extract::<String>()?;
        if key == "progress" {
            let state = state.clone();
            options = options.progress(move |progress| *lock(&state.progress) = Some(progress.clone()));
            on_progress = Some(value.unbind());
            continue;
        }
        if key == "on_interrupt" {
            on_interrupt = Some(value.unbind());
            continue;
        }
        options = apply_option(options, &key, &value)
            .map_err(|error| PyValueError::new_err(format!("`{key}`: {}", error.value(keywords.py()))))?
            .ok_or_else(|| PyTypeError::new_err(format!("unexpected keyword argument `{key}`")))?;
    }
    let heartbeat_state = state.clone();
    let options = options.heartbeat(HEARTBEAT_INTERVAL, move || {
        let progress = lock(&heartbeat_state.progress).clone();
        let result = Python::attach(|python| {
            python.check_signals()?;
            let Some((callback, progress)) = on_progress.as_ref().zip(progress) else { return Ok(()) };
            let Progress { phase, replicates, best, bound, .. } = progress;
            callback.call1(python, (phase.to_string(), replicates, best, bound)).map(drop)
        });
        if let Err(exception) = result {
            lock(&heartbeat_state.exception).get_or_insert(exception);
            cancel_flag.store(true, Ordering::Relaxed);
            // A callable that takes one point at a time then leaves its batch early.
            on_interrupt.iter().for_each(|callback| _ = Python::attach(|python| callback.call0(python)));
        }
    });
    let engine = get_engine();
    let result = keywords.py().detach(|| operation(engine, &options));
    lock(&state.exception).take().map_or_else(|| result.map_err(convert_error), Err)
}

/// Returns `None` if `key` is not an option.
fn apply_option(options: Options, key: &str, value: &Bound<PyAny>) -> PyResult<Option<Options>> {
    Ok(Some(match key {
        "seed" => options.seed(value.extract()?),
        "threads" => options.threads(value.extract()?),
        "effort" => options.effort(value.extract()?),
        "gap" => options.gap(value.extract()?),
        "no_sharpen" => options.sharpen(!value.is_truthy()?),
        "max_evaluations" => options.max_evaluations(value.extract()?),
        "adapter" => options.adapter(value.str()?.to_string()),
        "law" => options.law(value.extract::<String>()?.parse().map_err(convert_error)?),
        "time_limit" => match value.extract::<f64>()? {
            seconds if seconds > 0.0 => {
                options.time_limit(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
            }
            seconds => return Err(PyValueError::new_err(format!("expected seconds above 0, got {seconds}"))),
        },
        "backend" => options.backend(match value.extract::<String>()?.as_str() {
            "auto" => Backend::Auto,
            "cpu" => Backend::Cpu,
            "gpu" => Backend::Gpu,
            name => {
                return Err(PyValueError::new_err(format!("expected 'auto', 'cpu' or 'gpu', got '{name}'")));
            }
        }),
        _ => return Ok(None),
    }))
}

/// The engine of this process. A forked child gets a new one, because it has none of its parent's threads,
/// and the parent's is leaked, because dropping it there would wait for them.
fn get_engine() -> &'static Engine {
    static ENGINE: Mutex<Option<(u32, &'static Engine)>> = Mutex::new(None);
    let (mut slot, process_id) = (lock(&ENGINE), std::process::id());
    slot.take_if(|(owner_id, _)| *owner_id != process_id);
    slot.get_or_insert_with(|| (process_id, Box::leak(Box::default()))).1
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
