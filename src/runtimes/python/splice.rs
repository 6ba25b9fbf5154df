//! Puts each Python frame at its place among the native frames of its sample.
//!
//! From 3.11, each run of frames has an *anchor*: the address of a variable in the native frame that
//! runs it. Before that, each frame has one native frame, and they are counted off.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::code::OBJECT;
use super::{Calls, Code, Interpreter};
use crate::base::{Runtime, RuntimeLocation};
use crate::format::StackPart;
use crate::runtimes::Locations;

const MISSING: &[u8] = b"[frames missing]";
const UNKNOWN: &[u8] = b"[unknown function]";
/// A full cache starts again.
const MAX_CACHED: usize = 100_000;

#[derive(Clone, Debug)]
pub struct PythonFrame {
    /// `None` for the frame that marks a call from native code.
    pub code: Option<Arc<Code>>,
    pub position: i32,
    /// Not zero in the outermost frame of a run.
    pub anchor: u64,
}

/// What was read of a thread at one instant.
#[derive(Clone)]
pub struct PythonStack {
    pub interpreter: Arc<Interpreter>,
    /// What was added to the addresses in its file.
    pub bias: u64,
    /// Innermost first.
    pub frames: Vec<PythonFrame>,
    /// There are more frames than could be read.
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct NativeFrame {
    /// For a caller, an address in its call.
    pub address: u64,
    pub sp: Option<u64>,
    pub is_generated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Eval,
    Interpreter,
    Other,
}

/// What one worker keeps between samples.
#[derive(Default)]
pub struct Splicer {
    /// By a code's key and a position. `None` for a frame that Python itself hides.
    numbers: FxHashMap<(u64, i32), Option<u32>>,
    roles: Vec<Role>,
    /// For each run that has a place: its native frame, and where its Python frames end.
    places: Vec<(usize, usize)>,
}

impl Splicer {
    /// Appends the parts of a stack whose `native` frames reach its root if `is_whole`. `None` if the
    /// two stacks do not fit together, as when Python's was read in the middle of a change.
    pub fn splice(
        &mut self,
        stack: &PythonStack,
        (native, is_whole): (&[NativeFrame], bool),
        locations: &Locations,
        parts: &mut Vec<StackPart>,
    ) -> Option<()> {
        self.assign_roles(stack, native);
        // Every stack of a thread keeps the same root.
        if let Some(root) = self.roles.last_mut().filter(|_| is_whole) {
            *root = Role::Other;
        }
        self.places.clear();
        match stack.interpreter.layout.calls {
            Calls::OneEach => self.count_off(stack, is_whole),
            _ => self.place_by_anchors(stack, native, is_whole)?,
        }
        let missing = || {
            let location = RuntimeLocation::named(Runtime::Python, OBJECT, MISSING);
            locations.number(location).map(StackPart::Location)
        };
        let evals = |from: usize, roles: &[Role]| {
            Vec::from_iter((from..roles.len()).filter(|&at| roles[at] == Role::Eval))
        };
        let (mut shown, mut named) = (0, 0);
        for index in 0..self.places.len() {
            let (at, end) = self.places[index];
            // The innermost may be on its way in or out, with no frame to run.
            let idle = self.roles[shown..at]
                .iter()
                .filter(|&&it| it == Role::Eval)
                .count();
            self.put_native(shown..at, parts);
            if idle > usize::from(index == 0) {
                parts.push(missing()?);
            }
            self.put_python(stack, named..end, locations, parts)?;
            parts.push(StackPart::Interpreter(1));
            (shown, named) = (at + 1, end);
        }
        let mut is_incomplete = stack.is_cut;
        if named < stack.frames.len() {
            // These are in order, and outside the frames so far. What lies between them has no place.
            let evals = evals(shown, &self.roles);
            let first = evals.first().copied().unwrap_or(native.len());
            let end = evals
                .last()
                .filter(|_| is_whole)
                .map_or(native.len(), |last| last + 1);
            self.put_native(shown..first, parts);
            if evals.is_empty() {
                parts.push(missing()?);
            }
            self.put_python(stack, named..stack.frames.len(), locations, parts)?;
            parts.push(StackPart::Replaced((end - first) as u32));
            is_incomplete |= is_whole && self.roles[first..end].contains(&Role::Other);
            shown = end;
        }
        if is_incomplete {
            parts.push(missing()?);
        }
        self.put_native(shown..native.len(), parts);
        stack
            .frames
            .iter()
            .any(|frame| frame.code.is_some())
            .then_some(())
    }

    fn assign_roles(&mut self, stack: &PythonStack, native: &[NativeFrame]) {
        let Interpreter { eval, own_code, .. } = &*stack.interpreter;
        self.roles.clear();
        for frame in native {
            let address = frame.address.wrapping_sub(stack.bias);
            let is_trampoline = frame.is_generated && self.roles.last() == Some(&Role::Eval);
            self.roles.push(match () {
                _ if eval.iter().any(|part| part.contains(&address)) => Role::Eval,
                _ if own_code.contains(&address) || is_trampoline => Role::Interpreter,
                _ => Role::Other,
            });
        }
    }

    fn count_off(&mut self, stack: &PythonStack, is_whole: bool) {
        let evals = (0..self.roles.len()).filter(|&at| self.roles[at] == Role::Eval);
        let (Some(first), Some(last)) = (evals.clone().next(), evals.clone().next_back()) else {
            return;
        };
        // With one to spare, it may be either the innermost or the outermost that has no frame.
        let spare = evals.clone().count().wrapping_sub(stack.frames.len());
        let is_certain =
            spare == 0 || spare == 1 && !self.roles[first..last].contains(&Role::Other);
        if is_whole && !stack.is_cut && is_certain {
            self.places.extend(evals.skip(spare).zip(1..));
        }
    }

    fn place_by_anchors(
        &mut self,
        stack: &PythonStack,
        native: &[NativeFrame],
        is_whole: bool,
    ) -> Option<()> {
        let anchors = stack
            .frames
            .iter()
            .zip(1..)
            .filter(|(frame, _)| frame.anchor != 0);
        let mut frames = native.array_windows().enumerate();
        for (frame, end) in anchors {
            let holds = |(_, [own, caller]): &(usize, &[NativeFrame; 2])| {
                (own.sp.zip(caller.sp))
                    .is_some_and(|(start, end)| (start..end).contains(&frame.anchor))
            };
            match frames.find(holds) {
                Some((at, _)) if self.roles[at] != Role::Other => self.places.push((at, end)),
                None if !is_whole || native.iter().any(|it| it.sp.is_none()) => break,
                _ => return None,
            }
        }
        (stack.is_cut || stack.frames.last()?.anchor != 0).then_some(())
    }

    fn put_native(&self, frames: std::ops::Range<usize>, parts: &mut Vec<StackPart>) {
        parts.extend(self.roles[frames].iter().map(|role| match role {
            Role::Other => StackPart::Native(1),
            Role::Eval | Role::Interpreter => StackPart::Interpreter(1),
        }));
    }

    fn put_python(
        &mut self,
        stack: &PythonStack,
        frames: std::ops::Range<usize>,
        locations: &Locations,
        parts: &mut Vec<StackPart>,
    ) -> Option<()> {
        if self.numbers.len() > MAX_CACHED {
            self.numbers.clear();
        }
        for PythonFrame { code, position, .. } in &stack.frames[frames] {
            let Some(code) = code else { continue };
            let key = (code.key, *position);
            let number = match self.numbers.get(&key) {
                Some(&number) => number,
                None => match code.location(&stack.interpreter, stack.bias, *position) {
                    // From 3.13, a frame of this name and file checks what `__init__` returned.
                    Some(it) if *it.object == *b"__init__" => {
                        *self.numbers.entry(key).or_insert(None)
                    }
                    Some(it) => *self
                        .numbers
                        .entry(key)
                        .or_insert(Some(locations.number(it)?)),
                    None => Some(locations.number(RuntimeLocation::named(
                        Runtime::Python,
                        OBJECT,
                        UNKNOWN,
                    ))?),
                },
            };
            parts.extend(number.map(StackPart::Location));
        }
        Some(())
    }
}
