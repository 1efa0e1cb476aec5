//! An expression in parameters `q` and noise `z`, compiled to be evaluated for many `z` at once.

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};

use super::distribution_family::{Family, enclose_range, find_family};
use super::evaluate::Evaluator;
use super::graph::{Graph, NodeId};
use super::lower::{DrawInputs, Lowering, QuantileKind, Value};
use super::shape::{MAX_VARIABLE_COUNT, Shape};
use super::syntax::{Expression, Instruction, Opcode, Subscript};
use super::variable_quantile::VariableQuantile;

/// The batch size, large enough to amortise the interpreter's dispatch of each operation.
const LANES: usize = 32;

/// A function of the parameters `q[i]` and the noise `z[i]`, whose value is a number or a list.
///
/// The length of each vector follows from the highest index used on it. In a formula without `q`, every other name
/// is a parameter, in order of first use. A call of a distribution of `[random]`, such as `exponential(rate)`, is
/// an independent draw, and adds one entry to the end of the noise.
///
/// ```
/// let line = baresim_model::expr::Formula::parse("[z[0], q[0] + q[1] * z[0] + z[1]]")?;
/// assert_eq!((line.parameters(), line.noises(), line.outputs()), (2, 2, 2));
/// assert_eq!(line.evaluate(&[1.0, 2.0], &[0.0, 0.5, 1.0, 0.0])?, [0.0, 1.5, 1.0, 3.0]);
/// # Ok::<(), baresim_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Formula {
    /// The variable of the graph is the concatenation of `q`, `z` and the results of `quantiles`.
    graph: Graph,
    root: NodeId,
    parameter_names: Vec<String>,
    parameter_bounds: Vec<(f64, f64)>,
    noise_count: usize,
    draw_count: usize,
    /// The quantiles that are computed outside the graph, in order, with the nodes of their score and parameters.
    quantiles: Vec<(QuantileKind, Vec<NodeId>)>,
}

impl Formula {
    /// Parses a formula in the expression language of problem files.
    pub fn parse(text: &str) -> Result<Self> {
        let expression = Expression::parse(SourceSpan::from_code(text))?;
        let mut names: Vec<&str> = Vec::new();
        for (name, _) in expression.list_name_references().filter(|&(name, _)| name != "pi") {
            names.extend((!names.contains(&name)).then_some(name));
        }
        let has_noise_vector = names.extract_if(.., |name| *name == "z").count() > 0;
        let has_parameter_vector = names.is_empty() || names.contains(&"q");
        let draw_count = list_draws(&expression).count();
        let parameter_count =
            if has_parameter_vector { infer_vector_length(&expression, "q")? } else { names.len() };
        let z_length =
            if has_noise_vector || draw_count == 0 { infer_vector_length(&expression, "z")? } else { 0 };
        let noise_count = z_length + draw_count;

        let mut lowering = Lowering::default();
        let variables = lowering.reset_variable(Some(parameter_count + noise_count + draw_count), false);
        let mut create_view = |start: usize, shape: Shape| {
            lowering.create_view(&variables, shape, (1, shape.entry_count()), move |_, index| start + index)
        };
        let mut scope: Vec<(&str, Value)> = match has_parameter_vector {
            true => vec![("q", create_view(0, Shape::Vector(parameter_count)))],
            false => {
                (0..).zip(&names).map(|(index, &name)| (name, create_view(index, Shape::Scalar))).collect()
            }
        };
        scope.extend((z_length > 0).then(|| ("z", create_view(parameter_count, Shape::Vector(z_length)))));
        let [scores, quantile_slots] =
            [parameter_count + z_length, parameter_count + noise_count].map(|start| {
                (start..start + draw_count).rev().map(|index| create_view(index, Shape::Scalar)).collect()
            });
        lowering.draw_inputs = DrawInputs { scores, quantile_slots, deferred_quantiles: Vec::new() };
        let value = lowering.lower_expression(&expression, &scope.as_slice())?;
        let shape = value.require_numeric().map_err(|error| error.with_span(&expression.source_span))?.shape;
        if !matches!(shape, Shape::Scalar | Shape::Vector(1..)) {
            let message = format!("a formula gives a number or a list of numbers, not {shape}");
            return Err(DiagnosticKind::Shape.with_message(message).with_span(&expression.source_span));
        }
        let root = lowering.lazy_graph.build_node(value.lazy_node)?;
        let mut quantiles = Vec::new();
        for (kind, arguments) in std::mem::take(&mut lowering.draw_inputs.deferred_quantiles) {
            let nodes = arguments.iter().map(|argument| lowering.lazy_graph.build_node(argument.lazy_node));
            quantiles.push((kind, nodes.collect::<Result<_>>()?));
        }
        let (parameter_names, parameter_bounds) = match has_parameter_vector {
            true => (0..parameter_count)
                .map(|index| (format!("q[{index}]"), (f64::NEG_INFINITY, f64::INFINITY)))
                .unzip(),
            false => names.iter().map(|&name| (name.to_owned(), infer_bounds(&expression, name))).unzip(),
        };
        Ok(Self {
            graph: lowering.lazy_graph.graph,
            root,
            parameter_names,
            parameter_bounds,
            noise_count,
            draw_count,
            quantiles,
        })
    }

    /// The length of `q`.
    pub fn parameters(&self) -> usize {
        self.parameter_names.len()
    }

    /// The name of each parameter: its own, or `q[i]`.
    pub fn parameter_names(&self) -> &[String] {
        &self.parameter_names
    }

    /// The `(lower, upper)` bounds of each parameter that the distributions imply, such as a rate's lower bound of 0.
    pub fn parameter_bounds(&self) -> &[(f64, f64)] {
        &self.parameter_bounds
    }

    /// The length of the noise: `z`, and one entry for each draw.
    pub fn noises(&self) -> usize {
        self.noise_count
    }

    /// The length of the output.
    pub fn outputs(&self) -> usize {
        self.graph.len(self.root)
    }

    /// Evaluates the formula at one `q` and many noise vectors. `z` and the result are row-major, with one
    /// row per noise vector.
    pub fn evaluate(&self, q: &[f64], z: &[f64]) -> Result<Vec<f64>> {
        if q.len() != self.parameters() || !z.len().is_multiple_of(self.noise_count) {
            return Err(Error::Input(format!(
                "the formula takes {} parameters and noise in rows of {}, but was given {} and {} numbers",
                self.parameters(),
                self.noise_count,
                q.len(),
                z.len()
            )));
        }
        let (output_count, slot_offset) = (self.outputs(), q.len() + self.noise_count);
        let point_length = slot_offset + self.draw_count;
        let mut evaluator = Evaluator::<LANES>::new(&self.graph, &[self.root]);
        let mut quantiles: Vec<_> = (self.quantiles.iter())
            .map(|(kind, nodes)| {
                (VariableQuantile::new(*kind), Evaluator::<LANES>::new(&self.graph, nodes), nodes)
            })
            .collect();
        let mut points = [q, &vec![0.0; point_length - q.len()]].concat().repeat(LANES);
        let mut values = vec![0.0; z.len() / self.noise_count * output_count];
        for (batch, values) in z.chunks(LANES * self.noise_count).zip(values.chunks_mut(LANES * output_count))
        {
            for (point, noise) in
                points.chunks_exact_mut(point_length).zip(batch.chunks_exact(self.noise_count))
            {
                point[q.len()..slot_offset].copy_from_slice(noise);
            }
            for (slot, (quantile, argument_evaluator, nodes)) in (slot_offset..).zip(&mut quantiles) {
                argument_evaluator.evaluate_points(&points);
                let [scores, first, last] =
                    [0, 1, nodes.len() - 1].map(|index| argument_evaluator.get_entry(nodes[index], 0));
                for (lane, point) in points.chunks_exact_mut(point_length).enumerate() {
                    point[slot] = quantile.evaluate(scores[lane], [first[lane], last[lane]]);
                }
            }
            evaluator.evaluate_points(&points);
            for output_index in 0..output_count {
                let lanes = evaluator.get_entry(self.root, output_index);
                values
                    .chunks_exact_mut(output_count)
                    .zip(lanes)
                    .for_each(|(row, value)| row[output_index] = value);
            }
        }
        Ok(values)
    }
}

/// Lists each call of a distribution: its index in the program, its argument count and its family.
fn list_draws(expression: &Expression) -> impl Iterator<Item = (usize, usize, Family)> {
    expression.program.iter().enumerate().filter_map(|(index, instruction)| match &instruction.opcode {
        Opcode::Call { name, argument_count } => {
            Some((index, *argument_count, find_family(expression.get_text(name), *argument_count)?))
        }
        _ => None,
    })
}

/// Intersects the ranges of the distribution parameters that are exactly the name `name`.
fn infer_bounds(expression: &Expression, name: &str) -> (f64, f64) {
    let mut bounds = (f64::NEG_INFINITY, f64::INFINITY);
    for (call_index, argument_count, (_, parameters)) in list_draws(expression) {
        // The program is in postfix order, so the last instruction of each argument is its root.
        let mut instructions = expression.program[..call_index].iter().rev();
        for &(_, range) in parameters.iter().take(argument_count).rev() {
            let Some(root) = instructions.next() else { break };
            if root.opcode == Opcode::Name && expression.get_text(&root.span) == name {
                let (lower, upper) = enclose_range(range);
                bounds = (bounds.0.max(lower), bounds.1.min(upper));
            }
            let mut pending_count = root.opcode.operand_count();
            while pending_count > 0
                && let Some(operand) = instructions.next()
            {
                pending_count = pending_count - 1 + operand.opcode.operand_count();
            }
        }
    }
    bounds
}

/// Returns the minimum length of the vector `name` for which all its literal indices and slices are in range.
fn infer_vector_length(expression: &Expression, name: &str) -> Result<usize> {
    let required_length = |window: &[Instruction]| match (&window[0].opcode, &window[1..]) {
        (Opcode::Name, rest) if expression.get_text(&window[0].span) == name => {
            let (numbers, following) = rest.split_at(
                rest.iter().position(|instruction| !matches!(instruction.opcode, Opcode::Number(_)))?,
            );
            match (&numbers.last()?.opcode, &following[0].opcode) {
                (&Opcode::Number(last_index), index @ Opcode::Index(axes))
                    if index.operand_count() == numbers.len() + 1 =>
                {
                    let is_slice_end = matches!(axes[..], [Subscript::Slice { has_end: true, .. }]);
                    Some((last_index as usize).saturating_add(usize::from(!is_slice_end)))
                }
                _ => None,
            }
        }
        _ => None,
    };
    let program = &expression.program;
    let error = match (0..program.len()).filter_map(|start| required_length(&program[start..])).max() {
        Some(len @ 1..=MAX_VARIABLE_COUNT) => return Ok(len),
        Some(1..) => {
            DiagnosticKind::Limit.with_message(format!("`{name}` is longer than the limit of 10,000,000"))
        }
        _ => DiagnosticKind::Missing
            .with_message(format!("the formula uses no `{name}[i]`, so the length of `{name}` is not known"))
            .with_help("write the parameters as names or as `q[0]`, `q[1]`, and the noise as `z[0]`, `z[1]` or as a draw such as `exponential(rate)`"),
    };
    Err(error.with_span(&expression.source_span))
}
