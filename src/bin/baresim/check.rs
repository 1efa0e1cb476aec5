//! `baresim check`: verifies that the GPU and CPU backends produce bit-identical results.

use baresim::{Engine, Result, Status};
use clap::Args;
use serde_json::json;

use crate::global_options::GlobalOptions;
use crate::{console, exit_code};

/// Run every kernel on the GPU and on the CPU, and compare the bits
#[derive(Args)]
#[command(
    after_help = "Example:\n  baresim check --json\n\nIt exits with 1 on any mismatch, or with no adapter."
)]
pub struct Arguments {}

pub fn run_command(global_options: &GlobalOptions) -> Result<u8> {
    let comparison =
        Engine::new().run(&global_options.build_options()?, |context| context.compare_backends())?;
    let (adapter_name, compared_count, mismatch_count) =
        (comparison.adapter.name, comparison.compared_count, comparison.mismatch_count);
    let fma = if comparison.is_fma_emulated { "emulated" } else { "native" };
    match global_options.json {
        true => console::print_json(
            &json!({ "adapter": adapter_name, "compared": compared_count, "mismatches": mismatch_count, "fma": fma }),
        )?,
        false => console::print_text(format_args!(
            "adapter     {adapter_name}\nfma         {fma}\ncompared    {compared_count}\nmismatches  {mismatch_count}\n"
        ))?,
    }
    Ok(match mismatch_count {
        0 if global_options.is_cancelled() => exit_code::from_status(Status::Interrupted),
        0 => exit_code::SUCCESS,
        _ => exit_code::SYSTEM_ERROR,
    })
}
