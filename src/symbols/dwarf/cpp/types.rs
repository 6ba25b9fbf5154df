//! Types and lists of parameters.

use gimli::{DwTag, constants as dw};

use super::{Entry, Speller, gcc_text};
use crate::symbols::demangle::MAX_LEN;

/// A type's text before and after the place of a declared name: `int (*` and `)(long)`.
#[derive(Default)]
pub(super) struct Declarator {
    left: String,
    right: String,
    /// It is a function or an array, so a pointer to it needs brackets.
    needs_brackets: bool,
}

/// The qualifiers that are on a type itself.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Qualifiers {
    is_const: bool,
    is_volatile: bool,
}

impl Qualifiers {
    pub(super) fn text(self) -> &'static str {
        ["", " const", " volatile", " const volatile"]
            [usize::from(self.is_const) + 2 * usize::from(self.is_volatile)]
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self {
            is_const: self.is_const && !other.is_const,
            is_volatile: self.is_volatile && !other.is_volatile,
        }
    }
}

impl Declarator {
    fn named(left: String) -> Self {
        Self {
            left,
            ..Self::default()
        }
    }

    fn behind(mut self, pointer: &str) -> Self {
        if std::mem::take(&mut self.needs_brackets) {
            self.left += if self.left.ends_with(' ') { "(" } else { " (" };
            let gap = if self.right.starts_with('[') { " " } else { "" };
            self.right = format!("){gap}{}", self.right);
        } else if !pointer.starts_with(['*', '&']) {
            self.left.push(' ');
        }
        self.left += pointer;
        self
    }

    /// Makes it the result of a function, or the element of an array.
    fn before(mut self, suffix: &str) -> Self {
        self.right.insert_str(0, suffix);
        self.needs_brackets = true;
        self
    }

    fn text(self) -> String {
        let gap = if self.needs_brackets { " " } else { "" };
        format!("{}{gap}{}", self.left, self.right)
    }
}

pub(super) fn pointer_sign(tag: DwTag) -> Option<&'static str> {
    match tag {
        dw::DW_TAG_pointer_type => Some("*"),
        dw::DW_TAG_reference_type => Some("&"),
        dw::DW_TAG_rvalue_reference_type => Some("&&"),
        _ => None,
    }
}

impl<'a> Speller<'_, 'a> {
    /// The type that `entry` has or returns.
    pub(super) fn type_of(&mut self, entry: &Entry<'a>) -> Option<String> {
        Some(self.declarator_of(entry)?.text())
    }

    /// The type of `entry` without typedefs and qualifiers, which is `None` for `void`.
    pub(super) fn bare_type_of(
        &mut self,
        entry: &Entry<'a>,
    ) -> Option<(Option<Entry<'a>>, Qualifiers)> {
        if !entry.has(dw::DW_AT_type) {
            return Some((None, Qualifiers::default()));
        }
        let target = self.entries.follow(entry, dw::DW_AT_type)?;
        let tag = target.tag();
        let (dw::DW_TAG_typedef
        | dw::DW_TAG_const_type
        | dw::DW_TAG_volatile_type
        | dw::DW_TAG_restrict_type) = tag
        else {
            return Some((Some(target), Qualifiers::default()));
        };
        let (bare, mut qualifiers) = self.step(|this| this.bare_type_of(&target))?;
        qualifiers.is_const |= tag == dw::DW_TAG_const_type;
        qualifiers.is_volatile |= tag == dw::DW_TAG_volatile_type;
        Some((bare, qualifiers))
    }

    fn declarator_of(&mut self, entry: &Entry<'a>) -> Option<Declarator> {
        let (bare, qualifiers) = self.bare_type_of(entry)?;
        let mut declarator = self.declarator(bare)?;
        // GCC qualifies an array as well as its elements.
        if !declarator.left.ends_with(qualifiers.text()) {
            declarator.left += qualifiers.text();
        }
        Some(declarator)
    }

    fn declarator(&mut self, bare: Option<Entry<'a>>) -> Option<Declarator> {
        let Some(entry) = bare else {
            return Some(Declarator::named("void".into()));
        };
        let declarator = self.step(|this| this.spell_type(entry))?;
        (declarator.left.len() + declarator.right.len() <= MAX_LEN).then_some(declarator)
    }

    fn spell_type(&mut self, entry: Entry<'a>) -> Option<Declarator> {
        if let Some(sign) = pointer_sign(entry.tag()) {
            return Some(self.declarator_of(&entry)?.behind(sign));
        }
        Some(match entry.tag() {
            dw::DW_TAG_base_type | dw::DW_TAG_unspecified_type => {
                Declarator::named(gcc_text::builtin(self.name(&entry)?).into())
            }
            dw::DW_TAG_ptr_to_member_type => {
                let class = self.entries.follow(&entry, dw::DW_AT_containing_type)?;
                let pointer = self.scope(class)? + "::*";
                self.declarator_of(&entry)?.behind(&pointer)
            }
            dw::DW_TAG_subroutine_type => {
                let parameters = self.parameters(&entry, &entry)?;
                self.declarator_of(&entry)?.before(&parameters)
            }
            dw::DW_TAG_array_type => {
                let len = |range: &Entry| {
                    let by_bound = || range.number(dw::DW_AT_upper_bound)?.checked_add(1);
                    let len = range.number(dw::DW_AT_count).or_else(by_bound);
                    len.map_or(String::new(), |len| len.to_string())
                };
                let ranges = entry.children(&[dw::DW_TAG_subrange_type]);
                let lens: Vec<String> = ranges.iter().map(len).collect();
                let element = self.declarator_of(&entry)?;
                match entry.has(dw::DW_AT_GNU_vector) {
                    true => {
                        Declarator::named(format!("{} __vector({})", element.text(), lens.concat()))
                    }
                    false => element.before(&format!("[{}]", lens.join("]["))),
                }
            }
            _ if entry.is_class() || entry.tag() == dw::DW_TAG_enumeration_type => {
                Declarator::named(self.scope(entry)?)
            }
            _ => return None,
        })
    }

    /// The declared parameters of a function or of its type, and apart from them `this`.
    pub(super) fn parameter_entries(function: &Entry<'a>) -> (Vec<Entry<'a>>, Option<Entry<'a>>) {
        const ONE: [DwTag; 2] = [
            dw::DW_TAG_formal_parameter,
            dw::DW_TAG_unspecified_parameters,
        ];
        let mut all = Vec::new();
        for child in function.children(&[ONE[0], ONE[1], dw::DW_TAG_GNU_formal_parameter_pack]) {
            match child.tag() {
                dw::DW_TAG_GNU_formal_parameter_pack => all.extend(child.children(&ONE)),
                _ => all.push(child),
            }
        }
        let hidden: Vec<_> = all
            .extract_if(.., |it| it.has(dw::DW_AT_artificial))
            .collect();
        (all, hidden.into_iter().next())
    }

    pub(super) fn parameter(&mut self, parameter: &Entry<'a>) -> Option<String> {
        if parameter.tag() == dw::DW_TAG_unspecified_parameters {
            return Some("...".into());
        }
        let (bare, _) = self.bare_type_of(parameter)?;
        Some(self.declarator(Some(bare?))?.text())
    }

    /// `(int, char const*) const &`, from the children of `listed`.
    pub(super) fn parameters(
        &mut self,
        function: &Entry<'a>,
        listed: &Entry<'a>,
    ) -> Option<String> {
        let (declared, this) = Self::parameter_entries(listed);
        let types = declared.iter().map(|it| self.parameter(it));
        let types = types.collect::<Option<Vec<_>>>()?.join(", ");
        let qualifiers = match this {
            Some(this) => {
                let pointer = self.bare_type_of(&this)?.0?;
                self.bare_type_of(&pointer)?.1.text()
            }
            None => "",
        };
        let reference = match () {
            _ if function.has(dw::DW_AT_reference) => " &",
            _ if function.has(dw::DW_AT_rvalue_reference) => " &&",
            _ => "",
        };
        Some(format!("({types}){qualifiers}{reference}"))
    }
}
