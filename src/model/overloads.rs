//! Shows the parameters of functions that only the profile as a whole proves to be overloads.
//!
//! The resolver sees an object's symbols and one unit of its DWARF at a time, so it cannot know of
//! an overload that is only ever inlined, and only in other units.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{DsoId, FrameTable};
use crate::base::Name;

impl FrameTable {
    pub(crate) fn tell_overloads_apart(&mut self) {
        let mut first_of_name = FxHashMap::default();
        let mut overloaded: FxHashSet<(DsoId, Name)> = FxHashSet::default();
        for function in &self.functions {
            let Some(own) = &function.signature else {
                continue;
            };
            let first = *(first_of_name.entry((function.dso, own.plain()))).or_insert(own);
            if first.is_overloaded != own.is_overloaded
                || !own.is_overloaded && first.overloads(own)
            {
                overloaded.insert((function.dso, own.plain().clone()));
            }
        }
        if overloaded.is_empty() {
            return;
        }
        self.change_functions(|function| {
            if let Some(own) = &mut function.signature
                && overloaded.contains(&(function.dso, own.plain().clone()))
            {
                own.is_overloaded = true;
                // A name that is shown mangled stays so.
                function.name.take_if(|name| name == own.plain());
                function.name.get_or_insert_with(|| own.shown().clone());
            }
        });
    }
}
