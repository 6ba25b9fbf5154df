//! Annotates a function that a runtime named, which has lines and no instructions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Annotation, Annotator, Line, LineKind, Subject};
use crate::model::Weight;

/// How many lines are shown on each side of one that has samples.
const CONTEXT: u32 = 5;

impl Annotator<'_> {
    pub(super) fn annotate_statements(&self, subject: &Subject) -> Annotation {
        let code = self.profile.code();
        let (mut costs, mut source) = (BTreeMap::<u32, Weight>::new(), None);
        for &(location, weight) in &subject.locations {
            let own = code.frame(code.outer_frame(location)).source;
            *costs.entry(own.map_or(0, |it| it.line)).or_default() += weight;
            source = source.or(own);
        }
        let path = source.map(|it| code.file(it));
        let resolver = self
            .resolver(subject)
            .filter(|_| !self.options.without_source);
        let file = (resolver.zip(path)).and_then(|(it, path)| self.sources.get(it.store(), path));
        let text = |line| file.as_ref()?.whole_line(line);
        for line in Vec::from_iter(costs.keys().copied().filter(|&line| line != 0)) {
            let near = line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT);
            near.filter(|&it| text(it).is_some())
                .for_each(|it| _ = costs.entry(it).or_default());
        }
        let describe = |(&line, &weight): (&u32, &Weight)| {
            let place = source.filter(|_| line != 0).map(|mut source| {
                source.line = line;
                code.line(source, self.options.full_paths)
            });
            let parts = [place.or(Some("(line unknown)".into())), text(line)];
            Line {
                kind: LineKind::Statement,
                weight,
                text: Vec::from_iter(parts.into_iter().flatten()).join("  "),
            }
        };
        let lines = Vec::from_iter(costs.iter().map(describe));
        let mut hottest = Vec::from_iter(lines.iter().filter(|it| it.weight.samples > 0).cloned());
        hottest
            .iter_mut()
            .for_each(|it| it.kind = LineKind::Source { depth: 0 });
        hottest.sort_by_key(|it| Reverse(it.weight.period));
        let key = self.key(subject);
        let notices = resolver
            .map(|it| self.stale_sources(it, key, None, path.map(|it| (it, &file)).into_iter()));
        Annotation {
            address: 0,
            hottest,
            lines,
            notices: notices.unwrap_or_default(),
        }
    }
}
