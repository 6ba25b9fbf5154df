//! Finds the kernel's image, and the symbol tables of the kernel and its modules.

use std::path::{Path, PathBuf};

use super::{Store, Unavailable};
use crate::base::{Name, ObjectKey};
use crate::binary::{Contents, EntryKind, kallsyms, kernel};

impl Store {
    pub(super) fn vmlinux_paths(&self, key: &ObjectKey) -> Vec<PathBuf> {
        let release = self.options.os_release.clone().unwrap_or_default();
        let usual = [
            key.path.to_string(),
            "vmlinux".to_owned(),
            "/boot/vmlinux".to_owned(),
            format!("/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
        ];
        let usual = usual.iter().map(|path| self.rooted(Path::new(path)));
        self.options
            .vmlinux
            .clone()
            .into_iter()
            .chain(usual)
            .collect()
    }

    /// The kernel's symbol table, perhaps from another boot: relocate it by the key's anchor.
    pub(crate) fn kallsyms(&self, key: &ObjectKey) -> Result<Contents, Unavailable> {
        let cached = self.cached_kallsyms(key);
        if let Some(table) = cached.filter(|table| kallsyms::anchor(&table[..]).is_some()) {
            return Ok(table);
        }
        let table = self.live_kallsyms(key)?;
        Ok(Contents::Owned(table.to_vec()))
    }

    /// The table that the user named.
    pub(crate) fn given_kallsyms(&self) -> Option<Result<Contents, Unavailable>> {
        let path = self.options.kallsyms.as_ref()?;
        // It may be a file of /proc or a pipe, which cannot be mapped.
        Some(match std::fs::read(path) {
            Ok(text) if kallsyms::lines(&text).any(|line| line.address != 0) => {
                Ok(Contents::Owned(text))
            }
            Ok(text) if kallsyms::lines(&text).next().is_some() => Err(Unavailable::HiddenKernel),
            Ok(_) => Err(Unavailable::Unreadable(format!(
                "{} is not a copy of /proc/kallsyms",
                Name::from(path.as_path())
            ))),
            Err(error) => {
                let path = Name::from(path.as_path());
                Err(Unavailable::Unreadable(format!("{path}: {error}")))
            }
        })
    }

    /// A module's symbols as kallsyms text, with addresses counted from its start.
    pub(crate) fn module_kallsyms(&self, key: &ObjectKey) -> Result<Contents, Unavailable> {
        if let Some(table) = self.cached_kallsyms(key) {
            return Ok(table);
        }
        let symbols = kernel::module_symbols(self.live_kallsyms(key)?, &key.short_name().text());
        symbols.map(Contents::Owned).ok_or(Unavailable::OtherKernel)
    }

    fn cached_kallsyms(&self, key: &ObjectKey) -> Option<Contents> {
        let path = self.cache.path_of(self.filing_id(key), EntryKind::Kallsyms);
        Contents::open(&path)
            .ok()
            .filter(|text| text.ends_with(b"\n"))
    }

    fn live_kallsyms(&self, key: &ObjectKey) -> Result<&[u8], Unavailable> {
        if !self.is_this_kernel(key) {
            return Err(Unavailable::OtherKernel);
        }
        self.cache.live_kallsyms().ok_or(Unavailable::HiddenKernel)
    }
}
