//! `baresim sample`: draws block sums of a distribution and writes them to a file.

use std::path::{Path, PathBuf};

use baresim::law::{Generator, Law};
use baresim::{Engine, Result, Status};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueHint, value_parser};
use serde_json::json;

use crate::global_options::{GlobalOptions, parse_positive};
use crate::output::{ARRAY_EXTENSIONS, OutputFile};
use crate::report::format_number;
use crate::{console, exit_code};

const EXAMPLES: &str = "\
Examples:
  baresim sample --family power --parameter 0.5 --size 3 --count 100000 --output sums.npy
  baresim sample --family gkl --parameter 1 --size 40 --mean 1.5 --count 1000 --output counts.csv";

/// Draw block sums of a law
#[derive(Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Arguments {
    /// The family of laws
    #[arg(long, value_parser = PossibleValuesParser::new(Generator::FAMILIES))]
    family: String,
    /// The family's parameter; for power, 2 is normal, 1 Poisson, 0 gamma and -1 inverse Gaussian
    #[arg(long, value_name = "X")]
    parameter: f64,
    /// The number of copies in each sum, which need not be an integer
    #[arg(long, value_name = "NU", value_parser = parse_positive)]
    size: f64,
    /// Tilt each copy to this mean
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    mean: f64,
    /// The number of sums
    #[arg(long, value_name = "L", value_parser = value_parser!(u64).range(1..=Law::MAX_SAMPLE_COUNT))]
    count: u64,
    /// The output file, as .npy or .csv
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: PathBuf,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let &Arguments { size, mean, count, .. } = arguments;
    let law = Law::new(Generator::from_family(&arguments.family, arguments.parameter)?)?;
    law.validate_block(size, mean)?;
    let output = OutputFile::validate_path(&arguments.output, ARRAY_EXTENSIONS, &[] as &[&Path])?;
    let sums = Engine::new()
        .run(&global_options.build_options()?, |context| law.sample(context, size, mean, 0..count))?;
    if global_options.is_cancelled() {
        console::print_stderr(format_args!("interrupted: {} was not written", output.path().display()));
        return Ok(exit_code::from_status(Status::Interrupted));
    }
    let sample_mean = sums.iter().sum::<f64>() / count as f64;
    let sample_variance = sums.iter().map(|sum| (sum - sample_mean).powi(2)).sum::<f64>() / count as f64;
    output.write_array(&["sum"], &[sums.len()], sums)?;
    let exact_variance = size * law.generator().compute_tilted_variance(mean);
    match global_options.json {
        true => console::print_json(&json!({
            "count": count,
            "mean": sample_mean,
            "variance": sample_variance,
            "exact_mean": size * mean,
            "exact_variance": exact_variance,
            "seed": global_options.seed,
        }))?,
        false => console::print_text(format_args!(
            "Wrote {count} sums to {}.\nTheir mean is {} (the law's: {}), and their variance {} ({}).\n",
            output.path().display(),
            format_number(sample_mean),
            format_number(size * mean),
            format_number(sample_variance),
            format_number(exact_variance),
        ))?,
    }
    Ok(exit_code::SUCCESS)
}
