//! Which function has each address, at one moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::base::Name;

/// Addresses and their function. An empty name says that it may be one of several.
pub type Span = (Range<u64>, Name);

/// Cheap to copy, as each fork does.
#[derive(Clone, Default)]
pub struct Owners {
    /// The end and the name, by the start. No two overlap.
    spans: Arc<BTreeMap<u64, (u64, Name)>>,
}

impl Owners {
    pub fn find(&self, address: u64) -> Option<Span> {
        let (&start, (end, name)) = self.spans.range(..=address).next_back()?;
        (address < *end).then(|| (start..*end, name.clone()))
    }

    /// Takes out all that lies in `range`, and returns it in order.
    pub fn remove(&mut self, range: &Range<u64>) -> Vec<Span> {
        let spans = Arc::make_mut(&mut self.spans);
        for cut in [range.start, range.end] {
            if let Some((_, (end, name))) = spans.range_mut(..cut).next_back()
                && *end > cut
            {
                let upper = (std::mem::replace(end, cut), name.clone());
                spans.insert(cut, upper);
            }
        }
        let removed = spans.extract_if(range.clone(), |_, _| true);
        (removed.map(|(start, (end, name))| (start..end, name))).collect()
    }

    /// The function is there now.
    pub fn assign(&mut self, (range, name): &Span) {
        self.remove(range);
        self.insert((range.clone(), name.clone()));
    }

    /// The function may be there: it names what had no owner, and puts other owners in doubt.
    pub fn propose(&mut self, span: &Span) {
        self.contest(span, true);
    }

    /// Like [`Owners::propose`], but names nothing.
    pub fn dispute(&mut self, span: &Span) {
        self.contest(span, false);
    }

    pub fn dispute_all(&mut self) {
        let spans = Arc::make_mut(&mut self.spans).values_mut();
        spans.for_each(|(_, name)| *name = Name::default());
    }

    fn contest(&mut self, (range, name): &Span, fills: bool) {
        let mut pieces: Vec<Span> = Vec::new();
        let mut add = |range: Range<u64>, name: Name| match pieces.last_mut() {
            Some((last, known)) if last.end == range.start && *known == name => {
                last.end = range.end
            }
            _ => pieces.push((range, name)),
        };
        let mut next = range.start;
        for (held, owner) in self.remove(range) {
            if fills && next < held.start {
                add(next..held.start, name.clone());
            }
            next = held.end;
            add(
                held,
                if owner == *name {
                    owner
                } else {
                    Name::default()
                },
            );
        }
        if fills && next < range.end {
            add(next..range.end, name.clone());
        }
        pieces.into_iter().for_each(|piece| self.insert(piece));
    }

    fn insert(&mut self, (range, name): Span) {
        if !range.is_empty() {
            Arc::make_mut(&mut self.spans).insert(range.start, (range.end, name));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_name_for_each_address(
            steps in prop::collection::vec((0..4, 0u64..40, 0u64..12, "[abc]"), 0..30),
        ) {
            let (mut owners, mut plain) = (Owners::default(), vec![None::<Name>; 52]);
            for (step, start, size, name) in steps {
                let span: Span = (start..start + size, name.into());
                match step {
                    0 => owners.assign(&span),
                    1 => owners.propose(&span),
                    2 => owners.dispute(&span),
                    _ => _ = owners.remove(&span.0),
                }
                for owner in &mut plain[start as usize..(start + size) as usize] {
                    *owner = match (step, owner.take()) {
                        (0, _) | (1, None) => Some(span.1.clone()),
                        (3, _) | (_, None) => None,
                        (_, Some(known)) if known == span.1 => Some(known),
                        _ => Some(Name::default()),
                    };
                }
            }
            for (address, owner) in (0..).zip(plain) {
                prop_assert_eq!(owners.find(address).map(|(_, name)| name), owner);
            }
        }
    }
}
