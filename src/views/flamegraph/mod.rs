//! A flame graph in one SVG file: a finished picture, and a script that redraws it from a deeper tree.

mod boxes;
mod colours;
mod picture;

use std::io::{self, Write};

use serde_json::json;

use super::text::{write_decimal, write_json_text, write_list};
use crate::analysis::merged::Merged;
use boxes::{Boxes, Cell, Cost};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub title: Option<String>,
    /// Merge stacks from their sampled ends.
    pub reverse: bool,
    /// This many recordings come first and are not drawn. Colours say how the others differ.
    pub baselines: usize,
}

impl Options {
    fn is_differential(&self) -> bool {
        self.baselines > 0
    }
}

struct Graph<'a> {
    merged: &'a Merged,
    options: &'a Options,
    boxes: Boxes,
}

pub fn write(out: &mut dyn Write, merged: &Merged, options: &Options) -> io::Result<()> {
    let graph = Graph {
        merged,
        options,
        boxes: Boxes::new(merged, options),
    };
    let mut text = Vec::new();
    graph.draw(&mut text)?;
    text.extend_from_slice(br#"<script id="data" type="application/json">"#);
    // These bytes occur only in strings, where JSON has another way to write them.
    for byte in graph.data() {
        match byte {
            b'<' | b'>' | b'&' => write!(text, "\\u{byte:04x}")?,
            _ => text.push(byte),
        }
    }
    write!(
        text,
        "</script>\n<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>\n"
    )?;
    out.write_all(&text)
}

impl Graph<'_> {
    /// What the script draws from: a list for each property of the boxes.
    fn data(&self) -> Vec<u8> {
        let Boxes { cells, labels, .. } = &self.boxes;
        let periods = cells
            .iter()
            .flat_map(|cell| [cell.cost.new.period, cell.cost.old.period]);
        // With a fixed period, this makes the numbers as short as counts of samples.
        let scale = periods.fold(0, greatest_common_divisor).max(1);
        let settings = json!({
            "row": picture::ROW, "top": self.top(), "margin": picture::MARGIN,
            "character": picture::CHARACTER, "hangs": self.options.reverse,
            "time": self.merged.counts_time, "scale": scale, "palette": colours::PALETTE.as_flattened(),
            "partial": self.boxes.is_partial,
        });
        let mut text = format!(r#"{{"settings":{settings},"names":"#).into_bytes();
        write_list(&mut text, labels, |text, label| {
            write_json_text(text, &label.name)
        });
        text.extend_from_slice(b",\n\"places\":");
        write_list(&mut text, labels, |text, label| {
            write_json_text(text, &label.place)
        });
        let mut column = |name: &str, value: &dyn Fn(&Cell) -> u64| {
            let _ = write!(text, ",\n\"{name}\":");
            write_list(&mut text, cells, |text, cell| {
                write_decimal(text, value(cell), 0)
            });
        };
        column("depth", &|cell| cell.depth as u64);
        column("label", &|cell| cell.label as u64);
        column("colour", &|cell| self.colour(cell) as u64);
        column("period", &|cell| cell.cost.new.period / scale);
        column("samples", &|cell| cell.cost.new.samples);
        if self.options.is_differential() {
            column("old", &|cell| cell.cost.old.period / scale);
        }
        text.push(b'}');
        text
    }

    fn colour(&self, cell: &Cell) -> usize {
        let Cost { old, new } = cell.cost;
        match self.options.is_differential() {
            true => colours::of_change(old, new),
            false => colours::of_label(&self.boxes.labels[cell.label]),
        }
    }
}

fn greatest_common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
