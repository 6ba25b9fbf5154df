//! Turns the kernel's printed stacks back into addresses, which procfs hides even from root.

use rustc_hash::FxHashMap;

use crate::binary::kallsyms;
use crate::sys::sleeping::KernelFrame;

/// Where some functions start. `None` for a name that no function has, or several.
pub struct KernelFunctions<'a>(FxHashMap<&'a [u8], Option<u64>>);

impl<'a> KernelFunctions<'a> {
    /// Looks up the functions of `frames` in the text of kallsyms.
    pub fn new(frames: impl Iterator<Item = &'a KernelFrame>, table: &[u8]) -> Self {
        let mut starts: FxHashMap<_, _> = frames.map(|it| (&*it.function, Vec::new())).collect();
        for line in kallsyms::lines(table).filter(|line| line.is_code() && line.address != 0) {
            if let Some(found) = starts.get_mut(line.name()) {
                found.push(line.address);
            }
        }
        let only = |found: Vec<u64>| (found.len() == 1).then(|| found[0]);
        Self((starts.into_iter().map(|(name, all)| (name, only(all)))).collect())
    }

    /// The outer frames of a stack, as far in as they are certain.
    pub fn addresses(&self, frames: &[KernelFrame]) -> Vec<u64> {
        let address =
            |frame: &KernelFrame| (*self.0.get(&*frame.function)?)?.checked_add(frame.offset);
        let mut addresses: Vec<u64> = frames.iter().rev().map_while(address).collect();
        addresses.reverse();
        // Readers take the first for an instruction. After a last call, that is the next function's.
        if let Some(first) = addresses.first_mut() {
            *first -= 1;
        }
        addresses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_ends_before_a_name_that_two_functions_have() {
        let table = b"100 T inner\n200 t twice\n300 t twice\n400 T middle\n500 T outer\n";
        let frames = ["inner", "twice", "middle", "outer"].map(|name| KernelFrame {
            function: name.into(),
            offset: 9,
        });
        let functions = KernelFunctions::new(frames.iter(), table);
        assert_eq!(functions.addresses(&frames), [0x408, 0x509]);
    }
}
