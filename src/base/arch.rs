/// An instruction set, as far as unwinding and disassembly care.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 32-bit x86 code, on an x86-64 machine.
    X86,
    /// 64-bit Arm.
    Aarch64,
    /// Any other. Its recordings can be read, but not unwound or disassembled.
    #[default]
    Other,
}

impl Arch {
    /// That of this program.
    pub fn host() -> Self {
        Self::from_machine(std::env::consts::ARCH.as_bytes())
    }

    /// Parses what `uname -m` prints.
    pub(crate) fn from_machine(machine: &[u8]) -> Self {
        match machine {
            b"x86_64" | b"amd64" => Self::X86_64,
            b"aarch64" | b"arm64" => Self::Aarch64,
            _ => Self::Other,
        }
    }
}
