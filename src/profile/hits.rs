//! Which objects a recording's samples touched.

use super::code::LocationId;
use super::grain::Grain;
use super::reader::Reader;
use super::walker::{Walker, WalkerCache};
use crate::base::{ObjectKey, ObjectKind, parallel};
use crate::session::{self, Item};
use crate::symbols::Detail;

impl Reader {
    /// Reads to the end, and lists each object that a sample, a caller or a branch is in, in the
    /// order in which they were mapped. Stack copies are unwound; no symbol is read.
    pub fn hit_objects(&mut self) -> Result<Vec<ObjectKey>, session::Error> {
        let mut caches: Vec<_> = std::iter::repeat_with(WalkerCache::default)
            .take(parallel::width())
            .collect();
        while let Some(window) = self.next_window()? {
            let outcomes = parallel::map_with(&mut caches, window.chunks.len(), |cache, index| {
                let mut walker = Walker::new(self, cache, Grain::Address, Detail::default());
                let mut stack = Vec::new();
                self.session().visit(&window.chunks[index], |item, _| {
                    let Item::Hit(hit) = item else { return };
                    walker.enter(&hit);
                    stack.clear();
                    walker.walk(&hit, &mut stack);
                    for branch in hit.sample.branches.iter() {
                        walker.locate_anywhere(branch.from);
                        walker.locate_anywhere(branch.to);
                    }
                })?;
                walker.finish();
                std::io::Result::Ok(())
            });
            outcomes
                .into_iter()
                .collect::<Result<(), _>>()
                .map_err(|error| self.session().error(error))?;
        }
        let mut hit = vec![false; self.code().objects().len()];
        self.locations()
            .iter()
            .skip(LocationId::CUT.index() + 1)
            .for_each(|location| hit[location.object.index()] = true);
        let objects = self.code().objects().iter().zip(hit);
        let known = objects.filter(|(object, hit)| *hit && object.key.kind != ObjectKind::Unknown);
        Ok(known.map(|(object, _)| object.key.clone()).collect())
    }
}
