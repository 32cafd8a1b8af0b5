//! The `mitten` program.

fn main() -> std::process::ExitCode {
    mitten::main()
}
