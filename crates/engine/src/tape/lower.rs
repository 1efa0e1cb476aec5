//! Lowers each node of an expanded graph to affine expressions in the draws if possible, and otherwise to
//! instructions.

use std::collections::HashMap;

use baresim_core::Generator;
use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction, SpecialFunction, Unary};
use baresim_model::model::AffineExpr;
use baresim_shaders::Operation;
use baresim_shaders::kernels::POPULATION_BLOCKS;

use super::affine::AffineNodes;
use super::builder::{TapeBuilder, match_diagonal, split_dense_product};
use super::instruction::{Opcode, Slice};
use super::linear_map::LinearMap;
use super::{Bytecode, Discontinuity, ParameterLayout, Schedule, Tape};
use crate::program::Program;

/// Each fused expression costs one multiplication per draw, so shared deviations are faster above this count.
const MAX_FUSED_EXPRESSION_COUNT: usize = 8;

/// Lattice draws lie exactly on constraint boundaries, so operands that differ only by rounding compare as
/// equal.
const LATTICE_COMPARISON_TOLERANCE: f64 = 4.0 * f32::EPSILON as f64;

/// The lower bound on the log ratio of a mixture component to the largest one. Its exponential is within
/// `SAFE_RANGE`.
const MIN_COMPONENT_LOG_RATIO: f64 = -40.0;

struct Lowering<'a> {
    program: &'a Program<'a>,
    graph: &'a Graph,
    builder: TapeBuilder,
    parameters: ParameterLayout,
    affine_nodes: AffineNodes,
    values: HashMap<NodeId, Slice>,
    discontinuities: Vec<Discontinuity>,
    /// The register of the fused expressions, whose length is known only at the end.
    fused_sums: Slice,
    /// The population's quad of the first center.
    first_center_quad: usize,
    /// The deviations of the draws, unless the tape is fused, and their sum once an expression has needed it.
    deviations: Option<Slice>,
    deviation_sum: Option<Slice>,
    /// The reciprocal of the sum of the draws, once it is computed for a normalized point.
    normalizer: Option<Slice>,
}

/// Returns the tape for `roots`, or `None` if they cannot be compiled with this value of `is_fused`.
pub(super) fn lower_graph(
    program: &Program,
    graph: &Graph,
    roots: &[NodeId],
    is_fused: bool,
) -> Option<Tape> {
    let (mut builder, block_count) = (TapeBuilder::new(), program.block_count);
    let draws = builder.emit_instruction(Opcode::Sample, block_count, &[]);
    let first_quad = POPULATION_BLOCKS as usize + block_count + 1;
    let deviations =
        (!is_fused).then(|| builder.emit_instruction(Opcode::Deviate { first_quad }, block_count, &[draws]));
    let mut lowering = Lowering {
        program,
        graph,
        fused_sums: builder.create_register(0),
        builder,
        parameters: ParameterLayout {
            is_fused,
            log_weight_count: program.log_weight_count,
            ..Default::default()
        },
        affine_nodes: AffineNodes::default(),
        values: HashMap::new(),
        discontinuities: Vec::new(),
        first_center_quad: first_quad + deviations.map_or(0, |deviations| deviations.len),
        deviations,
        deviation_sum: None,
        normalizer: None,
    };
    let mut log_weight = lowering.emit_log_weight()?;
    if program.projection.normalize {
        let one = lowering.affine_nodes.arena.create_constant(1.0);
        let total = lowering.emit_affine(&[one])?;
        lowering.normalizer = Some(lowering.builder.emit_elementwise(Operation::Reciprocal, &[total]));
    }
    graph.find_reachable_nodes(roots).into_iter().try_for_each(|node| lowering.lower_node(node))?;
    let root_values =
        roots.iter().map(|&root| lowering.materialize_node(root)).collect::<Option<Vec<_>>>()?;
    let point_log_weight = roots.get(2).map(|&node| (node, root_values[2]));
    if let Some((_, value)) = point_log_weight {
        log_weight = lowering.builder.emit_elementwise(Operation::Add, &[log_weight, value]);
    }

    let Lowering { mut builder, mut parameters, fused_sums, discontinuities, .. } = lowering;
    parameters.arena = lowering.affine_nodes.arena;
    let matrix_quad =
        lowering.first_center_quad + parameters.log_weight_count + parameters.affine_outputs.len();
    builder.register_lens[fused_sums.register()?] = parameters.fused_count();
    let fused_products =
        split_dense_product(matrix_quad, true, draws, fused_sums.subslice(0, parameters.fused_count()));
    builder.instructions.splice(1..1, fused_products);
    let schedule = Schedule::new(&builder, vec![root_values[0], root_values[1], log_weight]);
    let bytecode = Bytecode::encode(&schedule, std::mem::take(&mut builder.words))?;
    Some(Tape {
        schedule,
        bytecode,
        parameters,
        graph: graph.clone(),
        discontinuities,
        point_log_weight,
        builder,
    })
}

impl Lowering<'_> {
    fn lower_node(&mut self, node: NodeId) -> Option<()> {
        let (op, len) = (self.graph.op(node), self.graph.len(node));
        if let Some(rows) = self.affine_nodes.compose_op(self.graph, op, len) {
            self.affine_nodes.rows_by_node.insert(node, rows);
        } else if self.graph.constant_values(node).is_none() {
            let value =
                if len == 0 { self.builder.create_register(0) } else { self.lower_operation(op, len)? };
            self.values.insert(node, value);
        }
        Some(())
    }

    /// Returns the value of `node`. A constant or affine node is materialized on first use.
    fn materialize_node(&mut self, node: NodeId) -> Option<Slice> {
        if !self.values.contains_key(&node) {
            let value = match self.graph.constant_values(node) {
                Some(values) => self.builder.push_constants(values.iter().copied())?,
                None => self.emit_affine(&self.affine_nodes.rows_by_node[&node].clone())?,
            };
            self.values.insert(node, value);
        }
        Some(self.values[&node])
    }

    /// Emits `rows`, which are affine in the point.
    fn emit_affine(&mut self, rows: &[AffineExpr]) -> Option<Slice> {
        let output_count = self.parameters.affine_outputs.len();
        let first_index = self.parameters.log_weight_count + output_count;
        let (deviations, factors) = match self.deviations {
            Some(deviations) => self.emit_affine_deviations(rows, deviations)?,
            None if output_count + rows.len() > MAX_FUSED_EXPRESSION_COUNT => return None,
            None => (self.fused_sums.subslice(first_index, rows.len()), vec![1.0; rows.len()]),
        };
        self.parameters.affine_outputs.extend(rows.iter().copied().zip(factors));
        let value = self.emit_centers(deviations, first_index);
        Some(self.normalizer.map_or(value, |normalizer| {
            self.builder.emit_elementwise(Operation::Multiply, &[value, normalizer])
        }))
    }

    /// Emits the deviations of `rows` from their centers, up to the returned factors.
    fn emit_affine_deviations(
        &mut self,
        rows: &[AffineExpr],
        deviations: Slice,
    ) -> Option<(Slice, Vec<f64>)> {
        let views = Vec::from_iter(rows.iter().map(|&row| self.affine_nodes.arena.view(row)));
        let uses_sum = self.program.projection.normalize && views.iter().any(|view| view.constant != 0.0);
        if !uses_sum && let Some(diagonal) = match_diagonal(&views, deviations, true) {
            return Some(diagonal);
        }
        let mut value = match views.iter().any(|view| !view.is_empty()) || !uses_sum {
            true => self.builder.emit_linear_map(&views, deviations, true)?,
            false => self.builder.push_scalar(0.0)?,
        };
        if uses_sum {
            let sum =
                self.deviation_sum.or_else(|| self.builder.emit_reduction(Reduction::Sum, 1, deviations))?;
            let coefficients = self.builder.push_constants(views.iter().map(|view| view.constant))?;
            self.deviation_sum = Some(sum);
            value = self.builder.emit_elementwise(Operation::MultiplyAdd, &[coefficients, sum, value]);
        }
        Some((value, vec![1.0; rows.len()]))
    }

    /// Adds the population's centers, starting at `first_index`, to `deviations`.
    fn emit_centers(&mut self, deviations: Slice, first_index: usize) -> Slice {
        let opcode = Opcode::AddCenter { first_quad: self.first_center_quad + first_index };
        self.builder.emit_instruction(opcode, deviations.len, &[deviations])
    }

    /// Emits −log Σ exp(−l) over the population's log weights l, as a stabilized log-sum-exp.
    fn emit_log_weight(&mut self) -> Option<Slice> {
        let len = self.parameters.log_weight_count;
        if len == 0 {
            return self.builder.push_scalar(0.0);
        }
        let log_weights = self.emit_centers(self.fused_sums.subslice(0, len), 0);
        if len == 1 {
            return Some(log_weights);
        }
        let builder = &mut self.builder;
        let min_log_weight = builder.emit_reduction(Reduction::Minimum, 1, log_weights)?;
        let min_log_ratio = builder.push_scalar(MIN_COMPONENT_LOG_RATIO)?;
        let log_ratios = builder.emit_elementwise(Operation::Subtract, &[min_log_weight, log_weights]);
        let log_ratios = builder.emit_elementwise(Operation::Maximum, &[log_ratios, min_log_ratio]);
        let ratios = builder.emit_elementwise(Operation::Exp, &[log_ratios]);
        let sum = builder.emit_reduction(Reduction::Sum, 1, ratios)?;
        let log_sum = builder.emit_elementwise(Operation::Log, &[sum]);
        Some(builder.emit_elementwise(Operation::Subtract, &[min_log_weight, log_sum]))
    }

    /// Emits an elementwise operation whose operands are `nodes` followed by `constants`.
    fn lower_elementwise(
        &mut self,
        operation: Operation,
        nodes: &[NodeId],
        constants: &[f64],
    ) -> Option<Slice> {
        let mut operands =
            nodes.iter().map(|&node| self.materialize_node(node)).collect::<Option<Vec<_>>>()?;
        for &constant in constants {
            operands.push(self.builder.push_scalar(constant)?);
        }
        Some(self.builder.emit_elementwise(operation, &operands))
    }

    fn lower_operation(&mut self, op: &Op, len: usize) -> Option<Slice> {
        match *op {
            Op::Unary(Unary::Floor, x) => {
                let (value, margins) =
                    (self.materialize_node(x)?, self.builder.push_constants(vec![0.0; len])?);
                self.discontinuities.push(Discontinuity {
                    left: (x, value),
                    right: None,
                    tolerance: None,
                    margins,
                });
                Some(self.builder.emit_elementwise(Operation::Floor, &[value, margins]))
            }
            Op::Unary(function, x) => self.lower_elementwise(get_unary_operation(function)?, &[x], &[]),
            Op::Binary(Binary::DivergenceTerm(Generator::Power(order)), t, _) => {
                let factor = if order > 0.5 { order } else { 1.0 - order }.recip();
                self.lower_elementwise(Operation::PowerGenerator, &[t], &[order, factor])
            }
            Op::Binary(
                function @ (Binary::Less | Binary::LessEqual | Binary::Equal | Binary::NotEqual),
                a,
                b,
            ) => self.lower_comparison(get_binary_operation(function)?, len, a, b),
            Op::Binary(function, a, b) => {
                self.lower_elementwise(get_binary_operation(function)?, &[a, b], &[])
            }
            Op::Select(condition, if_true, if_false) => {
                self.lower_elementwise(Operation::Select, &[condition, if_true, if_false], &[])
            }
            Op::Transform(ref table, x) => {
                let scores = self.materialize_node(x)?;
                self.builder.emit_quantile_transform(table, scores)
            }
            Op::Concat(ref parts) => {
                let (destination, mut offset) = (self.builder.create_register(len), 0);
                for &part in parts {
                    let part = self.materialize_node(part)?;
                    self.builder.emit_into(
                        Opcode::Elementwise(Operation::Copy),
                        part.len,
                        destination.subslice(offset, part.len),
                        &[part],
                    );
                    offset += part.len;
                }
                Some(destination)
            }
            Op::Reduce(reduction, x) if self.graph.len(x) > 0 => {
                let source = self.materialize_node(x)?;
                self.builder.emit_reduction(reduction, len, source)
            }
            Op::Scan(x) => {
                let operands = [self.materialize_node(x)?, self.builder.create_register(1)];
                Some(self.builder.emit_instruction(Opcode::Scan, len, &operands))
            }
            _ => {
                let map = LinearMap::from_op(self.graph, op, len)?;
                let (source, is_matrix_product) =
                    (self.materialize_node(map.operands[0])?, matches!(op, Op::MatMul { .. }));
                let value =
                    self.builder.emit_linear_map(&Vec::from_iter(map.rows()), source, is_matrix_product)?;
                // A dense product does not track the range of its result.
                Some(if is_matrix_product {
                    self.builder.emit_elementwise(Operation::Copy, &[value])
                } else {
                    value
                })
            }
        }
    }

    /// Affine operands are subtracted on the host, so that their centers cancel in f64.
    fn lower_comparison(&mut self, operation: Operation, len: usize, a: NodeId, b: NodeId) -> Option<Slice> {
        let (left, right) =
            match self.affine_nodes.compose_op(self.graph, &Op::Binary(Binary::Subtract, a, b), len) {
                Some(difference) => (self.emit_affine(&difference)?, self.builder.push_scalar(0.0)?),
                None => (self.materialize_node(a)?, self.materialize_node(b)?),
            };
        let tolerance = self.builder.push_scalar(if self.program.law.is_lattice() {
            LATTICE_COMPARISON_TOLERANCE
        } else {
            0.0
        })?;
        let margins = self.builder.push_constants(vec![0.0; len])?;
        self.discontinuities.push(Discontinuity {
            left: (a, left),
            right: Some((b, right)),
            tolerance: Some(tolerance),
            margins,
        });
        Some(self.builder.emit_elementwise(operation, &[left, right, tolerance, margins]))
    }
}

/// Returns `None` for the functions that expansion removes.
fn get_unary_operation(function: Unary) -> Option<Operation> {
    use SpecialFunction::*;
    Some(match function {
        Unary::Abs => Operation::Abs,
        Unary::Exp => Operation::Exp,
        Unary::Log => Operation::Log,
        Unary::Sin => Operation::Sin,
        Unary::Cos => Operation::Cos,
        Unary::Tanh => Operation::Tanh,
        Unary::Power(0.5) => Operation::Sqrt,
        Unary::Power(-1.0) => Operation::Reciprocal,
        Unary::Special(Log1p) => Operation::Log1p,
        Unary::Special(Expm1) => Operation::Expm1,
        Unary::Special(Atan) => Operation::Atan,
        Unary::Special(Erf) => Operation::Erf,
        Unary::Special(NormalCdf) => Operation::NormalCdf,
        Unary::Special(LogNormalCdf) => Operation::LogNormalCdf,
        Unary::Special(NormalQuantile) => Operation::NormalQuantile,
        Unary::Floor | Unary::XLogX | Unary::Power(_) | Unary::Special(Log2 | Log10 | StabilizingShift) => {
            return None;
        }
    })
}

fn get_binary_operation(function: Binary) -> Option<Operation> {
    Some(match function {
        Binary::Add => Operation::Add,
        Binary::Subtract => Operation::Subtract,
        Binary::Multiply => Operation::Multiply,
        Binary::Power => Operation::Power,
        Binary::Maximum => Operation::Maximum,
        Binary::Minimum => Operation::Minimum,
        Binary::Less => Operation::Less,
        Binary::LessEqual => Operation::LessEqual,
        Binary::Equal => Operation::Equal,
        Binary::NotEqual => Operation::NotEqual,
        Binary::Divide | Binary::DivergenceTerm(_) => return None,
    })
}
