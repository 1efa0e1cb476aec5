//! Tests complete sampling passes against f64 reference implementations, and for determinism across thread
//! counts, SIMD levels and backends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use baresim_model::expr::Evaluator;
use baresim_model::problem::ProblemBuilder;
use fearless_simd::Level;

use super::*;
use crate::check::create_test_chunks;
use crate::cpu::CpuExecutor;
use crate::{Backend, EliteSelection, Population, Projection, RankingSpec};

const LAWS: [Law; 4] = [Law::NORMAL, Law::POISSON, Law::GAMMA, Law::INVERSE_GAUSSIAN];

/// Computes the accumulator directly from the draws in f64. Constraints are evaluated with a tolerance of
/// 1e-12.
fn compute_reference_accumulator(
    context: &ExecutionContext,
    problem: &Problem,
    integrand: &IntegrandSpec,
    proposal: &Proposal,
) -> WeightAccumulator {
    let mut accumulator = WeightAccumulator::EMPTY;
    for draws in context
        .draw_block_sums(integrand.law, 7, &proposal.blocks, 0..proposal.replicate_count)
        .unwrap()
        .chunks(problem.size())
    {
        let total = if integrand.normalize { draws.iter().sum() } else { 1.0 };
        let point: Vec<f64> = draws.iter().map(|x| x / total).collect();
        let z = |(v, block): (&f64, &Block)| {
            (v / block.scale - block.size * block.mean)
                / (block.size * integrand.law.generator().compute_tilted_variance(block.mean)).sqrt()
        };
        let z: Vec<f64> = draws.iter().zip(&proposal.blocks).map(z).collect();
        let inverse_weight = |component: &LogWeight| {
            (-1e4 - component.constant - baresim_core::linalg::dot(&component.coefficients, &z)).exp()
        };
        let log_weight = -1e4 - proposal.log_weights.iter().map(inverse_weight).sum::<f64>().ln();
        accumulator.push(if problem.conditions_at(&point).unwrap()[0] >= -1e-12 {
            log_weight
        } else {
            f64::NAN
        });
    }
    accumulator
}

#[test]
fn importance_sampling_matches_f64_reference() {
    let cases = [
        (6, 0.5, true, 1, "dot([1, 2, 3, 4, 5, 6], q) >= 4"),
        (6, 30.0, true, 7, "q[0] >= 0.125 or q[5] >= 0.25"),
        (6, 3.0, true, 2, "max(q) >= 0.3"),
        (12, 2e6, false, 1, "all(q <= 1.001 + arange(12) / 12)"),
        (70, 10.0, false, 3, "kl(abs(q), ones(70)) >= 12"),
        (
            150,
            10.0,
            false,
            70,
            "max(outer(arange(70) / 70 - 0.5, sin(arange(150))) @ q) + max(cumsum(cos(q)) / 10) >= 2.5",
        ),
        (3, 5.0, false, 1, "1e17 * exp(-60 * q[0]) <= q[1] + 1"),
        (3, 5.0, true, 1, "bounded_lipschitz(q, uniform(3), [0, 1, 2]) >= 0.1234"),
    ];
    for (law, (block_count, block_size, normalize, log_weight_count, constraint)) in
        LAWS.iter().flat_map(|&law| cases.map(|case| (law, case)))
    {
        let (problem, proposal) = (
            build_problem(block_count, "q[0]", constraint),
            create_proposal(create_blocks(block_count, block_size), log_weight_count, 1500),
        );
        let integrand = create_integrand(&problem, law, normalize);
        with_context(&Options::default(), |context| {
            let actual = context.accumulate_weights(&integrand, 7, std::slice::from_ref(&proposal))?[0];
            let expected = compute_reference_accumulator(context, &problem, &integrand, &proposal);
            let case = format!("{law:?}, {constraint}: {actual:?}, not {expected:?}");
            assert!(
                actual.hit_count > 0
                    && (actual.replicate_count, actual.hit_count) == (1500, expected.hit_count),
                "{case}"
            );
            let factor = (actual.log_scale - expected.log_scale).exp();
            assert!((factor * actual.weight_sum / expected.weight_sum - 1.0).abs() < 1e-4, "{case}");
            assert!(
                (factor * factor * actual.squared_weight_sum / expected.squared_weight_sum - 1.0).abs()
                    < 1e-4,
                "{case}"
            );
            let best_hit = actual.best_hit.unwrap();
            let point = context.regenerate_point(&integrand, 7, 0, &proposal, best_hit.replicate);
            assert!((point[0] - best_hit.objective).abs() < 1e-5 * (1.0 + point[0].abs()), "{case}");
            Ok(())
        });
    }
}

#[test]
fn underflowing_draws_are_reevaluated_in_f64() {
    for constraint in ["q[0] >= q[1]", "q[0] * q[0] >= q[1] * q[1]"] {
        let (problem, block) =
            (build_problem(2, "q[0]", constraint), Block { size: 0.02, mean: 1.0, scale: 50.0, offset: 0.0 });
        let proposals = [create_proposal(vec![block; 2], 0, 10_000)];
        let accumulator = with_context(&Options::default(), |context| {
            context.accumulate_weights(&create_integrand(&problem, Law::GAMMA, true), 0, &proposals)
        });
        assert!(accumulator[0].hit_count.abs_diff(5000) < 200, "{constraint}: {accumulator:?}");
    }
}

/// Returns each population's elites for the constraint `q[0] <= 0.6`, with bounds [0, 2].
fn select_elite_points(
    context: &ExecutionContext,
    problem: &Problem,
    populations: usize,
    epsilon_feasible_count: usize,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let mut graph = problem.graph.clone();
    let (slack, zero) = (graph.build_slack(problem.constraints[0].predicate), graph.add_scalar(0.0));
    let negated_slack = graph.add_binary(baresim_model::expr::Binary::Subtract, zero, slack);
    let violation = graph.add_binary(baresim_model::expr::Binary::Maximum, negated_slack, zero);
    let projection = Projection { lower: vec![0.0; 3], upper: vec![2.0; 3], normalize: false };
    let ranker = context.create_ranker(RankingSpec {
        graph: &graph,
        objective: problem.objective,
        violation,
        law: Law::NORMAL,
        projection,
    })?;
    let populations = vec![Population { blocks: create_blocks(3, 4.0) }; populations];
    let elites = ranker.select_elites(
        3,
        &populations,
        EliteSelection { candidate_count: 200, epsilon_feasible_count, elite_count: 60 },
    )?;
    Ok(elites.into_iter().map(|elites| elites.points).collect())
}

#[test]
fn elites_are_ordered_by_violation_then_objective() {
    let expression_problem = build_problem(3, "log(q[1] - 0.5) + q[2]", "q[0] <= 0.6");
    let closure_problem =
        <ProblemBuilder>::from_closure(|q| (q[1] - 0.5).ln() + q[2], false).over(Domain::Reals).size(3);
    let closure_problem = closure_problem.subject_to("q[0] <= 0.6").build().unwrap();
    for (problem, epsilon_feasible_count) in
        [(&expression_problem, 0), (&expression_problem, 90), (&closure_problem, 0)]
    {
        with_context(&Options::default(), |context| {
            let mut evaluator = Evaluator::<1>::new(&problem.graph, &[problem.objective]);
            let mut candidates = Vec::new();
            for draws in context.draw_block_sums(Law::NORMAL, 3, &create_blocks(3, 4.0), 0..200)?.chunks(3) {
                let point: Vec<f64> = draws.iter().map(|x| x.clamp(0.0, 2.0)).collect();
                evaluator.evaluate_points(&point);
                candidates.push(((point[0] - 0.6).max(0.0), evaluator.values(problem.objective)[0], point));
            }
            candidates.retain(|candidate| !candidate.1.is_nan());
            candidates.sort_by(|a, b| a.partial_cmp(b).unwrap());
            candidates[..epsilon_feasible_count].iter_mut().for_each(|candidate| candidate.0 = 0.0);
            candidates.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let actual = select_elite_points(context, problem, 2, epsilon_feasible_count)?;
            assert!(actual[0].iter().eq(candidates[..60].iter().map(|candidate| &candidate.2)));
            assert_ne!(actual[0], actual[1]);
            Ok(())
        });
    }
}

fn execute_both_passes(options: Options) -> impl PartialEq + std::fmt::Debug {
    let problem = build_problem(3, "exp(-40 * q[1]) + q[2]", "q[0] <= 0.6");
    with_context(&options, |context| {
        let results = (execute_long_pass(context, 0)?, select_elite_points(context, &problem, 5, 30)?);
        assert_eq!(context.backend() == "gpu", options.backend == Backend::Gpu);
        Ok(results)
    })
}

#[test]
fn results_are_bit_identical_across_thread_counts() {
    assert_eq!(
        execute_both_passes(Options::default().threads(1)),
        execute_both_passes(Options::default().threads(3))
    );
    assert_ne!(
        execute_both_passes(Options::default()),
        execute_both_passes(Options::default().seed(1 << 40))
    );
}

#[test]
#[ignore = "needs a GPU adapter"]
fn results_are_bit_identical_across_backends() {
    assert_eq!(
        execute_both_passes(Options::default().backend(Backend::Gpu)),
        execute_both_passes(Options::default().backend(Backend::Cpu))
    );
}

#[test]
fn results_are_bit_identical_across_simd_levels() {
    let mut levels = vec![Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx2().map(Level::Avx2));
    let compare_simd_levels = |job: crate::job::Job, replicate_count: u64| {
        let (mut expected, mut actual) = (Vec::new(), Vec::new());
        for chunk in create_test_chunks(job, replicate_count.min(100)) {
            CpuExecutor::new(Level::new()).execute_chunk(job, chunk, &mut expected);
            for &level in &levels {
                CpuExecutor::new(level).execute_chunk(job, chunk, &mut actual);
                assert!(actual == expected, "{level:?}, {chunk:?}");
            }
        }
        Ok(())
    };
    with_context(&Options::default(), |context| context.for_each_test_job(compare_simd_levels));
}

#[test]
fn timeout_terminates_unbounded_pass() {
    let problem = build_problem(3, "q[0]", "q[0] >= 1");
    let options = Options::default().time_limit(Duration::from_millis(20));
    let unbounded_proposals = [create_proposal(create_blocks(3, 1.0), 1, u64::MAX)];
    let (accumulators, replicate_count) = with_context(&options, |context| {
        Ok((
            context.accumulate_weights(
                &create_integrand(&problem, Law::GAMMA, false),
                0,
                &unbounded_proposals,
            )?,
            context.replicate_count(),
        ))
    });
    assert_eq!(accumulators[0].replicate_count, replicate_count);
}

#[test]
fn cancellation_is_checked_between_closure_calls() {
    let (cancel_flag, call_count) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let options = Options::default().threads(1).cancel(cancel_flag.clone());
    let objective = move |q: &[f64]| {
        cancel_flag.store(call_count.fetch_add(1, Ordering::Relaxed) == 4, Ordering::Relaxed);
        q[0]
    };
    let problem = <ProblemBuilder>::from_closure(objective, false)
        .over(Domain::Reals)
        .size(3)
        .subject_to("q[0] <= 0.6")
        .build()
        .unwrap();
    let actual = with_context(&options, |context| select_elite_points(context, &problem, 2, 0));
    assert_eq!([actual[0].len(), actual[1].len()], [5, 0]);
}

#[test]
fn engine_remains_usable_after_closure_panic() {
    let problem =
        <ProblemBuilder>::from_closure(|_| panic!("closure panic"), false).over(Domain::Reals).size(3);
    let (problem, engine) = (problem.subject_to("q[0] <= 0.6").build().unwrap(), Engine::new());
    let expected = engine.run(&Options::default(), |context| execute_long_pass(context, 0)).unwrap();
    let panic_result = catch_unwind(AssertUnwindSafe(|| {
        engine.run(&Options::default(), |context| select_elite_points(context, &problem, 4, 0))
    }));
    assert_eq!(panic_result.unwrap_err().downcast_ref(), Some(&"closure panic"));
    assert_eq!(engine.run(&Options::default(), |context| execute_long_pass(context, 0)).unwrap(), expected);
}

#[test]
fn invalid_options_are_rejected() {
    let options = Options::default;
    let invalid_law_options = options().law(baresim_core::Generator::Power(1.5));
    for invalid_options in [
        options().threads(0),
        options().threads(100_000),
        options().effort(0.0),
        options().effort(f64::NAN),
        invalid_law_options,
    ] {
        assert!(Engine::new().run(&invalid_options, |_| Ok(())).unwrap_err().is_invalid_input());
    }
}
