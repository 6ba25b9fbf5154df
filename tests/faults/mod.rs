//! Cut, corrupt, contrived and changing input, which must never crash, hang or mislead a reader.

mod memory;
mod mutants;
pub mod parsers;
mod refusals;
mod salvage;
mod seeds;
mod shrinking;

use std::path::PathBuf;

use crate::support::testdata;

/// The files of a folder of `testdata` whose names end in `suffix`, sorted.
fn fixtures(folder: &str, suffix: &str) -> Vec<PathBuf> {
    let entries = testdata(folder).read_dir().into_iter().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_str().unwrap().ends_with(suffix));
    paths.sort();
    paths
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(testdata("recordings").join(name)).unwrap()
}
