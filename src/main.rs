//! The `memsampler` program. It is at the top of the tree so that `cargo install --path .` finds it.

fn main() -> std::process::ExitCode {
    memsampler_cli::main()
}
