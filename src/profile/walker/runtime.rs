//! Puts a runtime's own frames in their places among a sample's native ones.

use super::Walker;
use crate::base::CpuMode;
use crate::format::{RuntimeStack, StackPart};
use crate::model::{Address, Location, LocationId, Marker};

impl Walker<'_> {
    /// Rewrites the user frames, which are those of `out` from `start` on. A runtime's frame gets
    /// the address of the native frame that follows it.
    pub(super) fn splice(&mut self, stack: RuntimeStack, start: usize, out: &mut Vec<u32>) {
        let mut native = std::mem::take(&mut self.cache.native);
        let addresses = self.addresses.as_mut().map(|it| it.drain(start..));
        let addresses = addresses.into_iter().flatten().chain(std::iter::repeat(0));
        native.clear();
        native.extend(out.drain(start..).zip(addresses));
        let mut rest = &native[..];
        for part in stack.parts().chain([StackPart::Native(u32::MAX)]) {
            let (count, is_shown) = match part {
                StackPart::Location(number) => {
                    out.push(self.runtime_location(number).0);
                    self.note([rest.first().map_or(0, |&(_, address)| address)]);
                    continue;
                }
                StackPart::Native(count) => (count, true),
                StackPart::Interpreter(count) => (count, self.reader.shows_interpreter),
                StackPart::Replaced(count) => (count, false),
            };
            let frames;
            (frames, rest) = rest.split_at(rest.len().min(count as usize));
            if is_shown {
                out.extend(frames.iter().map(|&(number, _)| number));
                self.note(frames.iter().map(|&(_, address)| address));
            }
        }
        // Only a damaged sample hides all of its frames.
        if out.len() == start {
            out.push(LocationId::from(Marker::UnknownStack).0);
            self.note([0]);
        }
        self.cache.native = native;
    }

    fn runtime_location(&mut self, number: u32) -> LocationId {
        if let Some(&id) = self.cache.runtime_locations.get(&number) {
            return id;
        }
        let Some(&(object, _)) = self.reader.session().timeline().runtime_location(number) else {
            return Marker::UnknownStack.into();
        };
        let location = Location::Named(Address::new(object, number.into(), CpuMode::User));
        let id = self.reader.locations.intern(location);
        self.cache.runtime_locations.insert(number, id);
        id
    }
}
