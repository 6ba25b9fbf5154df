//! A method's name, file and lines.

use std::ops::Range;

use bstr::ByteSlice;
use rustc_hash::FxHashMap;

use super::known::Known;
use super::{Reader, compressed};
use crate::base::{Name, RuntimeFrame};
use crate::runtimes::memory::Field;

const HAS_LINES: u64 = 1;
/// A class has no more methods, and a method no more bytecodes.
const MAX_COUNT: u64 = 1 << 16;
/// An entry of a table of lines takes no more bytes.
const MAX_LINE_BYTES: u64 = 11;
const ARRAY_LENGTH: Field = Field {
    offset: 0,
    width: 4,
};
const ARRAY_POINTERS: u64 = 8;

/// What tells a method from another that has had its address.
#[derive(PartialEq)]
struct Identity {
    constant: u64,
    header: Vec<u8>,
    holder: u64,
    class: Vec<u8>,
    name: Vec<u8>,
}

pub(super) struct Method {
    identity: Identity,
    name: Name,
    file: Name,
    pub bytecodes: Range<u64>,
    /// The index of each bytecode at which a line starts, and that line.
    lines: Vec<(u32, u32)>,
    /// The numbers of the locations of its interpreted frames, by their bytecodes.
    pub numbers: FxHashMap<Option<u32>, u32>,
}

impl Method {
    pub fn frame(&self, bytecode: Option<u32>) -> RuntimeFrame {
        let earlier = self
            .lines
            .iter()
            .filter(|(start, _)| bytecode.is_some_and(|it| *start <= it));
        RuntimeFrame {
            name: self.name.clone(),
            file: self.file.clone(),
            first_line: 0,
            line: earlier
                .max_by_key(|(start, _)| start)
                .map_or(0, |&(_, line)| line),
        }
    }
}

impl Reader {
    /// The method at `address`, which a stack had at `time`.
    pub(super) fn method(&mut self, address: u64, time: u64) -> Option<&mut Method> {
        let quiet_since = Some(self.collections.quiet_since(&*self.memory, time)?);
        if self
            .methods
            .get(&address)
            .is_none_or(|it| it.is_stale(time, quiet_since))
        {
            let (checked_at, identity) = (self.memory.now(), self.identify(address)?);
            match self
                .methods
                .get_mut(&address)
                .filter(|it| it.value.identity == identity)
            {
                Some(known) => known.checked_at = checked_at,
                None => {
                    let method = self.describe(address, identity)?;
                    let known = self.known(method, checked_at)?;
                    self.methods.insert(address, known);
                }
            }
        }
        self.methods
            .get_mut(&address)
            .and_then(|it| Known::at(it, time))
    }

    /// The text of the symbol at `address`.
    fn symbol(&self, address: u64) -> Option<Vec<u8>> {
        let fields = &self.structs.method;
        let len = self.memory.field(address, fields.symbol_length)?;
        self.memory
            .bytes(address.checked_add(fields.symbol_body)?, len)
    }

    /// The address of a symbol in the pool of the `ConstMethod` that starts with `header`.
    fn pooled(&self, header: &[u8], index: u64) -> Option<u64> {
        let fields = &self.structs.method;
        let slot =
            (fields.pool.of(header)?).checked_add(fields.pool_bytes + 8 * (index % MAX_COUNT))?;
        Some(self.memory.word(slot)? & !1)
    }

    fn header(&self, method: u64) -> Option<(u64, Vec<u8>)> {
        let constant = self.memory.field(method, self.structs.method.constant)?;
        Some((
            constant,
            self.memory
                .bytes(constant, self.structs.method.constant_bytes)?,
        ))
    }

    fn identify(&self, address: u64) -> Option<Identity> {
        let (fields, (constant, mut header)) = (&self.structs.method, self.header(address)?);
        let holder = self.memory.field(fields.pool.of(&header)?, fields.holder)?;
        // It starts with a hash of the signature, which is filled in on first use.
        header.get_mut(..8)?.fill(0);
        Some(Identity {
            class: self.symbol(self.memory.field(holder, fields.class_name)?)?,
            name: self.symbol(self.pooled(&header, fields.name_index.of(&header)?)?)?,
            constant,
            header,
            holder,
        })
    }

    fn describe(&self, address: u64, identity: Identity) -> Option<Method> {
        let (fields, Identity { header, holder, .. }) = (&self.structs.method, &identity);
        // The name of a hidden class, such as a lambda's, ends in an address.
        let class = identity
            .class
            .rsplit_once_str("+0x")
            .map_or(&identity.class[..], |it| it.0);
        let mut name = [&class.replace("/", "."), &b"."[..], &identity.name].concat();
        if self.is_overloaded(address, &identity)? {
            let signature =
                self.symbol(self.pooled(header, fields.signature_index.of(header)?)?)?;
            name.extend(parameters(&signature)?);
        }
        let file_index = match fields.file_index {
            Ok(in_pool) => self.memory.field(fields.pool.of(header)?, in_pool)?,
            Err(in_class) => self.memory.field(*holder, in_class)?,
        };
        let package = &class[..class.rfind_byte(b'/').map_or(0, |slash| slash + 1)];
        let file = match file_index {
            0 => Vec::new(),
            index => [package, &self.symbol(self.pooled(header, index)?)?].concat(),
        };
        let start = identity.constant.checked_add(fields.constant_bytes)?;
        let size = fields.code_size.of(header)? % MAX_COUNT;
        let has_lines = fields.flags.of(header)? & HAS_LINES != 0;
        let lines = has_lines.then(|| self.lines(start.checked_add(size)?, size));
        Some(Method {
            name: name[..].into(),
            file: file[..].into(),
            bytecodes: start..start.checked_add(size)?,
            lines: lines.flatten().unwrap_or_default(),
            numbers: FxHashMap::default(),
            identity,
        })
    }

    /// `None` if its class does not list it, so that it is no method. Those of one name are neighbours.
    fn is_overloaded(&self, address: u64, identity: &Identity) -> Option<bool> {
        let fields = &self.structs.method;
        let array = self.memory.field(identity.holder, fields.methods)?;
        let count = self
            .memory
            .field(array, ARRAY_LENGTH)
            .filter(|&it| it < MAX_COUNT)?;
        let methods = self
            .memory
            .bytes(array.checked_add(ARRAY_POINTERS)?, 8 * count)?;
        let methods = methods.as_chunks().0;
        let own = methods.iter().position(|it| *it == address.to_le_bytes())?;
        let name_of = |header: &[u8]| self.pooled(header, fields.name_index.of(header)?);
        let name = name_of(&identity.header)?;
        let neighbour =
            |index: usize| name_of(&self.header(u64::from_le_bytes(*methods.get(index)?))?.1);
        Some(
            [own.wrapping_sub(1), own + 1]
                .into_iter()
                .any(|it| neighbour(it) == Some(name)),
        )
    }

    /// The table at `address`, whose length shows only at its end.
    fn lines(&self, address: u64, bytecodes: u64) -> Option<Vec<(u32, u32)>> {
        let lengths = [
            256.min(4096 - address % 4096),
            4096,
            MAX_LINE_BYTES * bytecodes + 1,
        ];
        let read = |len| compressed::lines(&self.memory.bytes(address, len)?, self.structs.version);
        lengths.into_iter().find_map(read)
    }
}

/// `(String, int[])` for `(Ljava/lang/String;[I)V`.
fn parameters(signature: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut all) = (signature.strip_prefix(b"(")?, Vec::new());
    while !rest.starts_with(b")") {
        let dimensions = rest.iter().position(|&byte| byte != b'[')?;
        let (first, name): (u8, &[u8]);
        (first, rest) = (rest[dimensions], &rest[dimensions + 1..]);
        name = match first {
            b'B' => b"byte",
            b'C' => b"char",
            b'D' => b"double",
            b'F' => b"float",
            b'I' => b"int",
            b'J' => b"long",
            b'S' => b"short",
            b'Z' => b"boolean",
            b'L' => {
                let class;
                (class, rest) = rest.split_once_str(";")?;
                class.rsplit_str("/").next()?
            }
            _ => return None,
        };
        all.push([name, &b"[]".repeat(dimensions)].concat());
    }
    Some([b"(", &all.join(&b", "[..])[..], b")"].concat())
}
