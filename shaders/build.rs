//! Compiles the shaders to SIMD Rust for the CPU, and to WGSL with optimization barriers for the GPU.

use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "src/build/mod.rs"]
mod build;
#[path = "src/dispatch.rs"]
mod dispatch;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=wgsl");
    let mut files = Vec::new();
    for directory in ["wgsl", "wgsl/samplers"] {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "wgsl") {
                files.push((path.display().to_string(), fs::read_to_string(&path)?));
            }
        }
    }
    files.sort();
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    match build::compile_shaders(&files) {
        Ok(compiled) => {
            write_if_changed(&output_directory.join("kernels.rs"), &compiled.rust_source)?;
            write_if_changed(&output_directory.join("library.wgsl"), &compiled.wgsl_source)?;
        }
        Err(message) => message.lines().for_each(|line| println!("cargo::error={line}")),
    }
    Ok(())
}

fn write_if_changed(path: &Path, text: &str) -> std::io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|existing_text| existing_text == text) {
        Ok(())
    } else {
        fs::write(path, text)
    }
}
