//! The agent's binary.

fn main() -> std::process::ExitCode {
    bilgepump::main()
}
