fn main() -> std::process::ExitCode {
    reperf::cli::main()
}
