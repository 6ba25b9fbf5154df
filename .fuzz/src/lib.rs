//! The fuzz targets' bodies are those of the tests, so a find can be replayed by `cargo test`.

#[path = "../../tests/faults/parsers.rs"]
pub mod parsers;

/// Makes a fuzz target of a function of [`parsers`].
#[macro_export]
macro_rules! target {
    ($parser:ident) => {
        static DIR: std::sync::LazyLock<std::path::PathBuf> =
            std::sync::LazyLock::new(|| tempfile::tempdir().unwrap().keep());

        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
            $crate::parsers::$parser(bytes, &DIR);
        });
    };
}
