//! The function table of Go 1.18 and later, which even stripped programs keep. It has each
//! function's name, frame sizes, lines and inlined calls.

use gimli::Reader;

use super::Binary;
use crate::format::until_nul;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// The fields of the table's header, which follow its first eight bytes.
const COUNT: usize = 0;
const NAMES: usize = 3;
const UNITS: usize = 4;
const FILES: usize = 5;
const VALUES: usize = 6;
const FUNCTIONS: usize = 7;
/// The offsets of a function's fields.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILE_NUMBERS: usize = 20;
const LINES: usize = 24;
const PCDATA_COUNT: usize = 28;
const UNIT: usize = 32;
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;
/// The word of `runtime.moduledata` that says where the code starts.
const MODULE_TEXT: u64 = 22;
// These bound the work for one address.
const MAX_TABLE_BYTES: usize = 1 << 20;
const MAX_INLINED: usize = 256;
/// How many places that look like the table's header are tried.
const MAX_HEADERS: usize = 16;

/// The addresses of what the table needs.
#[derive(Clone, Copy)]
pub(super) struct GoModule {
    table: u64,
    text: u64,
    /// What a function's `funcdata` counts from.
    function_data: u64,
}

/// What differs between Go 1.18 and 1.20.
struct Layout {
    function_bytes: usize,
    /// The word of `runtime.moduledata` with [`GoModule::function_data`].
    module_function_data: u64,
    /// An inlined call's size, and where its name is. Its caller's instruction follows that.
    call_bytes: usize,
    call_name: usize,
}

/// A view of a program's function table.
#[derive(Clone, Copy)]
pub(crate) struct GoFunctions<'a> {
    binary: &'a Binary,
    module: GoModule,
    layout: &'static Layout,
    table: &'a [u8],
}

/// One function of the table.
#[derive(Clone, Copy)]
pub(crate) struct GoFunction<'a> {
    all: GoFunctions<'a>,
    record: &'a [u8],
    pub name: &'a [u8],
    pub start: u64,
    pub size: u64,
}

impl Layout {
    fn of(table: &[u8]) -> Option<&'static Self> {
        match u32_at(table, 0)? {
            MAGIC_1_18 => Some(&Self {
                function_bytes: 40,
                module_function_data: 38,
                call_bytes: 20,
                call_name: 12,
            }),
            MAGIC_1_20 => Some(&Self {
                function_bytes: 44,
                module_function_data: 40,
                call_bytes: 16,
                call_name: 4,
            }),
            _ => None,
        }
    }
}

impl Binary {
    pub(crate) fn go_functions(&self) -> Option<GoFunctions<'_>> {
        let module = (*self.go_module.get_or_init(|| self.find_go_module()))?;
        let table = self.bytes_at(module.table)?;
        Some(GoFunctions {
            binary: self,
            module,
            layout: Layout::of(table)?,
            table,
        })
    }

    fn find_go_module(&self) -> Option<GoModule> {
        let names = [".gopclntab", ".data.rel.ro.gopclntab"];
        if let Some(section) = names.iter().find_map(|name| self.section(name)) {
            return self.go_module_of(section.address);
        }
        // An external linker merges the table of a position-independent program into other data.
        let marks = [".go.buildinfo", ".note.go.buildid"];
        marks.iter().find(|name| self.has_section(name))?;
        let data = self.section(".data.rel.ro")?;
        let words = data.data.as_chunks::<8>().0.iter().zip((0..).step_by(8));
        let is_header =
            |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
        (words.filter(|(word, _)| is_header(word)).take(MAX_HEADERS))
            .find_map(|(_, at)| self.go_module_of(data.address.checked_add(at)?))
    }

    /// Finds `runtime.moduledata`, which starts with pointers to the table and to its names. The
    /// header's own word for the start of the code is not always filled in.
    fn go_module_of(&self, table: u64) -> Option<GoModule> {
        let header = self.bytes_at(table).filter(|it| it.get(7) == Some(&8))?;
        let (layout, names) = (
            Layout::of(header)?,
            table.checked_add(field(header, NAMES)?)?,
        );
        self.pointers_to(table)
            .take(MAX_HEADERS)
            .find_map(|module| {
                let word = |index: u64| self.pointer_at(module.checked_add(8 * index)?);
                word(1).filter(|&word| word == names)?;
                Some(GoModule {
                    table,
                    text: word(MODULE_TEXT)?,
                    function_data: word(layout.module_function_data).unwrap_or(0),
                })
            })
    }
}

impl<'a> GoFunctions<'a> {
    fn part(&self, index: usize) -> Option<&'a [u8]> {
        self.table
            .get(usize::try_from(field(self.table, index)?).ok()?..)
    }

    /// Each row is a function's start and the place of its record. A last start ends the code.
    fn rows(&self) -> Option<&'a [[u8; 8]]> {
        let count = usize::try_from(field(self.table, COUNT)?).ok()?;
        self.part(FUNCTIONS)?.as_chunks().0.get(..=count)
    }

    fn name(&self, offset: u32) -> Option<&'a [u8]> {
        let (before, name) = self.part(NAMES)?.split_at_checked(offset as usize)?;
        let name = until_nul(&name[..name.len().min(MAX_TABLE_BYTES)]);
        (before.last().is_none_or(|&byte| byte == 0) && !name.is_empty()).then_some(name)
    }

    fn function(&self, [row, next]: &[[u8; 8]; 2]) -> Option<GoFunction<'a>> {
        let record = self.part(FUNCTIONS)?.get(u32_at(row, 4)? as usize..)?;
        let start = u32_at(row, 0)?;
        Some(GoFunction {
            all: *self,
            record,
            name: self.name(u32_at(record, NAME)?)?,
            start: self.module.text.checked_add(start.into())?,
            size: u32_at(next, 0)?.checked_sub(start)?.into(),
        })
    }

    pub fn find(&self, address: u64) -> Option<GoFunction<'a>> {
        let offset = u32::try_from(address.checked_sub(self.module.text)?).ok()?;
        let rows = self.rows()?;
        let after = rows.partition_point(|row| u32_at(row, 0) <= Some(offset));
        let function = self.function(rows[after.checked_sub(1)?..].first_chunk()?)?;
        function.frame_size(address).map(|_| function)
    }

    /// The functions of one name: an assembly function and its wrapper share theirs.
    pub fn named(self, name: &[u8]) -> impl Iterator<Item = GoFunction<'a>> {
        let rows = self.rows().unwrap_or_default().array_windows();
        rows.filter_map(move |rows| self.function(rows).filter(|it| it.name == name))
    }
}

impl<'a> GoFunction<'a> {
    fn flag(&self, bit: u8) -> bool {
        let flags = self.record.get(self.all.layout.function_bytes - 3);
        flags.is_some_and(|flags| flags & bit != 0)
    }

    /// Whether stacks end in it.
    pub fn is_top_frame(&self) -> bool {
        self.flag(1)
    }

    /// Whether it sets the stack pointer in a way that its frame sizes do not show.
    pub fn writes_stack_pointer(&self) -> bool {
        self.flag(2)
    }

    /// The value for `address` in the table whose offset is in the field at `at`. A table is pairs
    /// of a change in the value and a length of code.
    fn value(&self, at: usize, address: u64) -> Option<i32> {
        let table = u32_at(self.record, at).filter(|&table| table != 0)?;
        let table = self.all.part(VALUES)?.get(table as usize..)?;
        let table = &table[..table.len().min(MAX_TABLE_BYTES)];
        let mut table = gimli::EndianSlice::new(table, gimli::LittleEndian);
        let mut next = || u32::try_from(table.read_uleb128().ok()?).ok();
        let (mut value, mut end, instruction) = (-1i32, 0, u64::from(self.all.table[6]));
        while end <= address.checked_sub(self.start)? {
            let zigzag = next().filter(|&change| change != 0 || end == 0)?;
            value = value.checked_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))?;
            end += u64::from(next()?) * instruction;
        }
        Some(value)
    }

    pub fn frame_size(&self, address: u64) -> Option<i32> {
        (self.value(FRAME_SIZES, address)).filter(|size| (0..1 << 30).contains(size))
    }

    /// The file and line of an instruction, in the innermost function that is inlined there.
    pub fn line(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let number = u32::try_from(self.value(FILE_NUMBERS, address)?).ok()?;
        let index = u32_at(self.record, UNIT)?.checked_add(number)? as usize;
        let file = u32_at(self.all.part(UNITS)?, index.checked_mul(4)?)?;
        let file = until_nul(self.all.part(FILES)?.get(file as usize..)?);
        Some((file, u32::try_from(self.value(LINES, address)?).ok()?))
    }

    /// The functions inlined at `address`, innermost first. With each is an instruction that has
    /// the line of its call. `None` if the table is not sound.
    pub fn inlined(&self, address: u64) -> Option<Vec<(&'a [u8], u64)>> {
        let Layout {
            function_bytes,
            call_bytes,
            call_name,
            ..
        } = *self.all.layout;
        let tables = u32_at(self.record, PCDATA_COUNT)? as usize;
        let (mut calls, mut address) = (Vec::new(), address);
        while tables > PCDATA_INLINE_INDEX
            && let Some(index @ 0..) = self.value(function_bytes + 4 * PCDATA_INLINE_INDEX, address)
        {
            let tree = u32_at(
                self.record,
                function_bytes + 4 * (tables + FUNCDATA_INLINE_TREE),
            )?;
            let tree = self.all.module.function_data.checked_add(tree.into())?;
            let call =
                (self.all.binary.bytes_at(tree)?).get(index as usize * call_bytes + call_name..)?;
            let within = u64::from(u32_at(call, 4)?);
            if within >= self.size || calls.len() == MAX_INLINED {
                return None;
            }
            address = self.start.checked_add(within)?;
            calls.push((self.all.name(u32_at(call, 0)?)?, address));
        }
        Some(calls)
    }
}

fn field(header: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(
        *header.get(8 + 8 * index..)?.first_chunk()?,
    ))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
