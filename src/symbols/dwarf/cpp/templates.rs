//! The arguments of templates.
//!
//! An instance's name holds them as GCC's text, which lacks the types of numbers and the numbers of
//! lambdas. Its children hold them exactly, but only those whose parameters were first declared
//! with names: `std::allocator` and `std::tuple` have none.

use gimli::{AttributeValue, DwTag, constants as dw};

use super::types::pointer_sign;
use super::{Entry, Speller, gcc_text};
use crate::symbols::demangle::with_literal_suffixes;

const ARGUMENTS: [DwTag; 4] = [
    dw::DW_TAG_template_type_parameter,
    dw::DW_TAG_template_value_parameter,
    dw::DW_TAG_GNU_template_template_param,
    dw::DW_TAG_GNU_template_parameter_pack,
];

fn value(argument: &Entry) -> Option<i128> {
    match argument.value(dw::DW_AT_const_value)? {
        AttributeValue::Sdata(value) => Some(value.into()),
        value => value.udata_value().map(i128::from),
    }
}

impl<'a> Speller<'_, 'a> {
    /// The `name` of a class or a function, with its arguments if it is a template's instance.
    pub(super) fn instance(&mut self, entry: &Entry<'a>, name: &str) -> Option<String> {
        let Some((template, texts)) = gcc_text::split_arguments(name) else {
            return Some(name.into());
        };
        let (arguments, ends_in_empty_pack) = self.arguments(entry);
        if arguments.len() < texts.len() {
            let spelled = self.arguments_from_text(entry, &arguments, &texts);
            return Some(gcc_text::with_arguments(template, &spelled));
        }
        let spell = |(index, argument)| {
            let from_text = || Some(gcc_text::respell(texts.get(index).copied()?, &[]));
            self.argument(argument).or_else(from_text)
        };
        let spelled: Vec<_> = arguments
            .iter()
            .enumerate()
            .map(spell)
            .collect::<Option<_>>()?;
        let mut text = gcc_text::with_arguments(template, &spelled);
        // As the demangler has it.
        if ends_in_empty_pack && text.ends_with(" >") {
            text.remove(text.len() - 2);
        }
        Some(text)
    }

    /// `known` are those of the arguments that have entries.
    fn arguments_from_text(
        &mut self,
        instance: &Entry<'a>,
        known: &[Entry<'a>],
        texts: &[&str],
    ) -> Vec<String> {
        let mut classes = Vec::new();
        self.gather_classes(instance, &mut classes);
        let mut numbers = known.iter().filter(|it| value(it).is_some()).peekable();
        let spell = |text: &&str| {
            let number = numbers.next_if(|it| value(it) == text.parse().ok());
            let exact = number.and_then(|number| self.argument(number));
            exact.unwrap_or_else(|| gcc_text::respell(text, &classes))
        };
        texts.iter().map(spell).collect()
    }

    /// With packs laid open, and whether the last of all is an empty one.
    pub(super) fn arguments(&self, instance: &Entry<'a>) -> (Vec<Entry<'a>>, bool) {
        let (mut all, mut names, mut ends_in_empty_pack) = (Vec::new(), Vec::new(), false);
        for child in instance.children(&ARGUMENTS) {
            // GCC lists those of a generic lambda twice.
            let name = self.name(&child);
            if name.is_some() && names.contains(&name) {
                continue;
            }
            names.push(name);
            let known = all.len();
            match child.tag() {
                dw::DW_TAG_GNU_template_parameter_pack => all.extend(child.children(&ARGUMENTS)),
                _ => all.push(child),
            }
            ends_in_empty_pack = all.len() == known;
        }
        (all, ends_in_empty_pack)
    }

    fn argument(&mut self, argument: &Entry<'a>) -> Option<String> {
        if argument.tag() == dw::DW_TAG_template_type_parameter {
            return self.type_of(argument);
        }
        let (value, kind) = (value(argument)?, self.type_of(argument)?);
        Some(match kind.trim_end_matches(" const") {
            "bool" => (value != 0).to_string(),
            "int" => value.to_string(),
            kind => with_literal_suffixes(&format!("({kind}){value}")),
        })
    }

    /// Lists the classes among the arguments of `instance` and of its bases, which are mostly those
    /// that its text speaks of. Each has GCC's name without scopes, or none, and its whole name.
    fn gather_classes(&mut self, instance: &Entry<'a>, found: &mut Vec<gcc_text::Class<'a>>) {
        for argument in self.arguments(instance).0 {
            let Some(class) = self.class_behind(&argument) else {
                continue;
            };
            let name = self.name(&class);
            found.extend(self.scope(class).map(|whole| (name, whole)));
        }
        for base in instance.children(&[dw::DW_TAG_inheritance]) {
            self.step(|this| {
                let base = this.class_behind(&base)?;
                this.gather_classes(&base, found);
                Some(())
            });
        }
    }

    /// The class that is the type of `entry`, or that it points to.
    fn class_behind(&mut self, entry: &Entry<'a>) -> Option<Entry<'a>> {
        let bare = self.bare_type_of(entry)?.0?;
        match pointer_sign(bare.tag()) {
            Some(_) => self.step(|this| this.class_behind(&bare)),
            None => bare.is_class().then_some(bare),
        }
    }
}
