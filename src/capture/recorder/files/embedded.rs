//! Holds the ELF files that are mapped from inside other files, as if each were a file of its own.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use rustix::fs::MemfdFlags;

use super::{Files, MAX_HELD, MappedFile};
use crate::base::{Identity, Name};
use crate::binary::{Contents, EmbeddedElf, stamp_of};

/// Each is copied into memory.
const MAX_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub struct Member {
    pub identity: Identity,
    /// The outer file's path, `!/`, and its own name or offset.
    pub path: Name,
    /// Where it starts in the outer file.
    pub offset: u64,
}

impl Files {
    /// The ELF file that has code at these `offsets` of `outer`.
    pub fn member(&self, outer: &File, offsets: Range<u64>, mapped: &MappedFile) -> Option<Member> {
        let key = (stamp_of(&outer.metadata().ok()?), offsets.start);
        let known = self.table.lock().members.get(&key).cloned();
        match known {
            Some(None) => return None,
            Some(Some(member)) if self.lookup(member.identity).is_some() => return Some(member),
            _ => {}
        }
        let member = self.hold_member(outer, offsets, mapped);
        let members = &mut self.table.lock().members;
        if members.len() >= MAX_HELD {
            members.clear();
        }
        members.insert(key, member.clone());
        member
    }

    fn hold_member(
        &self,
        outer: &File,
        offsets: Range<u64>,
        mapped: &MappedFile,
    ) -> Option<Member> {
        let contents = Contents::map(outer).ok()?;
        let inner =
            EmbeddedElf::find(&contents, offsets).filter(|it| it.bytes.len() <= MAX_BYTES)?;
        let name =
            (inner.name).map_or_else(|| format!("{:#x}", inner.offset).into_bytes(), Vec::from);
        let path = Name::from(&[mapped.path, b"!/", &name].concat()[..]);
        let mut copy = File::from(rustix::fs::memfd_create("reperf", MemfdFlags::CLOEXEC).ok()?);
        copy.write_all(inner.bytes).ok()?;
        let mapped = MappedFile {
            path: &path,
            addresses: mapped.addresses.clone(),
            mapped_at: None,
            ..*mapped
        };
        let (identity, _) = self.hold(copy, &mapped, |_| true)?;
        Some(Member {
            identity,
            path,
            offset: inner.offset,
        })
    }
}
