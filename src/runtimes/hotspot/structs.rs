//! Where this JVM keeps each field, from the tables that `libjvm.so` exports for debuggers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Unreadable;
use crate::binary::Binary;
use crate::format::until_nul;
use crate::runtimes::memory::{Field, Memory};

const VERSIONS: Range<u64> = 11..26;
/// The tables have a few thousand entries.
const MAX_ENTRIES: u64 = 20_000;
const MAX_HEAPS: u64 = 8;
/// No structure that is read whole is larger.
const MAX_STRUCTURE: u64 = 4096;

/// An address that a structure gives.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The pointer that it counts from, or else the structure itself.
    base: Option<Field>,
    offsets: [Option<Field>; 2],
}

pub(super) struct Heap {
    pub start: u64,
    /// A byte for each segment, which says how far back its block starts.
    pub map: u64,
    pub segment_bits: u32,
}

pub(super) struct Structs {
    pub version: u64,
    pub code: Range<u64>,
    pub heaps: Vec<Heap>,
    /// The Java heap's descriptor, and its count of collections.
    pub collections: (u64, Field),
    /// `-XX:+DebugNonSafepoints`: every compiled instruction has its scope.
    pub describes_all_code: bool,
    pub call_stub_return: u64,
    pub blob: BlobFields,
    pub codelets: CodeletFields,
    pub method: MethodFields,
}

pub(super) struct BlobFields {
    /// The header of a block of a heap, which its blob follows.
    pub block_bytes: u64,
    pub is_used: Field,
    pub header_bytes: u64,
    pub name: Field,
    pub frame_words: Field,
    pub code_start: Place,
    pub code_end: Place,
    // The rest are those of a compiled method.
    pub method: Field,
    pub compile_id: Field,
    pub original_pc: Field,
    pub deopt_handlers: [Place; 2],
    pub exception_handler: Place,
    pub stubs: Place,
    pub pcs: [Place; 2],
    pub scopes: Place,
    pub metadata: Place,
}

pub(super) struct CodeletFields {
    /// The address of the pointer to the interpreter's queue of codelets.
    pub queue: u64,
    pub buffer: Field,
    pub end: Field,
    pub size: Field,
    pub description: Field,
    pub bytecode: Field,
}

pub(super) struct MethodFields {
    pub constant: Field,
    /// In a `ConstMethod`, which its bytecodes follow.
    pub constant_bytes: u64,
    pub pool: Field,
    pub flags: Field,
    pub code_size: Field,
    pub name_index: Field,
    pub signature_index: Field,
    /// In a `ConstantPool`, which its entries follow.
    pub pool_bytes: u64,
    pub holder: Field,
    /// In the pool, or else in its class.
    pub file_index: Result<Field, Field>,
    pub class_name: Field,
    pub methods: Field,
    pub symbol_length: Field,
    pub symbol_body: u64,
}

impl Place {
    /// Its value in a copy of the structure at `address`.
    pub fn of(self, bytes: &[u8], address: u64) -> Option<u64> {
        let base = self.base.map_or(Some(address), |base| base.of(bytes))?;
        (self.offsets.iter().flatten()).try_fold(base, |sum, it| sum.checked_add(it.of(bytes)?))
    }
}

/// The exported tables. A static field's offset is its address.
struct Tables<'a> {
    memory: &'a (dyn Memory + 'static),
    binary: &'a Binary,
    bias: u64,
    fields: FxHashMap<(&'a [u8], &'a [u8]), Field>,
    sizes: FxHashMap<&'a [u8], u64>,
}

impl<'a> Tables<'a> {
    fn string(&self, address: u64) -> Option<&'a [u8]> {
        let rest = self.binary.bytes_at(address.checked_sub(self.bias)?)?;
        Some(until_nul(&rest[..rest.len().min(256)]))
    }

    /// The `columns` of each entry of a table, up to the one whose first column is zero.
    fn entries<const N: usize>(&self, kind: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        let exported = |name: String| {
            self.memory
                .word(self.binary.exported(&name)?.wrapping_add(self.bias))
        };
        let start = exported(format!("gHotSpotVM{kind}s"))?;
        let stride =
            exported(format!("gHotSpotVM{kind}EntryArrayStride")).filter(|&it| it < 256)?;
        let offsets = columns.map(|name| exported(format!("gHotSpotVM{kind}Entry{name}Offset")));
        let entry = |index: u64| {
            let bytes = self
                .memory
                .bytes(start.checked_add(index * stride)?, stride)?;
            let values = offsets.map(|offset| {
                Field {
                    offset: offset?,
                    width: 8,
                }
                .of(&bytes)
            });
            (values[0]? != 0).then(|| values.map(Option::unwrap_or_default))
        };
        Some((0..MAX_ENTRIES).map_while(entry).collect())
    }

    fn read(&mut self) -> Option<()> {
        let columns = ["TypeName", "FieldName", "TypeString", "Offset", "Address"];
        for [owner, name, kind, offset, address] in self.entries("Struct", columns)? {
            let width = match self.string(kind).unwrap_or_default() {
                b"bool" => 1,
                b"u2" | b"unsigned short" | b"uint16_t" => 2,
                b"int" | b"unsigned int" | b"u4" | b"Bytecodes::Code" => 4,
                _ => 8,
            };
            let offset = if address == 0 { offset } else { address };
            self.fields.insert(
                (self.string(owner)?, self.string(name)?),
                Field { offset, width },
            );
        }
        for [name, size] in self.entries("Type", ["TypeName", "Size"])? {
            self.sizes.insert(self.string(name)?, size);
        }
        Some(())
    }

    /// The first of the `Type::field` names, which are separated by spaces, that this version has.
    fn field(&self, names: &str) -> Option<Field> {
        names.split(' ').find_map(|name| {
            let (owner, name) = name.rsplit_once("::")?;
            self.fields
                .get(&(owner.as_bytes(), name.as_bytes()))
                .copied()
        })
    }

    fn size(&self, name: &str) -> Option<u64> {
        self.sizes
            .get(name.as_bytes())
            .copied()
            .filter(|size| (1..MAX_STRUCTURE).contains(size))
    }

    fn value(&self, name: &str) -> Option<u64> {
        self.memory.field(0, self.field(name)?)
    }

    /// The sum of the fields that are separated by `+`. Without a pointer, they are offsets.
    fn sum(&self, terms: &str) -> Option<Place> {
        let fields = terms.split('+').map(|name| self.field(name));
        let (pointers, offsets): (Vec<_>, Vec<_>) = fields
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .partition(|it| it.width == 8);
        Some(Place {
            base: pointers.first().copied(),
            offsets: [0, 1].map(|index| offsets.get(index).copied()),
        })
    }

    /// The first of the sums whose fields this version has.
    fn place(&self, choices: &[&str]) -> Option<Place> {
        choices.iter().find_map(|terms| self.sum(terms))
    }

    fn blob(&self) -> Option<BlobFields> {
        let metadata = match self.field("nmethod::_immutable_data") {
            Some(_) => self.place(&[
                "CodeBlob::_mutable_data+CodeBlob::_relocation_size",
                "CodeBlob::_data_offset+nmethod::_metadata_offset",
            ]),
            None => self.sum("nmethod::_metadata_offset"),
        };
        let immutable_scopes = "nmethod::_immutable_data+nmethod::_scopes_data_offset";
        Some(BlobFields {
            block_bytes: self.size("HeapBlock")?,
            is_used: self.field("HeapBlock::Header::_used")?,
            header_bytes: self.size("nmethod")?,
            name: self.field("CodeBlob::_name")?,
            frame_words: self.field("CodeBlob::_frame_size")?,
            code_start: self.place(&["CodeBlob::_code_begin", "CodeBlob::_code_offset"])?,
            code_end: self.place(&["CodeBlob::_code_end", "CodeBlob::_data_offset"])?,
            method: self.field("nmethod::_method CompiledMethod::_method")?,
            compile_id: self.field("nmethod::_compile_id")?,
            original_pc: self.field("nmethod::_orig_pc_offset")?,
            deopt_handlers: [
                self.place(&[
                    "CompiledMethod::_deopt_handler_begin",
                    "nmethod::_deopt_handler_offset",
                ])?,
                self.place(&[
                    "CompiledMethod::_deopt_mh_handler_begin",
                    "nmethod::_deopt_mh_handler_offset",
                ])?,
            ],
            exception_handler: self.sum("nmethod::_exception_offset")?,
            stubs: self.sum("nmethod::_stub_offset")?,
            pcs: [
                self.place(&[
                    "nmethod::_immutable_data+nmethod::_scopes_pcs_offset",
                    "nmethod::_scopes_pcs_offset",
                ])?,
                self.place(&[immutable_scopes, "nmethod::_dependencies_offset"])?,
            ],
            scopes: self.place(&[immutable_scopes, "CompiledMethod::_scopes_data_begin"])?,
            metadata: metadata?,
        })
    }

    fn codelets(&self) -> Option<CodeletFields> {
        Some(CodeletFields {
            queue: self.field("AbstractInterpreter::_code")?.offset,
            buffer: self.field("StubQueue::_stub_buffer")?,
            end: self.field("StubQueue::_queue_end")?,
            size: self.field("InterpreterCodelet::_size")?,
            description: self.field("InterpreterCodelet::_description")?,
            bytecode: self.field("InterpreterCodelet::_bytecode")?,
        })
    }

    fn method(&self) -> Option<MethodFields> {
        let in_class = || {
            self.field("InstanceKlass::_source_file_name_index")
                .map(Err)
        };
        Some(MethodFields {
            constant: self.field("Method::_constMethod")?,
            constant_bytes: self.size("ConstMethod")?,
            pool: self.field("ConstMethod::_constants")?,
            flags: self.field("ConstMethod::_flags ConstMethod::_flags._flags")?,
            code_size: self.field("ConstMethod::_code_size")?,
            name_index: self.field("ConstMethod::_name_index")?,
            signature_index: self.field("ConstMethod::_signature_index")?,
            pool_bytes: self.size("ConstantPool")?,
            holder: self.field("ConstantPool::_pool_holder")?,
            file_index: (self.field("ConstantPool::_source_file_name_index").map(Ok))
                .or_else(in_class)?,
            class_name: self.field("Klass::_name")?,
            methods: self.field("InstanceKlass::_methods")?,
            symbol_length: self.field("Symbol::_length")?,
            symbol_body: self.field("Symbol::_body")?.offset,
        })
    }

    fn heaps(&self) -> Option<Vec<Heap>> {
        let get = |object, name| self.memory.field(object, self.field(name)?);
        let array = self.value("CodeCache::_heaps")?;
        let count = get(array, "GrowableArrayBase::_len GenericGrowableArray::_len")?;
        let items = get(array, "GrowableArray<int>::_data")?;
        let heap = |index: u64| {
            let heap = self.memory.word(items.checked_add(8 * index)?)?;
            let start_of = |name| {
                get(
                    heap.checked_add(self.field(name)?.offset)?,
                    "VirtualSpace::_low",
                )
            };
            Some(Heap {
                start: start_of("CodeHeap::_memory")?,
                map: start_of("CodeHeap::_segmap")?,
                segment_bits: get(heap, "CodeHeap::_log2_segment_size").filter(|&bits| bits < 16)?
                    as u32,
            })
        };
        (0..count.min(MAX_HEAPS)).map(heap).collect()
    }

    fn flag(&self, name: &str) -> Option<bool> {
        let (size, count) = (self.size("JVMFlag")?, self.value("JVMFlag::numFlags")?);
        let all = self
            .memory
            .bytes(self.value("JVMFlag::flags")?, size * count.min(MAX_ENTRIES))?;
        let name_field = self.field("JVMFlag::_name")?;
        let is_it = |flag: &&[u8]| {
            name_field.of(flag).and_then(|it| self.string(it)) == Some(name.as_bytes())
        };
        let flag = all.chunks(size as usize).find(is_it)?;
        Some(
            self.memory
                .bytes(self.field("JVMFlag::_addr")?.of(flag)?, 1)?
                != [0],
        )
    }
}

impl Structs {
    /// `binary` is `libjvm.so`, to whose addresses the process has added `bias`.
    pub fn read(
        memory: &(dyn Memory + 'static),
        binary: &Binary,
        bias: u64,
    ) -> Result<Self, Unreadable> {
        let table = binary
            .exported("gHotSpotVMStructs")
            .ok_or(Unreadable::NotHotSpot)?;
        memory
            .read(table.wrapping_add(bias), &mut [0; 8])
            .map_err(|cause| match cause.kind() {
                std::io::ErrorKind::PermissionDenied => Unreadable::Denied,
                _ => Unreadable::NotNow,
            })?;
        let (fields, sizes) = Default::default();
        let mut tables = Tables {
            memory,
            binary,
            bias,
            fields,
            sizes,
        };
        tables.read().ok_or(Unreadable::NotNow)?;
        // These are set as the JVM starts, before it runs any Java.
        let started = |name| {
            tables
                .value(name)
                .filter(|&it| it != 0)
                .ok_or(Unreadable::NotNow)
        };
        // Before there were several code heaps, HotSpot had version numbers of its own.
        let version = match tables.field("CodeCache::_heap") {
            Some(_) => 8,
            None => started("Abstract_VM_Version::_vm_major_version")?,
        };
        let fields = || {
            Some((
                tables.blob()?,
                tables.codelets()?,
                tables.method()?,
                tables.field("CollectedHeap::_total_collections")?,
            ))
        };
        let fields = fields().filter(|_| VERSIONS.contains(&version));
        let (blob, codelets, method, collections) = fields.ok_or(Unreadable::Version(version))?;
        Ok(Self {
            version,
            collections: (started("Universe::_collectedHeap")?, collections),
            call_stub_return: started("StubRoutines::_call_stub_return_address")?,
            code: started("CodeCache::_low_bound")?..started("CodeCache::_high_bound")?,
            heaps: tables.heaps().ok_or(Unreadable::NotNow)?,
            describes_all_code: tables.flag("DebugNonSafepoints") == Some(true),
            blob,
            codelets,
            method,
        })
    }
}
