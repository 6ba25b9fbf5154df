//! The vocabulary that every other layer shares.

mod arch;
mod cpu_set;
mod hex;
mod identity;
#[doc(hidden)]
mod jit_image;
mod mode;
mod name;
mod object;
#[doc(hidden)]
pub mod parallel;
mod runtime;
mod sharded;
mod stop_reason;

pub use arch::Arch;
pub use cpu_set::{CpuSet, CpuSetError};
pub(crate) use hex::hex_digits;
pub use identity::{BuildId, Digest, Identity, Version};
#[doc(hidden)]
pub use jit_image::{JitFile, JitImage, JitRecords};
pub use mode::CpuMode;
pub(crate) use name::listed;
pub(crate) use name::write_escaped;
pub use name::{Name, escape};
pub use object::{ObjectId, ObjectKey, ObjectKind};
pub use runtime::{Runtime, RuntimeFrame, RuntimeLocation};
pub(crate) use sharded::Sharded;
pub use stop_reason::StopReason;

/// Declares a `u32` handle into a table.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(#[doc(hidden)] pub u32);

        impl $name {
            /// The position in the table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use handle;

/// A set that numbers its members in order of insertion.
pub(crate) type Interner<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
