//! Has a release build linked in the order of `start-up.ld`, which `scripts/order-code` explains.

use std::env::var;
use std::process::{Command, Stdio};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=start-up.ld");
    let argument = format!("-T{}/start-up.ld", var("CARGO_MANIFEST_DIR")?);
    if var("PROFILE")? == "release" && is_understood(&argument)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// Links an empty program with it, as mold and gold take no such script.
fn is_understood(argument: &str) -> Result<bool, Box<dyn std::error::Error>> {
    let folder = var("OUT_DIR")?;
    std::fs::write(format!("{folder}/empty.rs"), "fn main() {}")?;
    let linked = Command::new(var("RUSTC")?)
        .args([&format!("{folder}/empty.rs"), "--out-dir", &folder, "--target", &var("TARGET")?])
        .args(var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()))
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(format!("-Clink-arg={argument}"))
        .stderr(Stdio::null())
        .status()?;
    Ok(linked.success())
}
