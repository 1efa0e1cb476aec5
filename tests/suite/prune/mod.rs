//! Pruning, in the library and on the command line.

mod cli;
mod fixture;
mod fuzzing;
mod graphs;
mod invalid_input;
mod library;
