//! The files that another machine needs in order to give an object the same names.

use std::sync::Arc;

use super::dwarf::split_files;
use crate::base::{BuildId, JitImage, ObjectKey, ObjectKind};
use crate::binary::{Binary, CacheFile, Contents, EntryKind, Store, Unavailable};

/// An error means that the object has no names here either.
pub fn needed_files(store: &Store, key: &ObjectKey) -> Result<Vec<CacheFile>, Unavailable> {
    let mut needs = Needs {
        store,
        key,
        files: Vec::new(),
    };
    let outcome = match &key.kind {
        ObjectKind::File { .. } => needs.add_binary(EntryKind::Elf),
        ObjectKind::Vdso => needs.add_binary(EntryKind::Vdso),
        ObjectKind::Kernel { .. } => needs.add_kernel_side(store.kallsyms(key)),
        ObjectKind::Module { .. } => needs.add_kernel_side(store.module_kallsyms(key)),
        ObjectKind::Jit(image) => needs.add_jit(image),
        ObjectKind::Generated { .. } | ObjectKind::Runtime(_) | ObjectKind::Unknown => Ok(()),
    };
    match needs.files.is_empty() {
        true => outcome.map(|()| Vec::new()),
        false => Ok(needs.files),
    }
}

struct Needs<'a> {
    store: &'a Store,
    key: &'a ObjectKey,
    files: Vec<CacheFile>,
}

impl Needs<'_> {
    fn add(&mut self, id: BuildId, kind: EntryKind, bytes: Arc<dyn AsRef<[u8]>>) {
        let name = self.key.path.as_path().to_owned();
        self.files.push(CacheFile {
            name,
            id,
            kind,
            bytes,
        });
    }

    fn add_binary(&mut self, kind: EntryKind) -> Result<(), Unavailable> {
        let binary = self.store.open(self.key)?;
        let (id, kind) = self.store.entry_for(self.key, &binary, kind);
        self.add(id, kind, binary.clone());
        let debug_file = self.store.debug_file(self.key);
        if let Some(debug_file) = &debug_file {
            self.add(
                self.store.debug_id(self.key, &binary),
                EntryKind::Debug,
                debug_file.clone(),
            );
        }
        let has_dwarf = |file: &Arc<Binary>| file.has_section(".debug_info");
        if let Some(file) = [binary].into_iter().chain(debug_file).find(has_dwarf) {
            self.add_dwarf_parts(file);
        }
        Ok(())
    }

    fn add_dwarf_parts(&mut self, dwarf_file: Arc<Binary>) {
        let (store, key) = (self.store, self.key);
        if let Some(supplement) = store.supplement(key, &dwarf_file)
            && let Some(id) = supplement.supplement_id()
        {
            self.add(id, EntryKind::Debug, Arc::new(supplement));
        }
        if let Some(package) = store.packages(key).pop() {
            self.add(store.filing_id(key), EntryKind::Dwp, Arc::new(package));
        }
        for (id, file) in split_files(store, key, &dwarf_file) {
            self.add(id, EntryKind::Debug, Arc::new(file));
        }
    }

    fn add_kernel_side(&mut self, table: Result<Contents, Unavailable>) -> Result<(), Unavailable> {
        let id = self.store.filing_id(self.key);
        if self.add_binary(EntryKind::Elf).is_err()
            && table.is_err()
            && let Some(debug_file) = self.store.debug_file(self.key)
        {
            self.add(id, EntryKind::Debug, debug_file);
        }
        self.add(id, EntryKind::Kallsyms, Arc::new(table?));
        Ok(())
    }

    /// What the recording itself holds needs no file.
    fn add_jit(&mut self, image: &JitImage) -> Result<(), Unavailable> {
        let (lacks_map, lacks_dump) = (
            image.recorded_map.is_empty(),
            image.recorded_dump.is_empty(),
        );
        let maps = image.maps.iter().filter(|_| lacks_map);
        for file in maps.chain(image.dumps.iter().filter(|_| lacks_dump)) {
            let (id, kind) = self.store.jit_entry(file);
            let name = file.path.as_path().to_owned();
            let bytes = self.store.jit_file(file).map(|bytes| Arc::new(bytes) as _);
            self.files.extend(bytes.map(|bytes| CacheFile {
                name,
                id,
                kind,
                bytes,
            }));
        }
        match lacks_map && lacks_dump {
            true => Err(Unavailable::NoJitFile),
            false => Ok(()),
        }
    }
}
