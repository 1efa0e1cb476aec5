//! Signal handling. The first SIGINT or SIGTERM cancels the run, which saves its result and then terminates
//! by that signal, so that a calling shell stops too. A second SIGINT terminates it at once.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use baresim::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level::{emulate_default_handler, register};

/// `timeout` and some launchers send one signal both to the process and to its group. A repeat within this
/// interval is such a duplicate, and not a second key press.
const DUPLICATE_SIGNAL_MICROSECONDS: u64 = 20_000;

static CANCEL_FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// The first signal that was received, or 0.
static FIRST_SIGNAL: AtomicI32 = AtomicI32::new(0);
/// When it was received, in microseconds since the handlers were installed.
static FIRST_SIGNAL_TIME: AtomicU64 = AtomicU64::new(u64::MAX);

/// Installs the handlers of SIGINT and SIGTERM, once, and returns the flag that they set.
pub fn install_cancel_handlers() -> Result<Arc<AtomicBool>> {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.swap(true, Ordering::Relaxed) {
        let start_time = Instant::now();
        for signal in [SIGINT, SIGTERM] {
            let cancel_flag = CANCEL_FLAG.clone();
            let handle_signal = move || {
                let time = start_time.elapsed().as_micros() as u64;
                let first_time = FIRST_SIGNAL_TIME.fetch_min(time, Ordering::Relaxed);
                if signal == SIGINT && time.saturating_sub(first_time) > DUPLICATE_SIGNAL_MICROSECONDS {
                    _ = emulate_default_handler(signal);
                }
                _ = FIRST_SIGNAL.compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
                cancel_flag.store(true, Ordering::SeqCst);
            };
            // SAFETY: the handler uses only atomics, the monotonic clock and `emulate_default_handler`, which
            // are async-signal-safe.
            unsafe { register(signal, handle_signal) }.map_err(|error| describe_failure(signal, error))?;
        }
    }
    Ok(CANCEL_FLAG.clone())
}

/// Whether SIGINT or SIGTERM has been received.
pub fn is_cancelled() -> bool {
    CANCEL_FLAG.load(Ordering::Relaxed)
}

/// Terminates the process by the signal that cancelled the run, if one did.
pub fn raise_received_signal() {
    if let signal @ 1.. = FIRST_SIGNAL.load(Ordering::SeqCst) {
        _ = emulate_default_handler(signal);
    }
}

/// Makes a write past the file size limit fail, where SIGXFSZ would terminate the process.
#[cfg(unix)]
pub fn ignore_file_size_signal() -> Result<()> {
    let signal = signal_hook::consts::SIGXFSZ;
    signal_hook::flag::register(signal, Arc::default())
        .map(drop)
        .map_err(|error| describe_failure(signal, error))
}

fn describe_failure(signal: c_int, error: std::io::Error) -> Error {
    Error::from_io_failure(format!("cannot handle signal {signal}"), error)
}
