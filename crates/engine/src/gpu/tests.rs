//! Fault injection during an execution, on a real adapter.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::kernel::Arithmetic;
use crate::tests::{execute_long_pass, with_context};
use crate::{Engine, Options};

/// Creates an engine whose device has the limits from `adjust_limits`, and which `Backend::Auto` must use.
fn create_gpu_engine(adjust_limits: fn(wgpu::Limits) -> wgpu::Limits) -> (Engine, Arc<Device>) {
    let (engine, adapter) = (Engine::new(), adapter::select_adapter(None).unwrap());
    let device = Arc::new(Device::with_limits(&adapter, adjust_limits(adapter.limits())).unwrap());
    lock(&engine.gpu).device = Some(device.clone());
    lock(&engine.gpu).is_auto_forced = true;
    (engine, device)
}

/// Calls `inject_fault` between two passes. Asserts that `Backend::Auto` falls back to the CPU, and that
/// `Backend::Gpu` does so only if `is_loss`, all reporting `expected_cause`.
fn assert_fault_is_handled(inject_fault: fn(&Device), expected_cause: &str, is_loss: bool) {
    let expected =
        with_context(&Options::default().backend(Backend::Cpu), |context| execute_long_pass(context, 1));
    for backend in [Backend::Auto, Backend::Gpu] {
        let (engine, device) = create_gpu_engine(|limits| limits);
        let result = engine.run(&Options::default().backend(backend).threads(1), |context| {
            execute_long_pass(context, 0)?;
            assert_eq!(context.backend(), "gpu");
            inject_fault(&device);
            Ok((execute_long_pass(context, 1)?, context.notices()))
        });
        match (backend == Backend::Auto || is_loss, result) {
            (true, Ok((actual, notices))) => {
                assert_eq!(actual, expected);
                assert!(notices.len() == 1 && notices[0].contains(expected_cause), "{notices:?}");
            }
            (false, Err(Error::System(message))) => assert!(message.contains(expected_cause), "{message}"),
            other => panic!("{other:?}"),
        }
        assert_eq!(
            engine.run(&Options::default(), |context| execute_long_pass(context, 1)).unwrap(),
            expected
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn device_loss_falls_back_to_cpu() {
    let destroy_device = |device: &Device| {
        device.device.destroy();
        drop(device.device.poll(wgpu::PollType::wait_indefinitely()));
    };
    assert_fault_is_handled(destroy_device, "lost", true);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn result_mismatch_falls_back_to_cpu() {
    // Every sum now has an error in its last bit.
    assert_fault_is_handled(|device| _ = device.opaque_one.fetch_add(1, Ordering::Relaxed), "differ", false);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn device_that_runs_out_of_memory_falls_back_to_cpu() {
    // A software adapter runs out of memory only when the address space is exhausted. The test therefore
    // reruns in a subprocess limited to 512 GiB of address space, which fills quickly and affects no other
    // test.
    const SUBPROCESS_VARIABLE: &str = "BARESIM_TEST_IS_CONFINED";
    if cfg!(target_os = "linux") && std::env::var_os(SUBPROCESS_VARIABLE).is_none() {
        let subprocess_output = std::process::Command::new("sh")
            .args(["-c", r#"ulimit -v 536870912; exec "$0" --ignored runs_out_of_memory"#])
            .arg(std::env::current_exe().unwrap())
            .env(SUBPROCESS_VARIABLE, "1")
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&subprocess_output.stdout).contains("ok. 1 passed"),
            "{subprocess_output:?}"
        );
        return;
    }
    let exhaust_memory = |device: &Device| {
        let word_count = (device.device.limits().max_buffer_size / 16 * 4) as usize;
        let buffers = std::iter::repeat_with(|| {
            buffers::create_buffer(&device.device, word_count, wgpu::BufferUsages::STORAGE)
        });
        drop(Vec::from_iter(buffers.take(1 << 17).take_while(|_| device.check_health().is_ok())));
    };
    assert_fault_is_handled(exhaust_memory, "out of memory", false);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn multiply_add_is_exact_on_hard_roundings() {
    let device = create_gpu_engine(|limits| limits).1;
    let can_emulate = device.device.features().contains(device::EMULATION_FEATURES);
    for arithmetic in
        [device.get_arithmetic().unwrap()].into_iter().chain(can_emulate.then_some(Arithmetic::Emulated))
    {
        assert_eq!(device.count_probe_mismatches(arithmetic, 2000).unwrap(), 0, "{arithmetic:?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn hung_device_blocks_neither_cancellation_nor_drop() {
    // The kernel takes about a second on any adapter. Its loop is short enough for a driver that limits iterations.
    const SLOW_KERNEL: &str = "@group(0) @binding(6) var<storage, read_write> results: array<atomic<u32>>;
        @compute @workgroup_size(64) fn main() {
            for (var i = 0u; i < 60000u; i++) { atomicMax(&results[0], atomicXor(&results[0], i) * 3u); }
        }";
    let (engine, device) = create_gpu_engine(|limits| limits);
    let (input, pipeline) = (&device.upload_words(&[0]), device.compile_module(SLOW_KERNEL, false).unwrap());
    let [registers, results] = &[buffers::ScratchKind::Registers, buffers::ScratchKind::Results]
        .map(|kind| device.scratch_buffers.get_or_create(&device.device, kind, 1));
    let mut encoder = device.device.create_command_encoder(&Default::default());
    let bindings = device::Bindings { job: input, populations: input, tape: input, registers, results };
    device.encode_dispatch(
        &mut encoder,
        &pipeline,
        bindings,
        if device.adapter.is_software { 16 } else { 2000 },
    );
    let submission = device.submit_commands(encoder, &[(results, 0..1)]).unwrap();
    let token = baresim_core::CancellationToken {
        deadline: Some(Instant::now() - Duration::from_millis(1)),
        ..Default::default()
    };
    let message = device.wait_for_results(submission, &token).unwrap_err().to_string();
    assert!(message.contains("did not complete") && device.is_lost(), "{message}");
    let wgpu_device = device.device.clone();
    drop((engine, device));
    assert!(
        !wgpu_device.poll(wgpu::PollType::Poll).unwrap().is_queue_empty(),
        "the drop waited for the device"
    );
    wgpu_device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn job_over_device_limits_is_batched_or_runs_on_cpu() {
    let expected =
        with_context(&Options::default().backend(Backend::Cpu), |context| execute_long_pass(context, 0));
    let limit_to_16_kib = |limits| wgpu::Limits { max_storage_buffer_binding_size: 1 << 14, ..limits };
    let limit_workgroups = |limits| wgpu::Limits { max_compute_workgroups_per_dimension: 16, ..limits };
    let limit_to_512_bytes = |limits| wgpu::Limits { max_storage_buffer_binding_size: 1 << 9, ..limits };
    for (adjust_limits, backend) in
        [(limit_to_16_kib as fn(_) -> _, "gpu"), (limit_workgroups, "gpu"), (limit_to_512_bytes, "cpu")]
    {
        let execute_pass = |context: &ExecutionContext| {
            Ok((execute_long_pass(context, 0)?, context.backend(), context.notices().len()))
        };
        let actual = create_gpu_engine(adjust_limits)
            .0
            .run(&Options::default().backend(Backend::Gpu), execute_pass)
            .unwrap();
        assert_eq!(actual, (expected.clone(), backend, usize::from(backend == "cpu")));
    }
}

#[test]
fn short_job_does_not_open_adapter() {
    let engine = Engine::new();
    engine.run(&Options::default(), |context| execute_long_pass(context, 0)).unwrap();
    let device_cache = lock(&engine.gpu);
    assert!(device_cache.device.is_none() && !device_cache.is_auto_disabled);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn auto_moves_to_device_and_leaves_slower_one() {
    let expected =
        with_context(&Options::default().backend(Backend::Cpu), |context| execute_long_pass(context, 0));
    let (engine, device) = create_gpu_engine(|limits| limits);
    lock(&engine.gpu).is_auto_forced = false;
    let execute_pass = || {
        let (actual, backend) = engine
            .run(&Options::default().threads(1), |context| {
                Ok((execute_long_pass(context, 0)?, context.backend()))
            })
            .unwrap();
        assert_eq!(actual, expected);
        backend
    };
    assert_eq!(execute_pass(), "cpu");
    assert!((0..100_000).any(|_| execute_pass() == "gpu"));
    // A software adapter is slower than the CPU backend.
    assert!(!device.adapter.is_software || (0..100).any(|_| execute_pass() == "cpu"));
}
