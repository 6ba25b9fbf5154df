//! Interleaves a function's instructions with the source lines that they came from.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::sources::SourceFile;
use super::{Line, LineKind};
use crate::base::escape;
use crate::model::Weight;
use crate::symbols::{Frame, Resolved};

type Costs<K, V> = IndexMap<K, V, FxBuildHasher>;

pub(super) struct Listing<'a> {
    /// One place for each instruction.
    pub resolved: &'a Resolved,
    /// One for each of `resolved.files`.
    pub files: &'a [Option<Arc<SourceFile>>],
    pub full_paths: bool,
}

impl Listing<'_> {
    /// `instructions`, with a source line before each that comes from elsewhere than the last.
    /// Inlined code gets one for each level of its chain that changed, outermost first.
    pub fn interleave(&self, instructions: Vec<Line>) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut shown: &[Frame] = &[];
        for (index, instruction) in instructions.into_iter().enumerate() {
            let chain = self.resolved.frames_of(index);
            if chain.iter().any(|frame| line_of(frame).is_some()) {
                let pairs = chain.iter().rev().zip(shown.iter().rev());
                let same = pairs.take_while(|(new, old)| new == old).count();
                // Coming back from inlined code to the line that called it shows that line again.
                let same = same.min(chain.len() - usize::from(chain.len() < shown.len()));
                let changed = chain.iter().rev().enumerate().skip(same);
                lines.extend(
                    changed.map(|(depth, frame)| self.source_line(frame, depth, Weight::default())),
                );
                shown = chain;
            }
            lines.push(instruction);
        }
        lines
    }

    /// The function's own lines by cost, each followed by the inlined lines within it.
    /// An instruction with no line stands for itself.
    pub fn hottest(&self, instructions: &[Line]) -> Vec<Line> {
        let key = |frame: &Frame| (frame.symbol, frame.source);
        let mut own: Costs<_, (Line, Costs<_, Line>)> = Costs::default();
        for (index, instruction) in instructions.iter().enumerate() {
            if instruction.weight.samples == 0 {
                continue;
            }
            let chain = self.resolved.frames_of(index);
            let Some(outer) = chain.last().filter(|outer| line_of(outer).is_some()) else {
                own.insert(Err(index), (instruction.clone(), Costs::default()));
                continue;
            };
            let new = |frame, depth| self.source_line(frame, depth, Weight::default());
            let (line, inlined) = own
                .entry(Ok(key(outer)))
                .or_insert_with(|| (new(outer, 0), Costs::default()));
            line.weight += instruction.weight;
            if let [inner, _, ..] = chain {
                inlined
                    .entry(key(inner))
                    .or_insert_with(|| new(inner, 1))
                    .weight += instruction.weight;
            }
        }
        own.sort_by_key(|_, (line, _)| Reverse(line.weight.period));
        let with_inlined = |(line, mut inlined): (Line, Costs<_, Line>)| {
            inlined.sort_by_key(|_, line| Reverse(line.weight.period));
            std::iter::once(line).chain(inlined.into_values())
        };
        own.into_values().flat_map(with_inlined).collect()
    }

    fn source_line(&self, frame: &Frame, depth: usize, weight: Weight) -> Line {
        let mut parts = Vec::new();
        if depth > 0 {
            parts.push(format!(
                "{} (inlined)",
                self.resolved.symbols[frame.symbol as usize].name
            ));
        }
        if let Some((file, line)) = line_of(frame) {
            let path = &self.resolved.files[file];
            let name = if self.full_paths {
                path
            } else {
                path.base_name()
            };
            parts.push(format!("{}:{line}", escape(name)));
            parts.extend(self.files[file].as_ref().and_then(|file| file.line(line)));
        }
        Line {
            kind: LineKind::Source { depth },
            weight,
            text: parts.join("  "),
        }
    }
}

/// Line 0 is a compiler's way to say that there is none.
fn line_of(frame: &Frame) -> Option<(usize, u32)> {
    let source = frame.source.filter(|source| source.line != 0)?;
    Some((source.file as usize, source.line))
}
