//! A flame graph in one SVG file: a finished picture, and a script that redraws it from a deeper tree.

mod boxes;
mod colours;
mod picture;

use std::io::{self, Write};

use serde_json::json;

use super::json::Object;
use super::stacks::Stacks;
use super::units::samples_noun;
use crate::analysis::diff::{Bar, Change};
use crate::model::Profile;
use boxes::{Boxes, Cell};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");
/// A change within this is drawn faintly.
const NOISE: Bar = Bar(2.0);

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
    profile: &'a Profile,
    options: &'a Options,
    boxes: Boxes,
}

pub fn write(out: &mut dyn Write, profile: &Profile, options: &Options) -> io::Result<()> {
    let graph = Graph {
        profile,
        options,
        boxes: Boxes::new(&Stacks::new(profile), options),
    };
    let mut text = Vec::new();
    graph.draw(&mut text)?;
    text.extend_from_slice(br#"<script id="data" type="application/json">"#);
    // These bytes occur only in strings, where JSON has another way to write them.
    for byte in graph.data()? {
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
    fn data(&self) -> io::Result<Vec<u8>> {
        let (cells, labels) = (
            || self.boxes.layout.cells.iter(),
            || self.boxes.labels.iter(),
        );
        let periods = cells().flat_map(|cell| [cell.weight.period, cell.label.1.period]);
        // With a fixed period, this makes the numbers as short as counts of samples.
        let scale = periods.fold(0, greatest_common_divisor).max(1);
        let settings = json!({
            "row": picture::ROW, "top": self.top(), "margin": picture::MARGIN,
            "character": picture::CHARACTER, "hangs": self.options.reverse,
            "units": self.units(), "counted": samples_noun(self.profile, ["sample", "stack"]),
            "scale": scale, "palette": colours::PALETTE.as_flattened(),
            "partial": self.boxes.is_partial,
        });
        let mut text = Vec::new();
        let mut data = Object::begin(&mut text);
        data.field("settings", settings)?
            .list("names", labels().map(|it| &it.name))?;
        data.new_line()
            .list("places", labels().map(|it| &it.place))?;
        data.new_line().list("depth", cells().map(|it| it.depth))?;
        data.new_line()
            .list("label", cells().map(|it| it.label.0))?;
        data.new_line()
            .list("colour", cells().map(|it| self.colour(it)))?;
        data.new_line()
            .list("period", cells().map(|it| it.weight.period / scale))?;
        data.new_line()
            .list("samples", cells().map(|it| it.weight.samples))?;
        if self.options.is_differential() {
            data.new_line()
                .list("old", cells().map(|it| it.label.1.period / scale))?;
        }
        data.end()?;
        Ok(text)
    }

    fn colour(&self, cell: &Cell) -> usize {
        let ((label, before), after) = (cell.label, cell.weight);
        match self.options.is_differential() {
            true => colours::of_change(Change {
                before,
                after,
                bar: if self.profile.lacks_sample_counts() {
                    Bar::NONE
                } else {
                    NOISE
                },
            }),
            false => colours::of_label(&self.boxes.labels[label]),
        }
    }
}

fn greatest_common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
