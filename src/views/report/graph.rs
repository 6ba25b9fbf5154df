//! A row's call tree as text.

use std::io::Write;

use crate::analysis::{CallTree, Direction, Hist, Node, SortKey, Threshold};
use crate::model::{FunctionKind, Profile, Weight};
use crate::views::text::{pad, write_percent};

const MARGIN: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphMode {
    /// A tree, with shares of the event's total.
    Graph,
    /// A tree, with shares of each node's parent.
    Fractal,
    /// Each chain in full, a frame to a line.
    Flat,
    /// Each chain in full, on one line.
    Folded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphValue {
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphStyle {
    pub mode: GraphMode,
    pub min_percent: f64,
    /// The most chains to show for a row; zero for all.
    pub limit: usize,
    pub direction: Direction,
    pub value: GraphValue,
}

impl GraphStyle {
    pub fn threshold(&self) -> Threshold {
        match self.mode {
            GraphMode::Fractal => Threshold::OfParent(self.min_percent),
            _ => Threshold::OfTotal(self.min_percent),
        }
    }

    /// Whether a row with this share can have any tree.
    pub(super) fn may_show(&self, percent: f64) -> bool {
        self.mode == GraphMode::Fractal || percent >= self.min_percent
    }
}

pub(super) struct GraphWriter<'a> {
    pub profile: &'a Profile,
    pub hist: &'a Hist,
    pub row: usize,
    pub style: GraphStyle,
    pub colour: bool,
}

/// A run of nodes without a fork, while its descendants are being written.
struct Run {
    /// The depth of its children.
    depth: u32,
    weight: Weight,
    /// The length of the prefix of its children's lines.
    prefix: usize,
}

impl GraphWriter<'_> {
    pub fn write(&self, tree: &CallTree, out: &mut Vec<u8>) {
        match self.style.mode {
            _ if tree.nodes.is_empty() => {}
            GraphMode::Graph | GraphMode::Fractal => self.write_tree(tree, out),
            GraphMode::Flat | GraphMode::Folded => self.write_chains(tree, out),
        }
    }

    fn write_tree(&self, tree: &CallTree, out: &mut Vec<u8>) {
        let (nodes, last) = (&tree.nodes, tree.last_siblings());
        let run_at = |start: usize| {
            let follows =
                |pair: &[Node]| pair[1].depth > pair[0].depth && pair[1].weight == pair[0].weight;
            &nodes[start
                ..=start
                    + nodes[start..]
                        .windows(2)
                        .take_while(|pair| follows(pair))
                        .count()]
        };
        let (mut prefix, mut next) = (vec![b' '; MARGIN], 0);
        // A lone root has no share to show.
        if nodes[0].weight == tree.weight {
            next = run_at(0).len();
            for node in &run_at(0)[usize::from(self.repeats_row(&nodes[0]))..] {
                out.extend_from_slice(&prefix);
                if prefix.len() == MARGIN {
                    out.extend_from_slice(b"|\n            ---");
                    pad(&mut prefix, 3);
                }
                self.write_name(node, b"\n", out);
            }
        }
        let mut runs = vec![Run {
            depth: next as u32,
            weight: tree.weight,
            prefix: prefix.len(),
        }];
        let mut ends = 0;
        while next < nodes.len() && (self.style.limit == 0 || ends < self.style.limit) {
            let run = run_at(next);
            while runs.pop_if(|parent| parent.depth > run[0].depth).is_some() {}
            let Some(parent) = runs.last() else { break };
            prefix.truncate(parent.prefix);
            let bar = if last[next] { b' ' } else { b'|' };
            for part in [&prefix, &b"|          \n"[..], &prefix, &[bar, b'-', b'-']] {
                out.extend_from_slice(part);
            }
            self.write_value(run[0].weight, parent.weight, out);
            out.extend_from_slice(b"--");
            self.write_name(&run[0], b"\n", out);
            prefix.push(bar);
            pad(&mut prefix, 10);
            for node in &run[1..] {
                out.extend_from_slice(&prefix);
                self.write_name(node, b"\n", out);
            }
            next += run.len();
            let depth = run[0].depth + run.len() as u32;
            ends += usize::from(nodes.get(next).is_none_or(|node| node.depth < depth));
            runs.push(Run {
                depth,
                weight: run[0].weight,
                prefix: prefix.len(),
            });
        }
        out.push(b'\n');
    }

    /// Whether the row's first column has just named this node.
    fn repeats_row(&self, node: &Node) -> bool {
        let function = self.profile.code().frame(node.frame).function;
        self.hist.options.keys.first() == Some(&SortKey::SYMBOL)
            && self.hist.value(self.row, 0) == u64::from(function.0)
    }

    fn write_chains(&self, tree: &CallTree, out: &mut Vec<u8>) {
        let (mut trail, mut parents) = (Vec::new(), Vec::new());
        for (index, node) in tree.nodes.iter().enumerate() {
            trail.truncate(node.depth as usize);
            parents.push(trail.last().copied());
            trail.push(index);
        }
        let ending = |index: &usize| tree.nodes[*index].ending;
        let shown = |index: &usize| {
            ending(index).samples > 0
                && self.hist.total.percent(ending(index).period) >= self.style.min_percent
        };
        let mut ends: Vec<usize> = (0..tree.nodes.len()).filter(shown).collect();
        ends.sort_by_key(|index| std::cmp::Reverse(ending(index).period));
        ends.truncate(if self.style.limit == 0 {
            usize::MAX
        } else {
            self.style.limit
        });
        for end in ends {
            let chain: Vec<usize> =
                std::iter::successors(Some(end), |&index| parents[index]).collect();
            let flat = self.style.mode == GraphMode::Flat;
            pad(out, if flat { MARGIN - 1 } else { 0 });
            self.write_value(ending(&end), tree.weight, out);
            out.push(if flat { b'\n' } else { b' ' });
            for &index in chain.iter().rev() {
                pad(out, if flat { MARGIN + 4 } else { 0 });
                self.write_name(
                    &tree.nodes[index],
                    if flat || index == end { b"\n" } else { b";" },
                    out,
                );
            }
            out.extend(flat.then_some(b'\n'));
        }
    }

    fn write_value(&self, weight: Weight, parent: Weight, out: &mut Vec<u8>) {
        let whole = if self.style.mode == GraphMode::Fractal {
            parent
        } else {
            self.hist.total
        };
        match self.style.value {
            GraphValue::Percent => write_percent(out, whole.percent(weight.period), 0, self.colour),
            GraphValue::Period => _ = write!(out, "{}", weight.period),
            GraphValue::Count => _ = write!(out, "{}", weight.samples),
        }
    }

    fn write_name(&self, node: &Node, end: &[u8], out: &mut Vec<u8>) {
        let (code, start) = (self.profile.code(), out.len());
        let frame = code.frame(node.frame);
        let function = code.function(frame.function);
        let _ = match (function.kind, frame.source, self.hist.options.nodes_by_line) {
            (FunctionKind::Address, ..) => write!(out, "{:#x}", function.start),
            (_, Some(source), true) => {
                write!(out, "{} {}", function.text(), code.line(source, false))
            }
            (FunctionKind::Named, None, true) => {
                out.write_all(code.site(frame.location).as_bytes())
            }
            _ => out.write_all(function.text().as_bytes()),
        };
        if function.kind == FunctionKind::Inlined {
            out.extend_from_slice(b" (inlined)");
        }
        if self.style.mode == GraphMode::Folded {
            out[start..]
                .iter_mut()
                .filter(|byte| **byte == b';')
                .for_each(|byte| *byte = b':');
        }
        out.extend_from_slice(end);
    }
}
