#[global_allocator]
static ALLOCATOR: reperf::sys::heap::Allocator = reperf::sys::heap::Allocator;

fn main() -> std::process::ExitCode {
    reperf::cli::main()
}
