//! The methods that are active in a compiled frame, and their lines.
//!
//! A PcDesc has them for each call, and with `-XX:+DebugNonSafepoints` for every instruction. Without
//! that, the nearest PcDesc may be of any other code, so an instruction gets only the methods that
//! its whole loop is in, and no line of its own.

use super::blobs::{Blob, BlobKind};
use super::compiled::{Compiled, is_poll};
use super::{Reader, compressed, loops};
use crate::base::{Arch, RuntimeFrame};
use crate::unwind::Frame;

const MAX_INLINED: usize = 256;
/// A scope starts with three numbers: its caller's offset, its method and its bytecode.
const SCOPE_BYTES: u64 = 15;

/// Methods, outermost first, each with the index of its bytecode if that is known.
type Chain = Vec<(u64, Option<u32>)>;

impl Reader {
    /// Innermost first.
    pub(super) fn compiled_frames(
        &mut self,
        blob: &mut Blob,
        frame: Frame,
        time: u64,
    ) -> Option<Vec<RuntimeFrame>> {
        let offset = frame.address.checked_sub(blob.header.code.start)?;
        let lacks_scope = frame.exact && !self.structs.describes_all_code;
        if lacks_scope {
            self.load_code(blob)?;
        }
        let BlobKind::Compiled(compiled) = &mut blob.kind else {
            return None;
        };
        let scope = match frame.exact {
            false => compiled.scope_at(offset),
            true if lacks_scope => {
                self.has_missed_scopes |= !compiled.pcs.is_empty();
                return self.frames_of_loop(compiled, &blob.code, offset as u32, time);
            }
            // Each PcDesc ends a run of instructions.
            true => (compiled
                .pcs
                .get(compiled.pcs.partition_point(|it| u64::from(it.0) <= offset)))
            .map(|it| it.1),
        };
        let chain = self.chain(compiled, scope.unwrap_or(0))?;
        self.frames(&chain, time)
    }

    fn frames_of_loop(
        &mut self,
        compiled: &mut Compiled,
        code: &[u8],
        offset: u32,
        time: u64,
    ) -> Option<Vec<RuntimeFrame>> {
        let mut all = compiled.loops.take().unwrap_or_else(|| {
            let polls = compiled
                .pcs
                .iter()
                .map(|it| it.0)
                .filter(|&at| is_poll(code, at.into()));
            let polls = Vec::from_iter(polls.filter(|_| Arch::host() == Arch::X86_64));
            let found = loops::loops(code, &polls);
            self.cached_bytes += found.iter().map(|it| size_of_val(&it[..])).sum::<usize>();
            found.into_iter().map(|it| (it, None)).collect()
        });
        let frames = match all
            .iter_mut()
            .find(|(body, _)| body.binary_search(&offset).is_ok())
        {
            Some((_, Some(frames))) => Some(frames.clone()),
            Some((body, frames)) => {
                *frames = self
                    .common_chain(compiled, body)
                    .and_then(|it| self.frames(&it, time));
                frames.clone()
            }
            None => self.frames(&[(compiled.method, None)], time),
        };
        compiled.loops = Some(all);
        frames
    }

    /// What all the PcDescs in a loop agree on.
    fn common_chain(&self, compiled: &Compiled, body: &[u32]) -> Option<Chain> {
        let inside = compiled
            .pcs
            .iter()
            .filter(|it| body.binary_search(&it.0).is_ok());
        let mut common: Option<Chain> = None;
        for &(_, scope) in inside {
            let chain = self.chain(compiled, scope)?;
            let common = common.get_or_insert_with(|| chain.clone());
            let same = common
                .iter()
                .zip(&chain)
                .take_while(|(a, b)| a == b)
                .count();
            let has_method = common
                .get(same)
                .zip(chain.get(same))
                .is_some_and(|(a, b)| a.0 == b.0);
            common.truncate(same + usize::from(has_method));
            common.last_mut()?.1 = None;
            if common.len() == 1 {
                break;
            }
        }
        common
    }

    /// Zero stands for no scope.
    fn chain(&self, compiled: &Compiled, mut scope: u32) -> Option<Chain> {
        let mut chain = Vec::from_iter((scope == 0).then_some((compiled.method, None)));
        while scope != 0 && chain.len() < MAX_INLINED {
            let bytes = self
                .memory
                .bytes(compiled.scopes.checked_add(scope.into())?, SCOPE_BYTES)?;
            let mut rest = &bytes[..];
            let [caller, index, bytecode] =
                [(); 3].map(|()| compressed::number(&mut rest, self.structs.version));
            let slot = compiled
                .metadata
                .checked_add(8 * u64::from(index?.checked_sub(1)?))?;
            // Zero stands for the entry to the method, before its first bytecode.
            chain.push((self.memory.word(slot)?, Some(bytecode?.saturating_sub(1))));
            scope = caller?;
        }
        chain.reverse();
        (scope == 0 && chain[0].0 == compiled.method).then_some(chain)
    }

    fn frames(&mut self, chain: &[(u64, Option<u32>)], time: u64) -> Option<Vec<RuntimeFrame>> {
        let frame = |&(method, bytecode): &_| Some(self.method(method, time)?.frame(bytecode));
        chain.iter().rev().map(frame).collect()
    }
}
