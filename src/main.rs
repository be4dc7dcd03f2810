fn main() -> std::process::ExitCode {
    discoc::cli::main()
}
