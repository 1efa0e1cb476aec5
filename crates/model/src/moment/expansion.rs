//! Expands each node of the expression graph into rational functions of moments and scalars.

use std::rc::Rc;
use std::sync::Arc;

use super::entries::{Basis, Entries, EntryTerm};
use super::registry::{MAX_SCALAR_COUNT, Registry, Symbol, compute_finite_range};
use super::{Column, Extraction, Factor, Rational, require};
use crate::expr::{Binary, Graph, NodeId, Op, Reduction, Unary};
use crate::model::UnivariateFunction;

/// At most this many entries of q are treated one by one, each as a moment of its own.
const MAX_SEPARATE_ENTRY_COUNT: usize = 256;

/// The limit on the number of products in a matrix product that is expanded entry by entry.
const MAX_PRODUCT_COUNT: usize = 1 << 23;

/// The value of a node.
#[derive(Clone)]
pub(super) enum Value {
    Constant(Column),
    Scalars(Rc<Vec<Rational>>),
    Entries(Entries),
}

impl Value {
    fn from_scalars(scalars: impl IntoIterator<Item = Extraction<Rational>>) -> Extraction<Self> {
        Ok(Self::Scalars(Rc::new(scalars.into_iter().collect::<Extraction<_>>()?)))
    }

    fn len(&self) -> usize {
        match self {
            Self::Constant(column) => column.entry_count(),
            Self::Scalars(scalars) => scalars.len(),
            Self::Entries(entries) => entries.len,
        }
    }
}

pub(super) struct Expansion<'a> {
    pub(super) graph: &'a Graph,
    pub(super) registry: Registry,
    values: Vec<Option<Value>>,
}

impl<'a> Expansion<'a> {
    pub(super) fn new(graph: &'a Graph, registry: Registry) -> Self {
        Self { graph, registry, values: vec![None; graph.node_count()] }
    }

    /// Assigns `value` to the node of a variable.
    pub(super) fn bind_node(&mut self, node: NodeId, value: Value) {
        self.values[node.index()] = Some(value);
    }

    pub(super) fn expand_root(&mut self, root: NodeId) -> Extraction<Value> {
        let mut stack = vec![root];
        while let Some(&node) = stack.last() {
            let stack_len = stack.len();
            if self.values[node.index()].is_none() {
                let operands = self.graph.op(node).operands();
                stack.extend(operands.into_iter().filter(|operand| self.values[operand.index()].is_none()));
                if stack.len() > stack_len {
                    continue;
                }
                self.values[node.index()] = Some(self.expand_node(node)?);
            }
            stack.pop();
        }
        Ok(self.get_value(root))
    }

    fn get_value(&self, node: NodeId) -> Value {
        self.values[node.index()].clone().expect("an operand is expanded before its node")
    }

    fn expand_node(&mut self, node: NodeId) -> Extraction<Value> {
        let len = self.graph.len(node);
        require(len > 0, "a vector is empty")?;
        match *self.graph.op(node) {
            Op::Constant(ref values) => Ok(Value::Constant(Column::from_shared(values))),
            Op::Unary(function, a) => self.apply_unary(function, &self.get_value(a)),
            Op::Binary(function, a, b) => self.apply_binary(function, &self.get_value(a), &self.get_value(b)),
            Op::Select(mask, a, b) => {
                let Value::Constant(mask) = self.get_value(mask) else {
                    return Err("a `where` depends on q");
                };
                let [a, b] = [(a, true), (b, false)].map(|(branch, is_selected)| {
                    let mask = Value::Constant(mask.map(|x| f64::from((x != 0.0) == is_selected)));
                    self.apply_binary(Binary::Multiply, &mask, &self.get_value(branch))
                });
                self.apply_binary(Binary::Add, &a?, &b?)
            }
            Op::Gather(a, ref indices) => gather(&self.get_value(a), indices),
            Op::Scatter(a, ref groups) => self.sum_groups(&self.get_value(a), groups, len),
            Op::Concat(ref parts) => {
                let parts: Vec<_> = parts
                    .iter()
                    .map(|&part| self.convert_to_scalars(&self.get_value(part)))
                    .collect::<Extraction<_>>()?;
                Value::from_scalars(parts.iter().flat_map(|part| part.iter().cloned().map(Ok)))
            }
            Op::Reduce(Reduction::Sum, a) => {
                let (value, segment_len) = (self.get_value(a), self.graph.len(a) / len);
                match value {
                    Value::Entries(entries) if len == 1 => {
                        Value::from_scalars([self.registry.sum_entries(&entries)])
                    }
                    _ => self.sum_groups(&value, &build_indices(self.graph.len(a), |i| i / segment_len), len),
                }
            }
            Op::Reduce(reduction @ (Reduction::Maximum | Reduction::Minimum), a) if len == 1 => {
                let data = self.match_multiple_of_records(a)?;
                require(
                    compute_finite_range(&data)?.low > 0.0,
                    "a maximum has a weight that is not positive",
                )?;
                let symbol = Symbol::Extreme {
                    limits: data.map(f64::recip),
                    is_maximum: reduction == Reduction::Maximum,
                };
                Value::from_scalars([self.registry.add_symbol(symbol)])
            }
            Op::Scan(a) if len <= MAX_SEPARATE_ENTRY_COUNT => {
                let scalars = self.convert_to_scalars(&self.get_value(a))?;
                Value::from_scalars((1..=len).map(|end| Rational::from_sum(scalars[..end].to_vec())))
            }
            Op::MatMul { left, right, inner_dimension } => {
                self.multiply_matrices(&self.get_value(left), &self.get_value(right), inner_dimension)
            }
            Op::Quantile { values, weights, level } => self.build_tail(values, weights, level, false),
            Op::Cvar { values, weights, level } => self.build_tail(values, weights, level, true),
            _ => Err("an operation is no function of moments"),
        }
    }

    /// The data d of a node that is d·q, elementwise.
    fn match_multiple_of_records(&self, node: NodeId) -> Extraction<Column> {
        if let Value::Entries(entries) = self.get_value(node)
            && let Some((data, 1.0, EntryTerm { record_indices: None, .. })) = entries.as_monomial()
        {
            return Ok(data);
        }
        Err("a maximum, a quantile or a `cvar` does not apply to a multiple of q")
    }

    fn build_tail(
        &mut self,
        values: NodeId,
        weights: NodeId,
        level: f64,
        is_cvar: bool,
    ) -> Extraction<Value> {
        let Value::Constant(values) = self.get_value(values) else {
            return Err("a tail's values are variable");
        };
        let is_uniform = self.match_multiple_of_records(weights)?.as_constant().is_some_and(|x| x > 0.0);
        require(is_uniform && self.registry.problem.is_simplex, "a tail's weights are not on the simplex")?;
        require(
            0.0 < level && level < 1.0 && compute_finite_range(&values)?.width() > 0.0,
            "a tail is degenerate",
        )?;
        Value::from_scalars([self.registry.add_symbol(Symbol::Tail { values, level, is_cvar })])
    }

    fn apply_unary(&mut self, function: Unary, value: &Value) -> Extraction<Value> {
        let is_nonnegative = self.registry.problem.is_nonnegative;
        match (function, value) {
            (Unary::Power(-1.0), Value::Constant(column)) => Ok(Value::Constant(column.map(f64::recip))),
            (Unary::Power(power), Value::Entries(entries)) => {
                entries.raise_to_power(power, is_nonnegative).map(Value::Entries)
            }
            (Unary::Log, Value::Entries(entries)) if is_nonnegative => {
                entries.take_logarithm().map(Value::Entries)
            }
            (Unary::XLogX, Value::Entries(entries)) if is_nonnegative => {
                entries.multiply(&entries.take_logarithm()?).map(Value::Entries)
            }
            (_, Value::Scalars(scalars)) => {
                Value::from_scalars(scalars.iter().map(|x| self.apply_to_scalar(function, x)))
            }
            _ => Err("an elementwise function of q is no divergence"),
        }
    }

    fn apply_to_scalar(&mut self, function: Unary, x: &Rational) -> Extraction<Rational> {
        let raise = |x: &Rational, power: f64| {
            let base = if power < 0.0 { x.invert()? } else { x.clone() };
            (0..power.abs() as usize)
                .try_fold(Rational::from_constant(1.0), |product, _| product.multiply(&base))
        };
        let function = match function {
            Unary::Power(power) if power.fract() == 0.0 && power.abs() <= 4.0 => return raise(x, power),
            Unary::Power(power) if power.fract().abs() == 0.5 && power != 0.5 && power.abs() <= 2.0 => {
                return raise(&self.apply_to_scalar(Unary::Power(0.5), x)?, 2.0 * power);
            }
            Unary::Power(power) if power > 0.0 && power.fract() != 0.0 => UnivariateFunction::Power(power),
            Unary::Log => UnivariateFunction::Log,
            Unary::Exp => UnivariateFunction::Exp,
            _ => return Err("a function of a moment is neither rational nor increasing"),
        };
        self.registry.add_symbol(Symbol::Function(function, x.clone()))
    }

    pub(super) fn apply_binary(&mut self, function: Binary, a: &Value, b: &Value) -> Extraction<Value> {
        let len = a.len().max(b.len());
        let sign = match (function, b) {
            (Binary::Divide, _) => {
                let inverse = self.apply_unary(Unary::Power(-1.0), b)?;
                return self.apply_binary(Binary::Multiply, a, &inverse);
            }
            (Binary::DivergenceTerm(generator), Value::Constant(reference)) => {
                let entries = self.convert_to_entries(a, len)?;
                return entries.apply_generator(generator, &reference.broadcast(len)).map(Value::Entries);
            }
            (Binary::Add, _) => Some(1.0),
            (Binary::Subtract, _) => Some(-1.0),
            (Binary::Multiply, _) => None,
            _ => return Err("an operator is no function of moments"),
        };
        let has_full_scalars =
            [a, b].iter().any(|value| matches!(value, Value::Scalars(scalars) if scalars.len() == len));
        if has_full_scalars || len == 1 {
            let (a, b) = (self.convert_to_scalars(a)?, self.convert_to_scalars(b)?);
            let pairs = (0..len).map(|index| (&a[index.min(a.len() - 1)], &b[index.min(b.len() - 1)]));
            return Value::from_scalars(
                pairs.map(|(a, b)| sign.map_or_else(|| a.multiply(b), |sign| a.add_scaled(sign, b))),
            );
        }
        let (a, b) = (self.convert_to_entries(a, len)?, self.convert_to_entries(b, len)?);
        match sign {
            Some(sign) => a.add_scaled(sign, &b),
            None => a.multiply(&b),
        }
        .map(Value::Entries)
    }

    /// `value` has `len` entries, or one that is broadcast.
    fn convert_to_entries(&mut self, value: &Value, len: usize) -> Extraction<Entries> {
        match value {
            Value::Constant(column) => Ok(Entries::from_data(column.broadcast(len))),
            Value::Entries(entries) if entries.len == len => Ok(entries.clone()),
            _ if value.len() == 1 => {
                let coefficient = self.convert_to_scalars(value)?[0].clone();
                Ok(Entries::from_term(coefficient, Column::from_constant(1.0, len), Basis::ONE))
            }
            _ => Err("a divergence applies to moments"),
        }
    }

    pub(super) fn convert_to_scalars(&mut self, value: &Value) -> Extraction<Rc<Vec<Rational>>> {
        Ok(match value {
            Value::Scalars(scalars) => scalars.clone(),
            Value::Constant(column) => Rc::new(column.iter().map(Rational::from_constant).collect()),
            Value::Entries(entries) => {
                let is_constant = entries.terms.iter().all(|term| term.basis == Basis::ONE);
                require(
                    is_constant || entries.len <= MAX_SEPARATE_ENTRY_COUNT,
                    "many entries of q are coupled",
                )?;
                Rc::new(self.registry.sum_groups(entries, &build_indices(entries.len, |i| i), entries.len)?)
            }
        })
    }

    fn sum_groups(&mut self, value: &Value, groups: &Arc<Vec<u32>>, group_count: usize) -> Extraction<Value> {
        if let Value::Entries(entries) = value {
            return Ok(Value::Scalars(Rc::new(self.registry.sum_groups(entries, groups, group_count)?)));
        }
        let mut addends = vec![Vec::new(); group_count];
        groups
            .iter()
            .zip(self.convert_to_scalars(value)?.iter())
            .for_each(|(&g, x)| addends[g as usize].push(x.clone()));
        Value::from_scalars(addends.into_iter().map(Rational::from_sum))
    }

    fn multiply_matrices(
        &mut self,
        left: &Value,
        right: &Value,
        inner_dimension: usize,
    ) -> Extraction<Value> {
        let (row_count, column_count) = (left.len() / inner_dimension, right.len() / inner_dimension);
        let get_column = |matrix: &Column, stride: usize, index: usize| -> Column {
            (0..matrix.entry_count() / stride).map(|row| matrix.get(row * stride + index)).collect()
        };
        let mut dot = |entries: &Entries, data: Column| {
            self.registry.sum_entries(&entries.multiply(&Entries::from_data(data))?)
        };
        match (left, right) {
            (Value::Constant(matrix), Value::Entries(vector)) if column_count == 1 => Value::from_scalars(
                (0..row_count).map(|row| dot(vector, matrix.slice(row * inner_dimension, inner_dimension))),
            ),
            (Value::Entries(vector), Value::Constant(matrix)) if row_count == 1 => Value::from_scalars(
                (0..column_count).map(|index| dot(vector, get_column(matrix, column_count, index))),
            ),
            (Value::Constant(matrix), Value::Scalars(vector))
                if column_count == 1 && row_count > MAX_SEPARATE_ENTRY_COUNT =>
            {
                combine_columns(vector, row_count, |index| get_column(matrix, inner_dimension, index))
            }
            (Value::Scalars(vector), Value::Constant(matrix))
                if row_count == 1 && column_count > MAX_SEPARATE_ENTRY_COUNT =>
            {
                combine_columns(vector, column_count, |index| {
                    matrix.slice(index * column_count, column_count)
                })
            }
            _ => {
                let (len, product_count) =
                    (row_count * column_count, row_count * column_count * inner_dimension);
                require(product_count <= MAX_PRODUCT_COUNT, "a matrix product is too large")?;
                let locate = |i: usize| {
                    (
                        i / inner_dimension / column_count,
                        i % inner_dimension,
                        i / inner_dimension % column_count,
                    )
                };
                let left = gather(
                    left,
                    &build_indices(product_count, |i| locate(i).0 * inner_dimension + locate(i).1),
                )?;
                let right = gather(
                    right,
                    &build_indices(product_count, |i| locate(i).1 * column_count + locate(i).2),
                )?;
                let products = self.apply_binary(Binary::Multiply, &left, &right)?;
                self.sum_groups(&products, &build_indices(product_count, |i| i / inner_dimension), len)
            }
        }
    }
}

fn build_indices(len: usize, get_index: impl Fn(usize) -> usize) -> Arc<Vec<u32>> {
    Arc::new((0..len).map(|position| get_index(position) as u32).collect())
}

/// The vector Σ `coefficients`[i]·`get_column`(i), of length `len`.
fn combine_columns(
    coefficients: &[Rational],
    len: usize,
    get_column: impl Fn(usize) -> Column,
) -> Extraction<Value> {
    require(coefficients.len() <= MAX_SCALAR_COUNT, "a long vector depends on many scalars")?;
    let build_term = |(index, coefficient): (usize, &Rational)| EntryTerm {
        coefficient: coefficient.clone(),
        data: get_column(index),
        basis: Basis::ONE,
        record_indices: None,
    };
    Ok(Value::Entries(Entries { len, terms: coefficients.iter().enumerate().map(build_term).collect() }))
}

fn gather(value: &Value, indices: &Arc<Vec<u32>>) -> Extraction<Value> {
    let is_identity =
        indices.len() == value.len() && (0..).zip(indices.iter()).all(|(position, &index)| position == index);
    match value {
        _ if is_identity => Ok(value.clone()),
        Value::Constant(column) => Ok(Value::Constant(column.gather(indices))),
        Value::Entries(entries) => Ok(Value::Entries(entries.gather(indices))),
        Value::Scalars(scalars) if indices.len() > MAX_SEPARATE_ENTRY_COUNT.max(scalars.len()) => {
            let build_indicator =
                |source: usize| indices.iter().map(|&index| f64::from(index as usize == source)).collect();
            combine_columns(scalars, indices.len(), build_indicator)
        }
        Value::Scalars(scalars) => {
            Value::from_scalars(indices.iter().map(|&index| Ok(scalars[index as usize].clone())))
        }
    }
}

/// The value of a variable whose entries are the scalars at `scalar_indices`.
pub(super) fn build_scalar_variable(scalar_indices: &[usize]) -> Value {
    Value::Scalars(Rc::new(
        scalar_indices.iter().map(|&index| Rational::from_factor(Factor::Scalar(index))).collect(),
    ))
}
