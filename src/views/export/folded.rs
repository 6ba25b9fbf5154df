//! One line for each stack: its command and frames from the root, then its period.

use std::io::{self, Write};

use crate::analysis::PrefixTree;
use crate::base::Interner;
use crate::views::stacks::Stacks;
use crate::views::text::write_decimal;

const BUFFER: usize = 256 << 10;

pub(super) fn write(out: &mut dyn Write, stacks: &Stacks) -> io::Result<()> {
    let mut words = Interner::default();
    let mut number = |word: String| words.insert_full(word).0 as u32;
    let threads = stacks.threads.iter();
    let comms: Vec<Option<u32>> = threads
        .map(|thread| Some(number(command(&thread.comm?.text()))))
        .collect();
    let functions = stacks.code.functions().iter();
    let frames: Vec<u32> = functions
        .map(|function| number(frame(&function.text())))
        .collect();
    let words: Vec<String> = words.into_iter().collect();

    let (mut tree, mut periods) = (PrefixTree::default(), Vec::<u64>::new());
    for (entry, thread) in stacks.entries() {
        let frames = stacks.functions_of(entry).map(|it| frames[it.index()]);
        let node = tree.insert(comms[thread].into_iter().chain(frames));
        periods.resize(tree.node_count(), 0);
        periods[node] = periods[node].saturating_add(entry.weight.period);
    }

    let (mut text, mut line, mut ends) = (Vec::new(), Vec::new(), vec![0]);
    for (node, depth) in tree.walk(&words, |_| true) {
        ends.truncate(depth);
        line.truncate(ends[depth - 1]);
        line.extend((depth > 1).then_some(b';'));
        line.extend_from_slice(words[tree.label(node)].as_bytes());
        ends.push(line.len());
        if periods[node] > 0 {
            text.extend_from_slice(&line);
            text.push(b' ');
            write_decimal(&mut text, periods[node], 0);
            text.push(b'\n');
        }
        if text.len() > BUFFER {
            out.write_all(&text)?;
            text.clear();
        }
    }
    out.write_all(&text)
}

/// Without spaces, as other collapsers write it. That also keeps a line from starting a comment.
fn command(comm: &str) -> String {
    frame(comm).replace(' ', "_")
}

fn frame(name: &str) -> String {
    let name = name.trim().replace(';', ":");
    // Readers would take a last word that is a number for the first count of a differential line.
    match name.rsplit_once(' ') {
        Some((start, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}_{last}")
        }
        _ => name,
    }
}
