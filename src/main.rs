use reperf::sys::address_space::{self, Allocator};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    address_space::adapt_to_limit();
    reperf::cli::main()
}
