//! Grammar-based fuzzing: compares the tapes of random well-typed expressions with f64 evaluation and with
//! the GPU.

use baresim_core::random::create_rng;

use super::*;
use crate::check::create_test_chunks;
use crate::check::random_expressions::{VARIABLE_COUNT, generate_expression};
use crate::job::{Job, Task};
use crate::kernel::{Arithmetic, Kernel};
use crate::population_buffer::PopulationBuffer;
use crate::program::{Program, Projection};
use crate::tape::Tape;
use crate::worker::Worker;
use crate::{BackendComparison, lock};

const EXPRESSION_COUNT: u32 = 600;

/// Calls `visit_expression` with the source, the program and the job of each generated expression.
fn for_each_expression(
    context: &ExecutionContext,
    expression_count: u32,
    mut visit_expression: impl FnMut(&str, &Program, Job) -> Result<()>,
) -> Result<()> {
    let mut rng = create_rng(1, 0);
    (0..expression_count).try_for_each(|pass_index| {
        let source = generate_expression(&mut rng, 'S', 1 + pass_index % 3);
        let problem = build_problem(VARIABLE_COUNT, &source, "q[0] >= 1");
        let (lower, upper) = if pass_index % 5 == 0 {
            (vec![0.6; VARIABLE_COUNT], vec![2.1; VARIABLE_COUNT])
        } else {
            Default::default()
        };
        let projection = Projection { lower, upper, normalize: pass_index % 4 == 0 };
        let program = Program {
            block_count: VARIABLE_COUNT,
            projection,
            ..create_integrand(&problem, Law::NORMAL, false).to_program(&[])
        };
        let tape = Tape::compile(&program).expect(&source);
        let buffers = &[PopulationBuffer::new(
            context.stream_key(pass_index, 0),
            &program,
            Some(&tape),
            &create_blocks(VARIABLE_COUNT, 4.0),
            &[],
        )];
        visit_expression(&source, &program, Job::new(Task::Evaluate(&tape), buffers))
    })
}

/// An expression can be arbitrarily ill-conditioned at some points, so a few mismatches per expression are
/// allowed.
#[test]
fn tape_results_match_f64_reference() {
    let (mut finite_count, mut failures) = (0, Vec::new());
    with_context(&Options::default(), |context| {
        for_each_expression(context, EXPRESSION_COUNT, |source, program, job| {
            let (mut worker, mut words, chunk) =
                (Worker::new(context), Vec::new(), create_test_chunks(job, 64)[0]);
            worker.cpu.execute_chunk(job, chunk, &mut words);
            let draws =
                worker.regenerate_draws(&job.populations[0], chunk.first_replicate, &Vec::from_iter(0..64));
            let mut mismatches = Vec::new();
            for (words, evaluation) in
                words.chunks(3).zip(worker.evaluate_draws(program, &job.populations[0], &draws))
            {
                let (actual, expected) = (f64::from(f32::from_bits(words[1])), evaluation.objective);
                let is_close =
                    expected.is_finite() && (actual - expected).abs() <= 1e-4 * (1.0 + expected.abs());
                finite_count += u32::from(is_close);
                if !(is_close || actual == expected || actual.is_nan() && expected.is_nan() || words[2] == 1)
                {
                    mismatches.push((actual, expected));
                }
            }
            failures.extend(
                mismatches.get(6).map(|example| format!("{source}: {} like {example:?}", mismatches.len())),
            );
            Ok(())
        })
    });
    assert!(failures.is_empty(), "{failures:#?}");
    assert!(finite_count > EXPRESSION_COUNT * 64 / 2, "only {finite_count} values were finite");
}

#[test]
fn generated_kernels_are_valid_wgsl() {
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    with_context(&Options::default(), |context| {
        for_each_expression(context, 30, |source, _, job| {
            for kernel in [Kernel::generate(job, true), Kernel::create_interpreter(job)] {
                let wgsl = kernel.link_module(Arithmetic::Native);
                let module = naga::front::wgsl::parse_str(&wgsl)
                    .unwrap_or_else(|error| panic!("{source}: {}", error.emit_to_string(&wgsl)));
                Validator::new(ValidationFlags::all(), Capabilities::default())
                    .validate(&module)
                    .expect(source);
            }
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU adapter"]
fn generated_kernels_are_bit_identical_to_cpu() {
    with_context(&Options::default(), |context| {
        let device = lock(&context.engine.gpu).get_or_open_device()?;
        for_each_expression(context, 20, |source, _, job| {
            let mut comparison = BackendComparison::new(&device)?;
            context.compare_job(
                &device,
                job,
                &Kernel::generate(job, source.len() < 100),
                64,
                &mut comparison,
            )?;
            assert!(
                comparison.compared_count > 192 && comparison.mismatch_count == 0,
                "{source}: {comparison:?}"
            );
            Ok(())
        })
    });
}
