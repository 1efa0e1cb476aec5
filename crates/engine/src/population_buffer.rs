//! A population packed in the shaders' buffer layout (see `shaders/wgsl/population.wgsl`), with the parameters
//! that the host needs to decode the draws to f64.

use baresim_core::linalg::dot;
use baresim_shaders::Sampler;
use baresim_shaders::gpu::SamplerSet;
use baresim_shaders::kernels::{
    LOGARITHM_FLAG, POOL_INDEX_FACTOR, POPULATION_BLOCK_COUNT, POPULATION_BLOCKS, POPULATION_HAS_LOGARITHMS,
    TABLE_STRIDE,
};

use super::population_parameters::pack_parameters;
use super::program::{LogWeight, Program, Projection};
use super::tape::Tape;
use crate::law::{Block, ConstantWriter, Law, SamplerParameters};

/// The number of a sampler's constants that its block's record holds.
const INLINE_CONSTANT_COUNT: usize = 3;

/// Identifies the random number stream of a population.
#[derive(Clone, Copy)]
pub(super) struct StreamKey {
    pub(super) seed: u64,
    pub(super) pass_index: u32,
    pub(super) population_index: usize,
}

/// The packed sampler records of one population. X denotes the output of a block's sampler, or its
/// exponential.
pub(super) struct PopulationBuffer {
    pub(super) words: Vec<i32>,
    pub(super) samplers: SamplerSet,
    /// The transform from each block's draw to its component of V.
    sampler_parameters: Vec<SamplerParameters>,
    /// An approximate upper bound on the iterations of the samplers' loops for one replicate.
    pub(super) step_count: usize,
    /// The log weights minus `log_weight_offset`, as affine expressions in X.
    log_weights: Vec<LogWeight>,
    pub(super) log_weight_offset: f64,
}

impl PopulationBuffer {
    /// Packs a population for evaluation by `program`, through `tape` if there is one.
    pub(super) fn new(
        key: StreamKey,
        program: &Program,
        tape: Option<&Tape>,
        blocks: &[Block],
        log_weights: &[LogWeight],
    ) -> Self {
        let (mut buffer, pool) = Self::pack_blocks(key, program.law, blocks);
        if !log_weights.is_empty() {
            buffer.set_log_weights(program.law, blocks, log_weights);
        }
        if let Some(tape) = tape {
            let parameters = pack_parameters(
                program,
                &tape.parameters,
                blocks,
                &buffer.sampler_parameters,
                &buffer.log_weights,
            );
            buffer.words.extend(parameters);
        }
        buffer.append_pool(pool)
    }

    /// Packs a population for sampling only.
    pub(super) fn for_sampling(key: StreamKey, law: Law, blocks: &[Block]) -> Self {
        let (buffer, pool) = Self::pack_blocks(key, law, blocks);
        buffer.append_pool(pool)
    }

    /// Returns the buffer up to the end of the blocks, and the constant pool that their indices are relative to.
    fn pack_blocks(key: StreamKey, law: Law, blocks: &[Block]) -> (Self, Vec<i32>) {
        let mut words = [key.seed, key.seed >> 32, key.pass_index.into(), key.population_index as u64]
            .map(|word| word as i32)
            .to_vec();
        words.resize(4 * POPULATION_BLOCKS as usize, 0);
        words[POPULATION_BLOCK_COUNT as usize] = blocks.len() as i32;
        let (mut samplers, mut step_count, mut pool) = (SamplerSet::default(), 0, Vec::new());
        let pack_block = |block: &Block| {
            let start = pool.len();
            let parameters =
                law.build_sampler_parameters(block.size, block.mean, &mut ConstantWriter(&mut pool));
            let constant_count = pool.len() - start;
            let descriptor = (POOL_INDEX_FACTOR * (start / 4) as i32)
                | (LOGARITHM_FLAG * i32::from(parameters.is_logarithmic))
                | parameters.sampler as i32;
            pool.resize(start + constant_count.max(1).next_multiple_of(4), 0);
            words.extend(&pool[start..][..INLINE_CONSTANT_COUNT]);
            words.push(descriptor);
            if constant_count <= INLINE_CONSTANT_COUNT {
                pool.truncate(start);
            }
            words[POPULATION_HAS_LOGARITHMS as usize] |= i32::from(parameters.is_logarithmic);
            samplers.insert(parameters.sampler);
            step_count += estimate_step_count(parameters.sampler, constant_count);
            SamplerParameters {
                offset: block.offset + block.scale * parameters.offset,
                scale: block.scale * parameters.scale,
                ..parameters
            }
        };
        let sampler_parameters = blocks.iter().map(pack_block).collect();
        words.extend([0; 4]);
        (
            Self {
                words,
                samplers,
                sampler_parameters,
                step_count,
                log_weights: Vec::new(),
                log_weight_offset: 0.0,
            },
            pool,
        )
    }

    fn append_pool(mut self, pool: Vec<i32>) -> Self {
        if !pool.is_empty() {
            let pool_index = (self.words.len() / 4) as i32;
            let records = self.words.as_chunks_mut::<4>().0.iter_mut().skip(POPULATION_BLOCKS as usize);
            records
                .take(self.sampler_parameters.len())
                .for_each(|[.., descriptor]| *descriptor += POOL_INDEX_FACTOR * pool_index);
            self.words.extend(pool);
        }
        self
    }

    /// Stores `log_weights` with their minimum constant factored out, because it is too large for f32.
    fn set_log_weights(&mut self, law: Law, blocks: &[Block], log_weights: &[LogWeight]) {
        let log_weight_offset =
            log_weights.iter().map(|weight| weight.constant).reduce(f64::min).unwrap_or(0.0);
        // Z = shift + factor·X.
        let standardize_block = |(block, parameters): (&Block, &SamplerParameters)| match block.scale
            * law.compute_block_variance(block).sqrt()
        {
            std_deviation if std_deviation.abs() > 0.0 => {
                let mean = block.offset + block.scale * (block.size * block.mean);
                ((parameters.offset - mean) / std_deviation, parameters.scale / std_deviation)
            }
            _ => (0.0, 0.0),
        };
        let (shifts, factors): (Vec<f64>, Vec<f64>) =
            blocks.iter().zip(&self.sampler_parameters).map(standardize_block).unzip();
        let to_draw_coordinates = |weight: &LogWeight| LogWeight {
            constant: (weight.constant - log_weight_offset) + dot(&weight.coefficients, &shifts),
            coefficients: weight
                .coefficients
                .iter()
                .zip(&factors)
                .map(|(coefficient, factor)| coefficient * factor)
                .collect(),
        };
        (self.log_weights, self.log_weight_offset) =
            (log_weights.iter().map(to_draw_coordinates).collect(), log_weight_offset);
    }

    /// K, the number of blocks.
    pub(super) fn block_count(&self) -> usize {
        self.sampler_parameters.len()
    }

    /// The pass index of the stream key.
    pub(super) fn pass_index(&self) -> u32 {
        self.words[2].cast_unsigned()
    }

    /// Whether any block's sampler returns a logarithm.
    pub(super) fn has_logarithms(&self) -> bool {
        self.words[POPULATION_HAS_LOGARITHMS as usize] != 0
    }

    /// Decodes the f32 bits in `draws` to the components of V, replicate by replicate.
    pub(super) fn decode_draws(&self, draws: &[u32]) -> impl Iterator<Item = f64> {
        draws
            .iter()
            .zip(self.sampler_parameters.iter().cycle())
            .map(|(&bits, parameters)| parameters.decode_block_sum(f32::from_bits(bits)))
    }

    /// Collects `decode_draws`. The single-block case has a separate loop that the compiler can vectorize.
    pub(super) fn decode_draws_to_vec(&self, draws: &[u32]) -> Vec<f64> {
        match self.sampler_parameters[..] {
            [parameters] => {
                draws.iter().map(|&bits| parameters.decode_block_sum(f32::from_bits(bits))).collect()
            }
            _ => self.decode_draws(draws).collect(),
        }
    }

    /// Decodes the `draws` of one replicate and applies `projection`.
    pub(super) fn decode_point(&self, draws: &[u32], projection: &Projection) -> Vec<f64> {
        let mut point: Vec<f64> = self.decode_draws(draws).collect();
        projection.project_point(&mut point);
        point
    }

    /// Returns the log weight of one replicate, minus `log_weight_offset`.
    pub(super) fn compute_log_weight(&self, draws: &[u32]) -> f64 {
        let x = |(&bits, parameters): (&u32, &SamplerParameters)| {
            SamplerParameters { offset: 0.0, scale: 1.0, ..*parameters }
                .decode_block_sum(f32::from_bits(bits))
        };
        let evaluate_weight = |weight: &LogWeight| {
            let terms = draws.iter().zip(&self.sampler_parameters).map(x).zip(&weight.coefficients);
            weight.constant + terms.map(|(x, coefficient)| x * coefficient).sum::<f64>()
        };
        let combine_log_weights = |a: f64, b: f64| a.min(b) - (-(a - b).abs()).exp().ln_1p();
        self.log_weights.iter().map(evaluate_weight).reduce(combine_log_weights).unwrap_or(0.0)
    }
}

/// An approximate upper bound on the iterations of the loops of `sampler`, in the slowest lane of a vector.
fn estimate_step_count(sampler: Sampler, constant_count: usize) -> usize {
    use Sampler::*;
    let table_step_count = 1 + constant_count / TABLE_STRIDE as usize;
    match sampler {
        Fixed | Normal | Expansion | RoundedExpansion | LargePoisson | InverseGaussian => 1,
        Gamma | SmallGamma => 3,
        Table => table_step_count,
        CompoundPoisson => table_step_count + 3,
        Binomial | TwoGamma => 10,
        Stable => 20,
        NegativeBinomial => 50,
    }
}
