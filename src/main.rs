fn main() -> std::process::ExitCode {
    kbmail::cli::main()
}
