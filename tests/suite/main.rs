//! The integration tests: one binary, with one module per topic.

mod batch_functions;
mod branch_and_bound;
mod builder;
mod closures;
#[cfg(feature = "mpi")]
mod cluster;
#[cfg(target_os = "linux")]
mod command_faults;
mod conflicts;
mod data_files;
mod devices;
mod diagnostics;
mod distributions;
#[cfg(unix)]
mod docs;
mod estimators;
mod example_problems;
mod language;
mod many_minima;
mod mutations;
mod nonconvex;
mod probability;
mod proofs;
mod properties;
#[cfg(feature = "onnx")]
mod prune;
mod random_events;
mod reference_problems;
mod sample_commands;
mod sample_tables;
mod solve_command;
mod solver;
mod strictness;
mod structures;
mod support;
mod tables;
mod termination;
mod tolerances;
