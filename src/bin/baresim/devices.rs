//! `baresim devices`: lists the available compute backends.

use baresim::device::Adapter;
use baresim::{Engine, Result};
use clap::Args;
use serde_json::json;

use crate::global_options::GlobalOptions;
use crate::report::Table;
use crate::{console, exit_code};

/// List the adapters, the CPU's vector width, and what `auto` would choose
#[derive(Args)]
#[command(after_help = "Example:\n  baresim devices")]
pub struct Arguments {}

pub fn run_command(global_options: &GlobalOptions) -> Result<u8> {
    let (engine, adapters) = (Engine::new(), Engine::adapters());
    let (instruction_set, lane_count) = engine.vector_unit();
    let options = global_options.build_options()?.backend(baresim::Backend::Cpu);
    let thread_count = engine.run(&options, |context| Ok(context.thread_count()))?;
    let selected_adapter = if adapters.is_empty() { None } else { Some(Engine::find_adapter(&options)?) };
    let hardware_adapter = selected_adapter.filter(|adapter| !adapter.is_software);
    if global_options.json {
        let adapter_to_json = |adapter: &Adapter| json!({ "name": adapter.name, "api": adapter.api, "driver": adapter.driver, "software": adapter.is_software });
        console::print_json(&json!({
            "adapters": adapters.iter().map(adapter_to_json).collect::<Vec<_>>(),
            "cpu": { "vectors": instruction_set, "lanes": lane_count, "threads": thread_count },
            "auto": if hardware_adapter.is_some() { "gpu" } else { "cpu" },
        }))?;
        return Ok(exit_code::SUCCESS);
    }
    let mut table = Table::new(["backend", "name", "kind", "driver"]);
    table.add_row(["cpu", &format!("{instruction_set}, {lane_count} lanes, {thread_count} threads")]);
    for (index, adapter) in adapters.iter().enumerate() {
        let kind = if adapter.is_software { "software" } else { "hardware" };
        table.add_row([
            format!("gpu {index}").as_str(),
            &adapter.name,
            kind,
            &format!("{}, {}", adapter.api, adapter.driver),
        ]);
    }
    let auto_description = match hardware_adapter {
        Some(adapter) => format!("begins on the CPU, and moves long runs to {}", adapter.name),
        None => "uses the CPU, because no hardware GPU is selected".to_owned(),
    };
    console::print_text(format_args!("{table}\n`auto` {auto_description}.\n"))?;
    Ok(exit_code::SUCCESS)
}
