//! Chooses the source of names for each object, and keeps what it has parsed.

use std::sync::{Arc, OnceLock};

use super::answers::{Answers, Function};
use super::elf::{ElfNames, Layout};
use super::jit::JitNames;
use super::kernel::Kallsyms;
use super::{Detail, Place, Resolved, Spans};
use crate::base::{JitImage, Name, ObjectKey, ObjectKind};
use crate::binary::{Binary, Contents, Memo, Store, Unavailable};

#[derive(Clone, Copy, Debug)]
pub struct ResolverOptions {
    pub demangle: bool,
}

impl Default for ResolverOptions {
    fn default() -> Self {
        Self { demangle: true }
    }
}

/// Names places in objects. It may be called from many threads at once.
///
/// [`Resolver::resolve`] runs jobs on rayon's pool, and steals others while it waits.
/// So its caller must hold no lock, and be in no initializer, that a job may need.
pub struct Resolver {
    store: Arc<Store>,
    options: ResolverOptions,
    objects: Memo<ObjectKey, Result<Names, String>>,
    /// By the address of the binary, which each value keeps alive, and the length of its debug file.
    elf_files: Memo<(usize, Option<usize>), Arc<ElfNames>>,
    /// The table that the user gave.
    given_kallsyms: OnceLock<Option<Result<Arc<Contents>, Unavailable>>>,
}

#[derive(Clone)]
enum Names {
    Elf(Arc<ElfNames>, Layout),
    /// With how far above the table's addresses the code ran.
    Kallsyms(Arc<Kallsyms>, u64),
    Jit(Box<JitImage>),
    Generated {
        start: u64,
        len: u64,
    },
}

const NO_ANCHOR: &str = "the recording does not say where the kernel was loaded; record as root, \
    or pass --kallsyms with the table of that boot";

impl Resolver {
    pub fn new(store: Arc<Store>, options: ResolverOptions) -> Self {
        Self {
            store,
            options,
            objects: Memo::default(),
            elf_files: Memo::default(),
            given_kallsyms: OnceLock::new(),
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// What gives an image's places their epochs. `None` if no name depends on the time.
    pub fn jit_epochs(&self, image: &JitImage) -> Option<JitNames> {
        Some(JitNames::new(&self.store, image)).filter(JitNames::depends_on_time)
    }

    /// Any order of places gives the right answer; sorted ones give it sooner.
    pub fn resolve(&self, key: &ObjectKey, places: &[Place], detail: Detail) -> Resolved {
        let (store, demangle) = (&*self.store, self.options.demangle);
        let offsets = places.iter().map(|place| place.offset);
        let unnamed = |why: String| {
            Answers::from_iter(places.iter().map(|_| None)).finish(demangle, None, || why)
        };
        match self.names(key) {
            Err(why) => unnamed(why),
            Ok(Names::Elf(names, layout)) => {
                let addresses = names.addresses(places, layout);
                let chains = names.chains(store, key, &addresses, detail);
                let answers = names.answer(places, &addresses, &chains, detail);
                let mut resolved =
                    answers.finish(demangle, Some(&names), || names.why_unnamed(key));
                let missing = chains.iter().map(|chain| chain.missing.clone()).enumerate();
                resolved.missing = Vec::from_iter(missing.filter_map(|(at, it)| Some((at, it?))));
                match names.shrank() {
                    true => unnamed("the file was cut short while it was being read".to_owned()),
                    false => resolved,
                }
            }
            Ok(Names::Kallsyms(table, slide)) => {
                let answers = Answers::from_iter(table.find_all(offsets, slide));
                answers.finish(demangle, None, || {
                    "kallsyms does not list these addresses".to_owned()
                })
            }
            Ok(Names::Jit(image)) => {
                let names = JitNames::new(store, &image);
                let answers = names.answer(store, &image, places, detail);
                answers.finish(demangle, None, || names.why_unnamed(&image, places))
            }
            Ok(Names::Generated { start, len }) => {
                let function = Function::named(key.path.as_bytes(), start, len);
                let found = offsets.map(|at| function.contains(at).then(|| function.clone()));
                Answers::from_iter(found).finish(false, None, || Unavailable::NoFile.to_string())
            }
        }
    }

    /// The spans of a program or library, if at this `detail` their addresses are all alike.
    pub fn spans(&self, key: &ObjectKey, detail: Detail) -> Option<Spans> {
        match self.names(key) {
            Ok(Names::Elf(names, Layout::Segments)) => names.spans(&self.store, key, detail),
            _ => None,
        }
    }

    fn names(&self, key: &ObjectKey) -> Result<Names, String> {
        let find = || match &key.kind {
            ObjectKind::File { .. } | ObjectKind::Vdso => {
                let binary = self.store.open(key).map_err(|why| why.to_string())?;
                Ok(Names::Elf(self.elf_names(key, binary), Layout::Segments))
            }
            ObjectKind::Kernel { anchor } => {
                self.kernel_names(key, anchor.as_ref().filter(|(_, address)| *address != 0))
            }
            &ObjectKind::Module { start } => {
                self.module_names(key, start).map_err(|why| why.to_string())
            }
            &ObjectKind::Generated { start, len } => Ok(Names::Generated { start, len }),
            ObjectKind::Jit(image) => Ok(Names::Jit(image.clone())),
            ObjectKind::Runtime(_) => Err("only its recording has its names".to_owned()),
            ObjectKind::Unknown => Err("no known code was mapped there; if these are callers, \
                record with --call-graph dwarf or build with frame pointers"
                .to_owned()),
        };
        match key.kind {
            // In a stream, its key changes with each new name.
            ObjectKind::Jit(_) => find(),
            _ => self.objects.get(key, find),
        }
    }

    fn elf_names(&self, key: &ObjectKey, binary: Arc<Binary>) -> Arc<ElfNames> {
        let address = Arc::as_ptr(&binary) as usize;
        // Of two paths to one binary, only one may have a debug file beside it.
        let debug_len = (self.store.local_debug_file(key, &binary)).map(|file| file.data().len());
        (self.elf_files).get(&(address, debug_len), || {
            Arc::new(ElfNames::new(&self.store, key, binary))
        })
    }

    fn given_kallsyms(&self) -> Option<Result<Arc<Contents>, Unavailable>> {
        let read = || Some(self.store.given_kallsyms()?.map(Arc::new));
        self.given_kallsyms.get_or_init(read).clone()
    }

    /// From what the user gave; else vmlinux, which has sizes and lines; else kallsyms.
    fn kernel_names(&self, key: &ObjectKey, anchor: Option<&(Name, u64)>) -> Result<Names, String> {
        let slide = |address_of: &dyn Fn(&[u8]) -> Option<u64>| {
            let (symbol, address) = anchor?;
            Some(address.wrapping_sub(address_of(symbol)?))
        };
        let from_text = |table: Kallsyms| (slide(&|name| table.address_of(name)), Arc::new(table));
        let from_elf = |binary| {
            let names = self.elf_names(key, binary);
            (slide(&|name| names.symbols.address_of(name)), names)
        };
        if let Some(given) = self.given_kallsyms() {
            let given = given.map_err(|why| why.to_string())?;
            let (slide, table) = from_text(Kallsyms::select(&given, None));
            return Ok(Names::Kallsyms(table, slide.unwrap_or(0)));
        }
        let vmlinux = self.store.open(key).map(from_elf);
        match (vmlinux, &self.store.options().vmlinux) {
            (Ok((Some(slide), names)), _) => return Ok(Names::Elf(names, Layout::Slid(slide))),
            (Ok((None, names)), Some(_)) => return Ok(Names::Elf(names, Layout::Slid(0))),
            (Err(_), Some(path)) => {
                let path = Name::from(path.as_path());
                return Err(format!(
                    "--vmlinux {path} is not the kernel that was recorded"
                ));
            }
            _ => {}
        }
        let names = match self.store.kallsyms(key) {
            Ok(text) => {
                let (slide, table) = from_text(Kallsyms::of_kernel(text));
                slide.map(|slide| Names::Kallsyms(table, slide))
            }
            Err(why) => {
                let (slide, names) = from_elf(self.store.debug_file(key).ok_or(why.to_string())?);
                slide.map(|slide| Names::Elf(names, Layout::Slid(slide)))
            }
        };
        names.ok_or_else(|| NO_ANCHOR.to_owned())
    }

    fn module_names(&self, key: &ObjectKey, start: u64) -> Result<Names, Unavailable> {
        if let Some(Ok(given)) = self.given_kallsyms() {
            // Each module moves on its own from boot to boot, so the table must be of this one.
            let table = Kallsyms::select(&given, Some(&key.short_name()));
            if table.begins_at(start) {
                return Ok(Names::Kallsyms(Arc::new(table), 0));
            }
        }
        match self.store.module_kallsyms(key) {
            Ok(text) => Ok(Names::Kallsyms(Kallsyms::select(&text, None).into(), start)),
            Err(why) => {
                let file = (self.store.open(key).ok()).or_else(|| self.store.debug_file(key));
                let names = self.elf_names(key, file.ok_or(why)?);
                Ok(Names::Elf(names, Layout::Slid(start)))
            }
        }
    }
}
