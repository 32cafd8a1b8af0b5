//! The binary holds the Java sources, and Cargo would not notice by itself when one is added or changed.

fn main() {
    println!("cargo::rerun-if-changed=java");
    println!("cargo::rerun-if-changed=spark");
}
