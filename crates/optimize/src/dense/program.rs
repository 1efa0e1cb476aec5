//! A convex program whose only nonlinear parts are squares in the objective and two-branch maxima, stored densely.

use baresim_core::linalg::add_scaled;
use baresim_model::model::{AffineExpr, UnivariateFunction};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, Col, Mat, Par};

use crate::convex_program::{ConvexProgram, NodeKind};

/// The limits on the dimensions. The method factorizes a matrix of each.
const MAX_VARIABLE_COUNT: usize = 4000;
const MAX_ROW_COUNT: usize = 300;

/// Below this number of nonzero coefficients in the nodes' arguments, or below this density, the sparse conic
/// solver is as fast.
const MIN_COEFFICIENT_COUNT: usize = 3000;
const MIN_DENSITY: f64 = 0.1;

/// The minimization of xᵀQx/2 + `costs`·(x, u) + `constant` subject to `rows`ᵀ(x, u) + `row_constants` ≤ 0 or = 0,
/// the model's bounds, and u ≥ max(0, `hinges`ᵀx + `hinge_constants`).
pub(super) struct DenseProgram {
    /// The lower triangle of Q.
    pub(super) hessian: Mat<f64>,
    pub(super) costs: Col<f64>,
    pub(super) constant: f64,
    pub(super) rows: Mat<f64>,
    pub(super) row_constants: Col<f64>,
    pub(super) hinges: Mat<f64>,
    pub(super) hinge_constants: Col<f64>,
    /// The position of each hinge's node in the convex program.
    pub(super) hinge_nodes: Vec<usize>,
}

/// Adds `matrix` diag(`weights`) `matrix`ᵀ to the lower triangle of `target`.
pub(super) fn add_gram_matrix(target: &mut Mat<f64>, matrix: &Mat<f64>, weights: &[f64]) {
    const BLOCK_SIZE: usize = 512;
    let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    let mut scaled = Mat::zeros(matrix.nrows(), BLOCK_SIZE.min(weights.len()));
    for (start, weights) in (0..).step_by(BLOCK_SIZE).zip(weights.chunks(BLOCK_SIZE)) {
        for (j, weight) in weights.iter().enumerate() {
            scaled
                .col_as_slice_mut(j)
                .iter_mut()
                .zip(matrix.col_as_slice(start + j))
                .for_each(|(y, x)| *y = weight * x);
        }
        let (left, right) =
            (scaled.subcols(0, weights.len()), matrix.subcols(start, weights.len()).transpose());
        matmul(&mut *target, lower, Accum::Add, left, full, right, full, 1.0, Par::Seq);
    }
}

/// Whether `program` has the supported nodes, and is large and dense enough for this method.
pub(crate) fn is_dense_program(program: &ConvexProgram) -> bool {
    let (mut coefficient_count, mut node_count) = (0, 0);
    for node in &program.nodes {
        match (node.kind, node.arguments.len()) {
            (NodeKind::Identity, _) => {}
            (NodeKind::Max, 2)
            | (NodeKind::Norm | NodeKind::Univariate(UnivariateFunction::SQUARE, _), 1) => node_count += 1,
            _ => return false,
        }
        let lengths = program.get_arguments(node).iter().map(|&argument| program.view(argument).len());
        coefficient_count += lengths.max().unwrap_or(0).min(program.variable_count());
    }
    program.variable_count() <= MAX_VARIABLE_COUNT
        && program.rows.len() <= MAX_ROW_COUNT
        && node_count > 0
        && coefficient_count >= MIN_COEFFICIENT_COUNT
        && coefficient_count as f64 >= MIN_DENSITY * (program.nodes.len() * program.variable_count()) as f64
}

impl DenseProgram {
    /// Returns `None` if a nonlinear node has a nonlinear argument, or a row contains a square.
    pub(super) fn from_program(program: &ConvexProgram) -> Option<Self> {
        let variable_count = program.variable_count();
        // Each affine node has its coefficients, followed by its constant.
        let mut affine_nodes: Vec<Option<Vec<f64>>> = vec![None; program.index_count];
        let expand = |affine_nodes: &[Option<Vec<f64>>], expr: AffineExpr| {
            let mut coefficients = vec![0.0; variable_count + 1];
            coefficients[variable_count] = program.view(expr).constant;
            for (index, coefficient) in program.view(expr).terms() {
                match index < variable_count {
                    true => coefficients[index] += coefficient,
                    false => add_scaled(&mut coefficients, coefficient, affine_nodes[index].as_ref()?),
                }
            }
            Some(coefficients)
        };
        let (mut hinge_nodes, mut hinges, mut square_indices, mut roots) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (position, node) in program.nodes.iter().enumerate() {
            let arguments = program.get_arguments(node);
            let first = expand(&affine_nodes, arguments[0]);
            match node.kind {
                NodeKind::Identity => affine_nodes[node.index] = first,
                NodeKind::Univariate(..) => {
                    square_indices.push(node.index);
                    roots.push(first?);
                }
                // max(a, b) = b + max(0, a − b), and |a| = −a + max(0, 2a).
                _ => {
                    let mut hinge = first?;
                    match arguments.get(1) {
                        Some(&second) => add_scaled(&mut hinge, -1.0, &expand(&affine_nodes, second)?),
                        None => hinge.iter_mut().for_each(|x| *x *= 2.0),
                    }
                    hinge_nodes.push(position);
                    hinges.push(hinge);
                }
            }
        }
        // The coefficients of (x, u), the constant, and the weights of the squares.
        let flatten = |expr: AffineExpr| {
            let (weights, constant) = distribute_weights(program, expr);
            let hinge_weights = hinge_nodes.iter().map(|&position| weights[program.nodes[position].index]);
            let coefficients = Vec::from_iter(weights[..variable_count].iter().copied().chain(hinge_weights));
            (coefficients, constant, Vec::from_iter(square_indices.iter().map(|&index| weights[index])))
        };
        let rows = Vec::from_iter(program.rows.iter().map(|row| flatten(row.0)));
        rows.iter().all(|row| row.2.iter().all(|&weight| weight == 0.0)).then_some(())?;
        let (mut costs, mut constant, square_weights) = flatten(program.objective);
        for (root, weight) in roots.iter().zip(&square_weights) {
            add_scaled(&mut costs[..variable_count], 2.0 * weight * root[variable_count], root);
            constant += weight * root[variable_count].powi(2);
        }
        let to_matrix =
            |columns: &[Vec<f64>]| Mat::from_fn(variable_count, columns.len(), |i, j| columns[j][i]);
        let mut hessian = Mat::zeros(variable_count, variable_count);
        add_gram_matrix(
            &mut hessian,
            &to_matrix(&roots),
            &Vec::from_iter(square_weights.iter().map(|weight| 2.0 * weight)),
        );
        Some(Self {
            hessian,
            rows: Mat::from_fn(costs.len(), rows.len(), |i, j| rows[j].0[i]),
            row_constants: Col::from_fn(rows.len(), |j| rows[j].1),
            costs: Col::from_fn(costs.len(), |i| costs[i]),
            constant,
            hinges: to_matrix(&hinges),
            hinge_constants: Col::from_fn(hinges.len(), |j| hinges[j][variable_count]),
            hinge_nodes,
        })
    }

    /// Q `point`.
    pub(super) fn multiply_hessian(&self, point: &[f64]) -> Col<f64> {
        let mut product = vec![0.0; point.len()];
        for (j, &x) in point.iter().enumerate() {
            let column = &self.hessian.col_as_slice(j)[j..];
            product[j] += baresim_core::linalg::dot(column, &point[j..]);
            add_scaled(&mut product[j + 1..], x, &column[1..]);
        }
        Col::from_fn(point.len(), |i| product[i])
    }
}

/// The weight of each variable and node in `expr`, and its constant, after each identity and the affine part of
/// each hinge have been substituted.
fn distribute_weights(program: &ConvexProgram, expr: AffineExpr) -> (Vec<f64>, f64) {
    let (mut weights, mut constant) = (vec![0.0; program.index_count], 0.0);
    let mut add_expression = |weights: &mut [f64], expr: AffineExpr, weight: f64| {
        constant += weight * program.view(expr).constant;
        program.view(expr).terms().for_each(|(index, coefficient)| weights[index] += weight * coefficient);
    };
    add_expression(&mut weights, expr, 1.0);
    for node in program.nodes.iter().rev() {
        let (weight, arguments) = (weights[node.index], program.get_arguments(node));
        match node.kind {
            _ if weight == 0.0 => {}
            NodeKind::Identity => add_expression(&mut weights, arguments[0], weight),
            NodeKind::Max => add_expression(&mut weights, arguments[1], weight),
            NodeKind::Norm => add_expression(&mut weights, arguments[0], -weight),
            _ => {}
        }
    }
    (weights, constant)
}
