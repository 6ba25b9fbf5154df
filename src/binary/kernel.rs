//! What the running kernel says about itself and its modules.

use std::fs::{self, File};
use std::path::Path;

use object::read::elf::NoteIterator;
use object::{NativeEndian, elf};

use super::elf_headers::find_build_id;
use super::{Binary, kallsyms};
use crate::base::{BuildId, Name};

pub(crate) const KALLSYMS: &str = "/proc/kallsyms";

/// A loaded module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// Without brackets.
    pub name: String,
    /// Zero if addresses are hidden.
    pub start: u64,
    pub size: u64,
}

pub fn build_id() -> Option<BuildId> {
    noted_build_id(Path::new("/sys/kernel/notes"))
}

/// `name` may have brackets.
pub fn module_build_id(name: &str) -> Option<BuildId> {
    let name = name.trim_matches(['[', ']']);
    let path = format!("/sys/module/{name}/notes/.note.gnu.build-id");
    noted_build_id(Path::new(&path)).filter(|_| !name.contains('/'))
}

fn noted_build_id(path: &Path) -> Option<BuildId> {
    let notes = fs::read(path).ok()?;
    let notes = NoteIterator::<elf::FileHeader32<NativeEndian>>::new(NativeEndian, 4, &notes);
    BuildId::new(find_build_id(notes.ok()?, NativeEndian)?)
}

/// `_text` or `_stext` and its address. Quick: it reads only the head of kallsyms.
/// `None` if addresses are hidden from this user.
pub fn anchor() -> Option<(Name, u64)> {
    kallsyms::anchor(File::open(KALLSYMS).ok()?)
}

pub fn modules() -> Vec<Module> {
    let module = |line: &str| {
        let mut fields = line.split(' ');
        Some(Module {
            name: fields.next()?.to_owned(),
            size: fields.next()?.parse().ok()?,
            start: u64::from_str_radix(fields.nth(3)?.strip_prefix("0x")?, 16).ok()?,
        })
    };
    let text = fs::read_to_string("/proc/modules").unwrap_or_default();
    text.lines().filter_map(module).collect()
}

/// The vdso of 64-bit processes.
pub fn vdso() -> Option<Binary> {
    Binary::from_bytes(crate::sys::mapped::own_vdso()?.to_vec()).ok()
}

/// A loaded module's code symbols as kallsyms text, with addresses counted from its start.
/// Unlike the kernel's own table, this stays true after a reboot.
pub(super) fn module_symbols(table: &[u8], name: &str) -> Option<Vec<u8>> {
    let bare = name.trim_matches(['[', ']']);
    let module = modules()
        .into_iter()
        .find(|m| m.name == bare && m.start != 0)?;
    let label = format!("[{bare}]");
    let mut text = Vec::new();
    for mut line in kallsyms::lines(table) {
        line.address = line.address.wrapping_sub(module.start);
        if line.module() == Some(label.as_bytes()) && line.address < module.size {
            line.write(&mut text);
        }
    }
    (!text.is_empty()).then_some(text)
}
