//! Tests that the tape decides each hit as f64 does, where f32 rounding would change the result.

use baresim_model::expr::{Binary, Evaluator};
use baresim_model::problem::{ProblemBuilder, RandomInput};

use super::*;

const REPLICATE_COUNT: u64 = 4000;

/// Asserts that a pass counts the same hits as an evaluation of its draws in f64, and that some replicates miss.
fn assert_hits_match_f64(problem: &Problem, law: Law, block: Block) {
    let indicator = problem.constraints[0].exact_predicate;
    let integrand = IntegrandSpec { indicator, ..create_integrand(problem, law, false) };
    let proposal = create_proposal(vec![block; problem.size()], 0, REPLICATE_COUNT);
    with_context(&Options::default(), |context| {
        assert!(crate::tape::Tape::compile(&integrand.to_program(std::slice::from_ref(&proposal))).is_some());
        let mut evaluator: Evaluator = Evaluator::new(&problem.graph, &[indicator]);
        let is_hit = |point: &&[f64]| {
            evaluator.evaluate_points(point);
            evaluator.values(indicator)[0] == 1.0
        };
        let draws = context.draw_block_sums(law, 0, &proposal.blocks, 0..REPLICATE_COUNT)?;
        let expected = draws.chunks(problem.size()).filter(is_hit).count() as u64;
        let actual = context.accumulate_weights(&integrand, 0, &[proposal])?[0].hit_count;
        assert!(
            actual == expected && (1..REPLICATE_COUNT).contains(&expected),
            "{:?}: {actual}, expected {expected}",
            problem.constraints[0].text
        );
        Ok(())
    });
}

fn create_normal_block(mean: f64) -> Block {
    Block { size: 1.0, mean, scale: 1.0, offset: 0.0 }
}

#[test]
fn cancellation_and_saturation_do_not_change_hits() {
    let cases = [
        (5.4, "1 / (1 + exp(-3 * q[0])) >= 0.9999999"),
        (3.0, "log(1 + 1e-8 * q[0] ** 2) >= 1e-7"),
        (3.0, "exp(1e-8 * q[0]) - 1 > 3e-8"),
        (0.0, "(q[0] ** 2 + 1e7) - (q[1] ** 2 + 1e7) >= 0.3"),
        (8.0, "count(tanh(q) > 0.9999998) > 1"),
        (0.0, "floor(1e6 + sin(q[0])) >= 1e6"),
        (5.0, "normal_cdf(q[0]) >= 0.9999999"),
    ];
    for (mean, constraint) in cases {
        assert_hits_match_f64(&build_problem(2, "q[0]", constraint), Law::NORMAL, create_normal_block(mean));
    }
}

#[test]
fn lattice_ties_follow_strictness() {
    let block = Block { size: 5.0, mean: 1.0, scale: 1.0, offset: 0.0 };
    for constraint in
        ["q[0] > 5", "q[0] * q[1] > 24", "q[0] * q[1] >= 24", "1 / (1 + exp(-3 * q[0])) >= 0.99999998"]
    {
        assert_hits_match_f64(&build_problem(2, "q[0]", constraint), Law::POISSON, block);
    }
}

#[test]
fn named_inputs_compile_and_match_f64() {
    let inputs = [
        (RandomInput::new("gamma").set("mean", 5.0).set("std", 3.0), "x >= 9"),
        (RandomInput::new("poisson").set("mean", 7.0), "x > 10"),
        (RandomInput::new("exponential").set("rate", 2.0), "x >= 1"),
        (RandomInput::new("uniform").set("lower", 1.0).set("upper", 2.0), "x >= 1.8"),
    ];
    for (input, constraint) in inputs {
        let problem =
            <ProblemBuilder>::from_event().random("x", input).subject_to(constraint).build().unwrap();
        assert_hits_match_f64(&problem, Law::NORMAL, create_normal_block(1.0));
    }
}

#[test]
fn point_log_weight_is_accurate_at_any_magnitude() {
    let problem = build_problem(2, "-q[0] ** 2", "q[1] >= 0");
    let [small, large] = [0.0, 1e7].map(|offset| {
        let mut graph = problem.graph.clone();
        let offset_node = graph.add_scalar(offset);
        let point_log_weight = Some(graph.add_binary(Binary::Add, problem.objective, offset_node));
        let integrand = IntegrandSpec {
            graph: &graph,
            point_log_weight,
            ..create_integrand(&problem, Law::NORMAL, false)
        };
        let proposals = [create_proposal(vec![create_normal_block(0.0); 2], 0, REPLICATE_COUNT)];
        let sums = with_context(&Options::default(), |context| {
            context.accumulate_weights(&integrand, 0, &proposals)
        })[0];
        (sums.log_scale - offset).exp() * sums.weight_sum / REPLICATE_COUNT as f64
    });
    // The mean of exp(−Z²) is 1/√3, and half the replicates are hits.
    assert!(
        (small / large - 1.0).abs() < 1e-5 && (small - 0.5 / 3f64.sqrt()).abs() < 0.03,
        "{small}, {large}"
    );
}
