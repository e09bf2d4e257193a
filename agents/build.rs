//! Compiles the sandbox's launcher, a small program that the crate embeds.

use std::env::{var, var_os};
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "launcher/main.rs";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let is_linux = var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if !is_linux || var_os("CARGO_FEATURE_WORKSPACE").is_none() {
        return Ok(());
    }
    let from_cargo = |name| var_os(name).expect("Cargo sets it");
    let launcher = PathBuf::from(from_cargo("OUT_DIR")).join("launcher");
    let compiled = Command::new(from_cargo("RUSTC"))
        .args([SOURCE, "--edition=2024", "-Cpanic=abort", "-Copt-level=s", "-Cstrip=symbols"])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg("--target")
        .arg(from_cargo("TARGET"))
        .arg("-o")
        .arg(&launcher)
        .status()?;
    if !compiled.success() {
        // An empty launcher fails the sandbox's trial, as an old kernel does.
        println!(
            "cargo::warning={SOURCE} did not build, so sandboxed commands get no Unix sockets"
        );
        std::fs::write(launcher, [])?;
    }
    Ok(())
}
