//! Which objects a recording's samples touched.

use super::driver::{Consumer, Driver};
use super::granularity::Granularity;
use super::reader::Reader;
use super::walker::{Walker, WalkerCache};
use crate::base::{ObjectKey, ObjectKind};
use crate::format::RawRecord;
use crate::session::{self, Item};
use crate::symbols::Detail;

/// Walks each sample only so that the reader learns its locations.
struct HitPass<'a> {
    walker: Walker<'a>,
    stack: Vec<u32>,
}

impl Consumer for HitPass<'_> {
    type Kept = WalkerCache;
    type Output = ();

    fn add(&mut self, item: Item, _: RawRecord) {
        let Item::Hit(hit) = item else { return };
        self.walker.enter(&hit);
        self.stack.clear();
        self.walker.walk(&hit, &mut self.stack);
        for branch in hit.sample.branches.iter() {
            self.walker.locate_anywhere(branch.from);
            self.walker.locate_anywhere(branch.to);
        }
    }

    fn finish(self) -> (WalkerCache, ()) {
        (self.walker.finish(), ())
    }
}

impl Reader {
    /// Reads to the end, and lists each object that a sample, a caller or a branch is in, in the
    /// order in which they were mapped. Stack copies are unwound; no symbol is read.
    pub fn hit_objects(&mut self) -> Result<Vec<ObjectKey>, session::Error> {
        let mut driver = Driver::default();
        while let Some(window) = self.next_window()? {
            driver.run(self.session(), &window.chunks, |cache, _| HitPass {
                walker: Walker::new(self, cache, Granularity::Address, Detail::default()),
                stack: Vec::new(),
            })?;
        }
        let keys = self
            .walked_objects()
            .into_iter()
            .map(|id| self.key(id).clone());
        Ok(keys
            .filter(|key| !matches!(key.kind, ObjectKind::Unknown | ObjectKind::Runtime(_)))
            .collect())
    }
}
