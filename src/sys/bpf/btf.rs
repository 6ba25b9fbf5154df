//! Where the running kernel keeps the fields of its structures, from its BTF.
//!
//! The libraries for BTF parse all of its 150,000 types, which takes longer than starting a whole
//! recording. The few that we need come early, so this reads only as far as it has to.

use std::io;

use crate::format::{Endian, Reader, until_nul};

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;

pub struct KernelTypes {
    bytes: Vec<u8>,
    /// Where each type that has been passed starts, and then the next one. Type 1 is the first.
    starts: Vec<usize>,
    /// Where the types end and the strings start.
    end: usize,
    strings: usize,
}

#[derive(Clone, Copy)]
struct Type {
    name: u32,
    kind: u32,
    /// What a typedef stands for.
    target: usize,
    /// The number of its members, and where they are.
    count: usize,
    members: usize,
}

impl KernelTypes {
    pub fn read() -> io::Result<Self> {
        let bytes = std::fs::read("/sys/kernel/btf/vmlinux")?;
        Self::parse(bytes).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let r = &mut Reader::new(
            bytes.strip_prefix(&MAGIC.to_ne_bytes())?.get(2..)?,
            Endian::NATIVE,
        );
        let mut field = || r.u32().ok().map(|value| value as usize);
        let (header, types, len, strings) = (field()?, field()?, field()?, field()?);
        Some(Self {
            starts: vec![header + types],
            end: header + types + len,
            strings: header + strings,
            bytes,
        })
    }

    /// The offset of a field such as `thread.fsbase` in a structure.
    pub fn offset_of(&mut self, structure: &str, path: &str) -> Option<i32> {
        let mut id = 1;
        while !(self.get(id)?.kind == STRUCT && self.is_named(id, structure)) {
            id += 1;
        }
        let mut bits = 0;
        for name in path.split('.') {
            let more;
            (id, more) = self.member(id, name)?;
            bits += more;
        }
        i32::try_from(bits / 8).ok()
    }

    fn is_named(&mut self, id: usize, name: &str) -> bool {
        (self.get(id)).is_some_and(|found| self.string(found.name) == name.as_bytes())
    }

    /// A member's type and its offset in bits. It may be inside nameless members.
    fn member(&mut self, id: usize, name: &str) -> Option<(usize, u32)> {
        let parent = self.get(id)?;
        if parent.kind == TYPEDEF {
            return self.member(parent.target, name);
        } else if !matches!(parent.kind, STRUCT | UNION) {
            return None;
        }
        (0..parent.count).find_map(|index| {
            let [own_name, id, offset] = self.words(parent.members + 12 * index)?;
            // The top byte is the width of a bit field.
            let (id, bits) = (id as usize, offset & 0xff_ffff);
            match self.string(own_name) {
                b"" => self.member(id, name).map(|(id, more)| (id, bits + more)),
                own_name => (own_name == name.as_bytes()).then_some((id, bits)),
            }
        })
    }

    fn get(&mut self, id: usize) -> Option<Type> {
        while self.starts.len() < id {
            let last = self.at(*self.starts.last()?)?;
            let (fixed, each) = match last.kind {
                1 | 14 | 17 => (4, 0),
                3 => (12, 0),
                STRUCT | UNION | 15 | 19 => (0, 12),
                6 | 13 => (0, 8),
                2 | 7..=12 | 16 | 18 => (0, 0),
                _ => return None,
            };
            self.starts.push(last.members + fixed + each * last.count);
        }
        self.at(self.starts[id.checked_sub(1)?])
    }

    fn at(&self, start: usize) -> Option<Type> {
        let [name, info, target] = self.words(start).filter(|_| start < self.end)?;
        Some(Type {
            name,
            kind: info >> 24 & 0x1f,
            target: target as usize,
            count: info as usize & 0xffff,
            members: start + 12,
        })
    }

    fn words(&self, at: usize) -> Option<[u32; 3]> {
        let r = &mut Reader::new(self.bytes.get(at..)?, Endian::NATIVE);
        Some([r.u32().ok()?, r.u32().ok()?, r.u32().ok()?])
    }

    fn string(&self, offset: u32) -> &[u8] {
        let rest = self.bytes.get(self.strings + offset as usize..);
        until_nul(rest.unwrap_or_default())
    }
}
