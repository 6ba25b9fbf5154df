use super::{Identity, JitImage, Name, Runtime, handle};

handle! {
    /// An [`ObjectKey`] in a recording's table of objects.
    ObjectId
}

/// Something that holds code (perf's "DSO"), as a recording describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    /// A path as the process saw it, or a name such as `[kernel.kallsyms]` or `[vdso]`.
    pub path: Name,
    /// What proves that a file is the one that ran, if the recording says.
    pub identity: Option<Identity>,
    /// What it is.
    pub kind: ObjectKind,
}

/// What an object is, which also says what an *offset* into it means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    /// A mapped file. Offsets are file offsets.
    File {
        /// The inode number and generation, when the recording has them.
        inode: Option<(u64, u64)>,
    },
    /// The kernel's shared library. Offsets are from the start of its image.
    Vdso,
    /// The kernel image. Offsets are run-time addresses.
    Kernel {
        /// A symbol and its run-time address, by which symbol tables are relocated.
        anchor: Option<(Name, u64)>,
    },
    /// A kernel module. Offsets are run-time addresses.
    Module {
        /// Where it was loaded.
        start: u64,
    },
    /// One function that the kernel generated and named `path`, such as a BPF program.
    /// Offsets are run-time addresses.
    Generated {
        /// Its address.
        start: u64,
        /// Its size in bytes.
        len: u64,
    },
    /// The anonymous executable memory of one process image. Offsets are run-time addresses.
    Jit(#[doc(hidden)] Box<JitImage>),
    /// Functions that a runtime has named. Offsets are the numbers of their locations.
    Runtime(Runtime),
    /// Memory with no code that can be named, or no mapping at all. Offsets are run-time addresses.
    Unknown,
}

impl ObjectKey {
    /// Whether it runs in the kernel.
    pub fn is_kernel_side(&self) -> bool {
        use ObjectKind::{Generated, Kernel, Module};
        matches!(self.kind, Kernel { .. } | Module { .. } | Generated { .. })
    }

    /// The name in a report's "Shared Object" column.
    pub fn short_name(&self) -> Name {
        let base = self.path.base_name();
        match self.kind {
            ObjectKind::Kernel { .. } if memchr::memmem::find(base, b"vmlinux").is_some() => {
                "[kernel.vmlinux]".into()
            }
            ObjectKind::Module { .. } if !base.starts_with(b"[") => {
                let stem = &base[..memchr::memmem::rfind(base, b".ko").unwrap_or(base.len())];
                let stem = stem.iter().map(|&b| if b == b'-' { b'_' } else { b });
                let name: Vec<u8> = (*b"[").into_iter().chain(stem).chain(*b"]").collect();
                name.as_slice().into()
            }
            ObjectKind::Jit(ref image) => format!("[JIT] tid {}", image.pid).into(),
            _ => base.into(),
        }
    }
}
