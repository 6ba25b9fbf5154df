//! `reperf export`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Global;
use super::merging::MergeArgs;
use super::out_file::{check_apart, with_file};
use super::status::{Status, Usage};
use crate::views::export::Format;

const EXAMPLES: &str = "\
Examples:
  reperf export --format folded | grep malloc
  reperf export --format pprof -o cpu.pb.gz -i web1.data web2.data
  reperf export --format firefox -o profile.json.gz
  reperf export --format json -e page-faults --comms cc1";

#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to write
    #[arg(long, value_parser = PossibleValuesParser::new(["folded", "pprof", "firefox", "json"]).map(format_named))]
    format: Format,

    /// Where to write; a name that ends in .gz is compressed, as pprof always is
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    merge: MergeArgs,
}

fn format_named(name: String) -> Format {
    match name.as_str() {
        "folded" => Format::Folded,
        "pprof" => Format::Pprof,
        "firefox" => Format::Firefox,
        _ => Format::Json,
    }
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let Args {
        format,
        output,
        merge,
    } = args;
    let compressed = format == Format::Pprof || output.extension().is_some_and(|it| it == "gz");
    if compressed && output == Path::new("-") && std::io::stdout().is_terminal() {
        return Err(Usage("pprof is not text; name a file, as in -o cpu.pb.gz".into()).into());
    }
    check_apart(&output, &merge.files.paths())?;
    let mut query = merge.query()?;
    format.require(&mut query);
    let (merged, status) = merge.merge(&[], &query, global)?;
    with_file(&output, |out| {
        if !compressed {
            return format.write(out, &merged);
        }
        let mut out = GzEncoder::new(out, Compression::new(2));
        format.write(&mut out, &merged)?;
        out.try_finish()
    })?;
    super::input::leave(merged);
    Ok(status)
}
