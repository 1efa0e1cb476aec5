//! Tests of the structure of generated kernels: fusion, independence of the data, and very long tapes.

use baresim_model::expr::{Binary, Unary};

use super::*;
use crate::job::{Job, Task};
use crate::kernel::{Arithmetic, Kernel};
use crate::population_buffer::PopulationBuffer;
use crate::tape::Tape;
use crate::{Backend, EliteSelection, Population, RankingSpec};

fn generate_kernel(block_count: usize, constraint: &str) -> Kernel {
    let problem = build_problem(block_count, "q[0] * 0", constraint);
    let proposal = create_proposal(create_blocks(block_count, 4.0), 1, 1);
    let program = IntegrandSpec { objective: None, ..create_integrand(&problem, Law::NORMAL, false) }
        .to_program(std::slice::from_ref(&proposal));
    let tape = Tape::compile(&program).unwrap();
    let key = with_context(&Options::default(), |context| Ok(context.stream_key(0, 0)));
    let buffer = PopulationBuffer::new(key, &program, Some(&tape), &proposal.blocks, &proposal.log_weights);
    Kernel::generate(Job::new(Task::Accumulate(&tape), &[buffer]), false)
}

#[test]
fn elementwise_chain_and_reduction_fuse_into_sampling_loop() {
    for block_count in [64, 5000] {
        let kernel = generate_kernel(
            block_count,
            &format!("sum(arange({block_count}) * sin(40 * q) + exp(-q * q)) >= 3"),
        );
        let source = kernel.link_module(Arithmetic::Native);
        assert_eq!((kernel.register_count, source.matches("for (var i =").count()), (0, 1), "{source}");
        assert!(!source.contains("switch") && !source.contains("var<private> r"), "{source}");
    }
}

#[test]
fn kernel_does_not_depend_on_data() {
    let [first, second] =
        [1.5, 7.0].map(|x| generate_kernel(20, &format!("sum(sin({x} * q) * ({x} + arange(20))) >= {x}")));
    assert!(first == second);
}

/// Returns the elites of an objective that computes |q[0]| with about `node_count` nodes, and the backend.
fn select_long_tape_elites(backend: Backend, node_count: usize) -> (Vec<Vec<f64>>, &'static str) {
    let problem = build_problem(2, "q[0]", "q[1] >= 0");
    let (mut graph, mut objective) = (problem.graph.clone(), problem.objective);
    for _ in 0..node_count / 2 {
        let magnitude = graph.add_unary(Unary::Abs, objective);
        objective = graph.add_binary(Binary::Maximum, magnitude, problem.objective);
    }
    let violation = graph.add_scalar(0.0);
    with_context(&Options::default().backend(backend), |context| {
        let spec = RankingSpec {
            graph: &graph,
            objective,
            violation,
            law: Law::NORMAL,
            projection: Default::default(),
        };
        let selection = EliteSelection { candidate_count: 64, epsilon_feasible_count: 0, elite_count: 10 };
        let populations = [Population { blocks: create_blocks(2, 0.5) }];
        let mut elites = context.create_ranker(spec)?.select_elites(0, &populations, selection)?;
        Ok((elites.remove(0).points, context.backend()))
    })
}

#[test]
fn tape_of_100_000_nodes_runs() {
    let [long, short] = [100_000, 2].map(|node_count| select_long_tape_elites(Backend::Cpu, node_count).0);
    assert!(
        long == short && long.len() == 10 && long.is_sorted_by_key(|point| point[0].abs()),
        "{long:?}, expected {short:?}"
    );
}

#[test]
#[ignore = "needs a GPU adapter"]
fn long_tape_is_interpreted_on_gpu() {
    let expected = select_long_tape_elites(Backend::Cpu, 2).0;
    assert_eq!(select_long_tape_elites(Backend::Gpu, 1400), (expected, "gpu"));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn backend_comparison_finds_no_mismatch() {
    let comparison = with_context(&Options::default(), |context| context.compare_backends());
    assert!(comparison.compared_count > 10_000_000 && comparison.mismatch_count == 0, "{comparison:?}");
}
