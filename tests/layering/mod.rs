//! Each layer imports only from the layers before it.

use std::path::{Path, PathBuf};

const LAYERS: [&str; 15] = [
    "base", "format", "sys", "events", "binary", "session", "unwind", "runtimes", "symbols",
    "model", "profile", "analysis", "capture", "views", "cli",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

#[test]
fn the_library_is_these_layers() {
    let root = std::fs::read_to_string(source().join("lib.rs")).unwrap();
    let declared: Vec<&str> = root
        .lines()
        .filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'))
        .collect();
    assert_eq!(declared, LAYERS);
}

#[test]
fn no_layer_imports_a_later_one() {
    for (rank, layer) in LAYERS.iter().enumerate() {
        let files: Vec<PathBuf> = glob::glob(&format!("{}/{layer}/**/*.rs", source().display()))
            .unwrap()
            .flatten()
            .collect();
        assert!(!files.is_empty(), "{layer}");
        for file in files {
            let text = std::fs::read_to_string(&file).unwrap();
            for line in text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
            {
                let reaches = |later: &&str| line.contains(&format!("crate::{later}"));
                assert!(
                    !LAYERS[rank + 1..].iter().any(reaches),
                    "{}: {line}",
                    file.display()
                );
                assert!(
                    !line.contains("use crate::{"),
                    "{}: import one layer on each line",
                    file.display()
                );
            }
        }
    }
}

/// `cargo install --git` searches every folder that is not hidden, and gives up if it has a choice.
#[test]
fn cargo_install_finds_only_one_package() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut folders = vec![root.to_owned()];
    let mut packages = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().unwrap().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == "Cargo.toml" {
                packages.push(folder.clone());
            } else if entry.file_type().unwrap().is_dir()
                && !name.starts_with('.')
                && !entry.path().join("CACHEDIR.TAG").exists()
                && name != "target"
            {
                folders.push(entry.path());
            }
        }
    }
    assert_eq!(packages, [root]);
}
