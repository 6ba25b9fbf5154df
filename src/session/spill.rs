//! An unnamed file for chunks that must wait, as all do in a stream without round markers.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate};

/// A filesystem frees only whole blocks, so no two chunks share one.
const BLOCK: usize = 4096;

#[derive(Default)]
pub(super) struct SpillFile {
    file: Option<Arc<File>>,
    len: u64,
}

/// One chunk's bytes in the file. Dropping it gives their disk space back.
pub(super) struct Spilled {
    pub file: Arc<File>,
    pub offset: u64,
    pub len: usize,
}

impl SpillFile {
    pub fn store(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        let file = Arc::clone(match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile()?)),
        });
        let (offset, len) = (self.len, bytes.len());
        file.write_all_at(bytes, offset)?;
        self.len += len.next_multiple_of(BLOCK) as u64;
        Ok(Spilled { file, offset, len })
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let len = self.len.next_multiple_of(BLOCK) as u64;
        // A filesystem without holes frees the space when the file is closed.
        let _ = fallocate(&self.file, flags, self.offset, len);
    }
}

#[test]
fn a_dropped_chunk_frees_its_space_and_leaves_the_next_alone() {
    let mut spill = SpillFile::default();
    let [first, next] = [1 << 20 | 1, 9].map(|len| spill.store(&vec![7; len]).unwrap());
    drop(first);
    let blocks = std::os::unix::fs::MetadataExt::blocks(&next.file.metadata().unwrap());
    let mut bytes = [0; 9];
    next.file.read_exact_at(&mut bytes, next.offset).unwrap();
    assert_eq!((blocks * 512 < 1 << 19, bytes), (true, [7; 9]));
}
