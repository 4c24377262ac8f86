fn main() -> std::process::ExitCode {
    sightd::cli::main()
}
