//! A function's instructions and source lines, with the cost of each.

mod disassembly;
mod image;
mod listing;
mod sources;
mod statements;
mod subject;

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::{Name, ObjectId, ObjectKey, ObjectKind, escape};
use crate::binary::{Binary, GotEntry, Memo};
use crate::model::{FunctionKind, Notice, Profile, Weight};
use crate::profile::Reader;
use crate::symbols::{Detail, Place, Resolver, SymbolKind, demangle};
use disassembly::{Instruction, Target, disassemble};
use image::{Image, Linking};
use listing::Listing;
use sources::{SourceFile, Sources};

pub use image::NoCode;
pub use sources::SourcePrefix;
pub use subject::Subject;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub without_source: bool,
    pub full_paths: bool,
    /// Put each instruction's bytes before its text.
    pub raw_bytes: bool,
    pub prefix: Option<SourcePrefix>,
}

#[derive(Clone, Debug)]
pub struct Annotation {
    /// The address of the first instruction.
    pub address: u64,
    /// The lines that have samples, costliest first. Those of inlined code follow their caller's.
    pub hottest: Vec<Line>,
    /// In address order. The weights of the instructions add up to the subject's.
    pub lines: Vec<Line>,
    /// Warnings about the source text.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub kind: LineKind,
    pub weight: Weight,
    /// Safe on a terminal.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    /// `depth` counts the inlined calls that lead to it.
    Source {
        depth: usize,
    },
    Instruction {
        address: u64,
    },
    /// A line of code that has no instructions to show, and so bears its cost itself.
    Statement,
}

/// What finds the code of each of a profile's sources. A file in another format has none.
#[derive(Clone, Default)]
pub struct Binaries(Vec<Option<Arc<Resolver>>>);

/// Annotates the functions of one profile, from any thread, and reads each file once.
pub struct Annotator<'a> {
    profile: &'a Profile,
    binaries: &'a Binaries,
    options: Options,
    sources: Sources,
    slots: Memo<ObjectId, Arc<FxHashMap<u64, GotEntry>>>,
}

impl Binaries {
    /// Adds those of the next source.
    pub fn push(&mut self, reader: Option<&Reader>) {
        self.0.push(reader.map(|reader| reader.resolver().clone()));
    }
}

impl<'a> Annotator<'a> {
    pub fn new(profile: &'a Profile, binaries: &'a Binaries, options: Options) -> Self {
        Self {
            profile,
            binaries,
            sources: Sources::new(options.prefix.clone()),
            options,
            slots: Memo::default(),
        }
    }

    pub fn annotate(&self, subject: &Subject) -> Result<Annotation, NoCode> {
        let (resolver, key) = (
            self.resolver(subject).ok_or(NoCode::OtherFormat)?,
            self.key(subject),
        );
        let function = self.profile.code().function(subject.function);
        if let ObjectKind::Runtime(_) = key.kind {
            return Ok(self.annotate_statements(subject));
        } else if function.kind == FunctionKind::Address {
            return Err(match key.kind {
                ObjectKind::Kernel { .. } => NoCode::Kernel,
                ObjectKind::Jit { .. } => NoCode::Generated,
                ObjectKind::File { .. } => resolver
                    .store()
                    .open(key)
                    .map_or_else(NoCode::File, |_| NoCode::Unbounded),
                _ => NoCode::Unbounded,
            });
        }
        let arch = self.profile.sources[self.source(subject)].recording.arch();
        let image = Image::load(resolver.store(), key, function, subject.epoch, arch)?;
        let mut decoded =
            disassemble(image.arch, &image.bytes, image.address).ok_or(NoCode::Architecture)?;
        self.name_targets(resolver, subject, &image, &mut decoded);
        let offset = |instruction: &Instruction| {
            function
                .start
                .wrapping_add(instruction.address.wrapping_sub(image.address))
        };
        let places: Vec<Place> = decoded
            .iter()
            .map(|instruction| subject.place(offset(instruction)))
            .collect();
        let mut instructions: Vec<Line> = decoded
            .into_iter()
            .map(|each| self.line(each, &image))
            .collect();
        for &(offset, weight) in &subject.costs {
            let after = places.partition_point(|place| place.offset <= offset);
            instructions[after.saturating_sub(1)].weight += weight;
        }

        let resolved = resolver.resolve(
            key,
            &places,
            Detail {
                inline: true,
                lines: true,
            },
        );
        let read = |name| self.sources.get(resolver.store(), name);
        let files: Vec<_> = resolved
            .files
            .iter()
            .map(|name| (!self.options.without_source).then(|| read(name))?)
            .collect();
        let listing = Listing {
            resolved: &resolved,
            files: &files,
            full_paths: self.options.full_paths,
        };
        let mut notices = self.stale_sources(
            resolver,
            key,
            image.binary.as_deref(),
            resolved.files.iter().zip(&files),
        );
        notices.extend(resolved.missing.first().map(|(_, file)| Notice::NoInlined {
            object: key.path.clone(),
            missing: file.clone(),
        }));
        Ok(Annotation {
            address: image.address,
            hottest: listing.hottest(&instructions),
            lines: if self.options.without_source {
                instructions
            } else {
                listing.interleave(instructions)
            },
            notices,
        })
    }

    /// Whether any of a subject's samples fell in an inlined copy of the function `name`.
    pub fn inlines(&self, subject: &Subject, name: &[u8]) -> bool {
        let places: Vec<Place> = subject.costs.iter().map(|it| subject.place(it.0)).collect();
        let detail = Detail {
            inline: true,
            lines: false,
        };
        let resolved = self
            .resolver(subject)
            .map(|it| it.resolve(self.key(subject), &places, detail));
        let mut symbols = resolved.iter().flat_map(|it| &it.symbols);
        symbols.any(|symbol| symbol.kind == SymbolKind::Inlined && symbol.answers_to(name))
    }

    fn source(&self, subject: &Subject) -> usize {
        self.profile.code().object(subject.object).source
    }

    fn resolver(&self, subject: &Subject) -> Option<&Resolver> {
        self.binaries.0.get(self.source(subject))?.as_deref()
    }

    fn key(&self, subject: &Subject) -> &ObjectKey {
        &self.profile.code().object(subject.object).key
    }

    fn line(&self, instruction: Instruction, image: &Image) -> Line {
        let Instruction {
            address,
            len,
            mut text,
            ..
        } = instruction;
        if self.options.raw_bytes {
            let bytes = &image.bytes[address.wrapping_sub(image.address) as usize..][..len];
            let bytes: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
            text = format!("{bytes:<24}{text}");
        }
        Line {
            kind: LineKind::Instruction { address },
            weight: Weight::default(),
            text,
        }
    }

    /// Adds to each instruction the name of what it calls, jumps to or reads.
    fn name_targets(
        &self,
        resolver: &Resolver,
        subject: &Subject,
        image: &Image,
        instructions: &mut [Instruction],
    ) {
        let linked = image
            .binary
            .as_ref()
            .filter(|_| image.linking == Linking::Segments);
        let slots = linked.map(|binary| {
            self.slots
                .get(&subject.object, || Arc::new(binary.got_entries()))
        });
        let mut named = Vec::new();
        for instruction in instructions {
            let (address, slot) = match instruction.target {
                Some(Target::Shown(address)) => (address, None),
                Some(Target::Relative(address)) => {
                    let _ = write!(instruction.text, "  # {address:x}");
                    (
                        address,
                        slots.as_ref().and_then(|slots| slots.get(&address)),
                    )
                }
                None => continue,
            };
            let (address, suffix) = match slot {
                Some(GotEntry::Symbol(name)) => {
                    let _ = write!(instruction.text, " <{}@got>", escape(&demangle(name)));
                    continue;
                }
                Some(GotEntry::Address(held)) => (*held, "@got"),
                None => (address, ""),
            };
            named.extend(
                image
                    .offset_of(address)
                    .map(|offset| (offset, suffix, instruction)),
            );
        }
        let function = self.profile.code().function(subject.function);
        let place = |&(offset, ..): &(u64, _, _)| match offset.wrapping_sub(function.start)
            < function.size
        {
            true => subject.place(offset),
            false => Place { offset, epoch: 0 },
        };
        let places: Vec<Place> = named.iter().map(place).collect();
        let resolved = resolver.resolve(self.key(subject), &places, Detail::default());
        for (index, (offset, suffix, instruction)) in named.into_iter().enumerate() {
            let symbol = resolved
                .frames_of(index)
                .last()
                .map(|frame| &resolved.symbols[frame.symbol as usize]);
            let Some(symbol) = symbol.filter(|symbol| symbol.kind == SymbolKind::Named) else {
                continue;
            };
            let _ = match offset.wrapping_sub(symbol.start) {
                0 => write!(instruction.text, " <{}{suffix}>", symbol.name),
                within => write!(instruction.text, " <{}+{within:#x}{suffix}>", symbol.name),
            };
        }
    }

    fn stale_sources<'f>(
        &self,
        resolver: &Resolver,
        key: &ObjectKey,
        binary: Option<&Binary>,
        files: impl Iterator<Item = (&'f Name, &'f Option<Arc<SourceFile>>)>,
    ) -> Vec<Notice> {
        let store = resolver.store();
        let modified = |path: &Path| {
            std::fs::metadata(path)
                .and_then(|metadata| metadata.modified())
                .ok()
        };
        // A cached copy dates from its first recording, so the original may give an earlier time.
        let copy = binary.and_then(|binary| modified(binary.path()?));
        let built = copy
            .into_iter()
            .chain(copy.and(modified(&store.rooted(key.path.as_path()))))
            .min();
        let limits = [store.options().recorded_at, built];
        let notice = |(name, file): (&Name, &Option<Arc<SourceFile>>)| {
            let edited = file.as_ref()?.modified?;
            let passed = limits
                .iter()
                .position(|it| it.is_some_and(|limit| edited > limit))?;
            Some(Notice::StaleSource {
                path: name.clone(),
                than_binary: passed == 1,
            })
        };
        files.filter_map(notice).collect()
    }
}
