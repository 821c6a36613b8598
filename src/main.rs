fn main() -> std::process::ExitCode {
    transom::sandbox::run_if_helper();
    transom::cli::main()
}
