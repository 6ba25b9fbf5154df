//! The tracing data of a recording: the layout of each tracepoint, and how to print it.

mod conversion;
mod event_format;
mod expression;
mod field;
mod lexer;
mod parser;
mod template;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bytes::{Endian, Malformed, Reader, Writer};
use crate::base::Name;

pub use event_format::EventFormat;
pub use field::Field;

/// Finds the kernel function that holds an address, and the offset in it.
pub type KernelSymbols<'a> = &'a dyn Fn(u64) -> Option<(Name, u64)>;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// What all the formats of one recording share.
#[derive(Debug)]
struct Machine {
    endian: Endian,
    long_size: u8,
    /// The kernel's constant strings, which some fields point to.
    strings: FxHashMap<u64, Vec<u8>>,
}

/// The formats in a recording.
#[derive(Debug)]
pub struct TracingData {
    formats: FxHashMap<u64, EventFormat>,
}

impl TracingData {
    /// Reads the blob of feature 1 or record 66. A format that makes no sense is left out.
    pub fn parse(blob: &[u8]) -> Result<Self, Malformed> {
        let mut r = Reader::new(blob.strip_prefix(MAGIC).ok_or(Malformed)?, Endian::NATIVE);
        let _version = r.c_string()?;
        let endian = [Endian::Little, Endian::Big][usize::from(r.u8()? != 0)];
        let long_size = if r.u8()? == 4 { 4 } else { 8 };
        let r = &mut Reader::new(r.rest(), endian);
        let _page_size = r.u32()?;
        for _ring_header in 0..2 {
            r.c_string()?;
            file(r)?;
        }
        let mut files = Vec::new();
        system(r, b"ftrace", &mut files)?;
        for _ in 0..r.u32()? {
            let name = r.c_string()?;
            system(r, name, &mut files)?;
        }
        let strings = short_file(r).and_then(|_kallsyms| short_file(r));
        let machine = Arc::new(Machine {
            endian,
            long_size,
            strings: constant_strings(strings.unwrap_or_default()),
        });
        let formats = files.into_iter();
        let formats =
            formats.filter_map(|(system, text)| EventFormat::parse(system, text, &machine));
        Ok(Self {
            formats: formats.map(|format| (format.id(), format)).collect(),
        })
    }

    /// The format of the tracepoint whose attr has this config.
    pub fn format(&self, id: u64) -> Option<&EventFormat> {
        self.formats.get(&id)
    }
}

fn file<'a>(r: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    let len = r.u64()?;
    r.take(len.try_into().or(Err(Malformed))?)
}

fn short_file<'a>(r: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    let len = r.u32()?;
    r.take(len as usize)
}

fn system<'a>(
    r: &mut Reader<'a>,
    name: &[u8],
    files: &mut Vec<(Name, &'a [u8])>,
) -> Result<(), Malformed> {
    let name = Name::from(name);
    for _ in 0..r.u32()? {
        files.push((name.clone(), file(r)?));
    }
    Ok(())
}

/// Reads lines such as `0xffffffff82825f24 : "text"`.
fn constant_strings(file: &[u8]) -> FxHashMap<u64, Vec<u8>> {
    let entry = |line: &str| {
        let (address, text) = line.strip_prefix("0x")?.split_once(" : \"")?;
        let text = lexer::unescape(text.strip_suffix('"')?);
        Some((u64::from_str_radix(address, 16).ok()?, text))
    };
    let file = String::from_utf8_lossy(file);
    file.lines().filter_map(entry).collect()
}

/// The files of tracefs that make up a blob.
#[derive(Clone, Debug, Default)]
pub struct TracingFiles {
    pub page_size: u32,
    pub header_page: Vec<u8>,
    pub header_event: Vec<u8>,
    /// Each tracepoint's system and `format` file, those of one system together.
    pub formats: Vec<(String, Vec<u8>)>,
    pub printk_formats: Vec<u8>,
}

impl TracingFiles {
    /// The blob, with no padding.
    pub fn encode(&self, endian: Endian) -> Vec<u8> {
        let mut blob = Vec::new();
        let w = &mut Writer::new(&mut blob, endian);
        let file = |w: &mut Writer, bytes: &[u8]| {
            w.u64(bytes.len() as u64).bytes(bytes);
        };
        let system = |w: &mut Writer, formats: &[(String, Vec<u8>)]| {
            w.u32(formats.len() as u32);
            formats.iter().for_each(|(_, format)| file(w, format));
        };
        w.bytes(MAGIC).bytes(b"0.6\0");
        w.u8((endian == Endian::Big).into());
        w.u8(size_of::<usize>() as u8).u32(self.page_size);
        file(w.bytes(b"header_page\0"), &self.header_page);
        file(w.bytes(b"header_event\0"), &self.header_event);
        let systems = self.formats.chunk_by(|a, b| a.0 == b.0);
        let (ftrace, others): (Vec<_>, Vec<_>) = systems.partition(|s| s[0].0 == "ftrace");
        system(w, &ftrace.concat());
        w.u32(others.len() as u32);
        for formats in others {
            system(w.padded_string(formats[0].0.as_bytes(), 1), formats);
        }
        let no_kallsyms = 0;
        w.u32(no_kallsyms).u32(self.printk_formats.len() as u32);
        w.bytes(&self.printk_formats);
        // The saved command lines would name processes that were not recorded.
        file(w, b"");
        blob
    }
}
