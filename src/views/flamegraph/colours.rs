//! Which colour a box gets, as an index into the flattened palette.

use super::boxes::Label;
use crate::analysis::diff::Change;
use crate::views::stacks::Kind;

const SHADES: usize = 5;
const PLAIN: usize = Kind::ALL.len();
const GREW: usize = PLAIN + 1;
const SHRANK: usize = PLAIN + 2;
/// A smaller change, as a part of the larger cost, counts as none.
const LEAST_CHANGE: f64 = 0.02;

/// A row for each [`Kind`], then [`PLAIN`], [`GREW`] and [`SHRANK`].
pub(super) const PALETTE: [[&str; SHADES]; 11] = [
    ["#f9b05c", "#f79d54", "#f58d5e", "#fbbd63", "#f4a272"],
    ["#fbe6a2", "#f9df8f", "#fcebb3", "#f7e29b", "#fde196"],
    ["#c3aaf0", "#b79eea", "#ceb4f2", "#bca9ec", "#c9a5ea"],
    ["#8fd694", "#7ccd8b", "#a2dc91", "#86d3a0", "#97d47f"],
    ["#7fd6d2", "#6fcdcb", "#90dcd4", "#7ad1dc", "#88d8c8"],
    ["#f2a6c9", "#ee98c0", "#f5b3d1", "#eda2d2", "#f4a0bb"],
    ["#7fbcf2"; SHADES],
    ["#a3a9b3"; SHADES],
    ["#dde1e7"; SHADES],
    ["#f6dcd8", "#f8c0b6", "#f7a193", "#f48272", "#ef6455"],
    ["#d6e4f4", "#b7d3f2", "#97c0ee", "#76abe9", "#5697e3"],
];

/// Neighbours differ in shade, and a function has the same one in every graph.
pub(super) fn of_label(label: &Label) -> usize {
    let shade = crc32fast::hash(label.name.as_bytes()) as usize % SHADES;
    label.kind.map_or(PLAIN, |kind| kind as usize) * SHADES + shade
}

/// Deeper for a larger change, but faint where so few samples could differ that much by chance.
pub(super) fn of_change(costs: Change) -> usize {
    let (before, after) = (costs.before.period as f64, costs.after.period as f64);
    let change = (after - before).abs() / after.max(before).max(1.0);
    let shade = match (after - before).abs() {
        _ if change < LEAST_CHANGE => return PLAIN * SHADES,
        difference if difference < costs.noise() => 0,
        _ => [0.0, 0.15, 0.3, 0.5]
            .iter()
            .filter(|&&step| change >= step)
            .count(),
    };
    (if after > before { GREW } else { SHRANK }) * SHADES + shade
}

/// The colours that these labels get, with what each means.
pub(super) fn legend<'a>(
    labels: impl Iterator<Item = &'a Label> + Clone,
) -> Vec<(&'static str, &'static str)> {
    let is_used = |kind: &Kind| labels.clone().any(|label| label.kind == Some(*kind));
    let kinds = Kind::ALL.into_iter().filter(is_used);
    kinds
        .map(|kind| (PALETTE[kind as usize][0], kind.name()))
        .collect()
}

pub(super) const CHANGE_LEGEND: [(&str, &str); 3] = [
    (PALETTE[SHRANK][3], "less"),
    (PALETTE[PLAIN][0], "same"),
    (PALETTE[GREW][3], "more"),
];
