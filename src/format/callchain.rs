//! The `PERF_CONTEXT_*` markers in a callchain. Our recorder repeats the user marker at the end of
//! a chain to say why unwinding stopped, which perf ignores.

use super::bytes::{Words, Writer};
use crate::base::{CpuMode, StopReason};

const HYPERVISOR: u64 = -32i64 as u64;
const KERNEL: u64 = -128i64 as u64;
const USER: u64 = -512i64 as u64;
const USER_DEFERRED: u64 = -640i64 as u64;
const GUEST_KERNEL: u64 = -2176i64 as u64;
const GUEST_USER: u64 = -2560i64 as u64;
const LOWEST_MARKER: u64 = -4095i64 as u64;

/// Addresses between two markers: an instruction pointer, then return addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run<'a> {
    /// The privilege level at which they ran.
    pub mode: CpuMode,
    /// Innermost first.
    pub addresses: Words<'a>,
}

/// A sample's callchain, without the markers at its end.
#[derive(Clone, Copy, Debug)]
pub struct Callchain<'a> {
    words: Words<'a>,
    /// Why the user stack ends where it does.
    pub stop: StopReason,
    /// The cookie of the later record that holds the user frames.
    pub deferred: Option<u64>,
}

impl<'a> Callchain<'a> {
    /// Reads a [`Sample::callchain`](super::Sample::callchain).
    #[inline]
    pub fn new(words: Words<'a>) -> Self {
        let mut chain = Self {
            words,
            stop: StopReason::Complete,
            deferred: None,
        };
        let len = words.len();
        if len >= 2 && words.get(len - 2) == Some(USER_DEFERRED) {
            chain.deferred = words.get(len - 1);
            chain.words = words.split_at(len - 2).0;
        } else if words.get(len.wrapping_sub(1)) == Some(USER) {
            let marks = words.iter().rev().take_while(|&word| word == USER).count();
            chain.words = words.split_at(len - marks).0;
            // The kernel itself ends a chain in one marker when it has no user frames to add.
            if chain.words.iter().any(|word| word == USER) {
                chain.stop = *StopReason::ALL.get(marks).unwrap_or(&StopReason::BadFrame);
            }
        }
        chain
    }

    /// The runs of addresses, leaf first. Those before any marker ran in `mode`.
    #[inline]
    pub fn runs(&self, mut mode: CpuMode) -> impl Iterator<Item = Run<'a>> + use<'a> {
        let mut rest = self.words;
        std::iter::from_fn(move || {
            while let marker @ LOWEST_MARKER.. = rest.get(0)? {
                mode = match marker {
                    HYPERVISOR => CpuMode::Hypervisor,
                    KERNEL => CpuMode::Kernel,
                    USER => CpuMode::User,
                    GUEST_KERNEL => CpuMode::GuestKernel,
                    GUEST_USER => CpuMode::GuestUser,
                    _ => CpuMode::Unknown,
                };
                rest = rest.split_at(1).1;
            }
            let len = rest.iter().position(|word| word >= LOWEST_MARKER);
            let addresses;
            (addresses, rest) = rest.split_at(len.unwrap_or(rest.len()));
            Some(Run { mode, addresses })
        })
    }

    /// Appends a chain that has only these addresses in the kernel.
    pub(crate) fn encode_kernel_frames(addresses: &[u64], w: &mut Writer) {
        let marker = (!addresses.is_empty()).then_some(&KERNEL);
        let words = marker.into_iter().chain(addresses);
        words.fold(w, |w, &word| w.u64(word));
    }

    /// Appends the words of `self` that precede its user frames, then `frames` and `stop`.
    /// Each frame is an address, and whether it is an exact instruction pointer.
    #[doc(hidden)]
    pub fn encode_with_user_frames(
        &self,
        frames: impl IntoIterator<Item = (u64, bool)>,
        stop: StopReason,
        w: &mut Writer,
    ) {
        let user = self.words.iter().position(|word| word == USER);
        w.words(self.words.split_at(user.unwrap_or(self.words.len())).0);
        let mut any = false;
        for (address, exact) in frames {
            if exact || !any {
                w.u64(USER);
            }
            // An address in the markers' range would change the meaning of what follows.
            w.u64(address.min(LOWEST_MARKER - 1));
            any = true;
        }
        for _ in 0..if any { stop as usize } else { 0 } {
            w.u64(USER);
        }
    }
}
