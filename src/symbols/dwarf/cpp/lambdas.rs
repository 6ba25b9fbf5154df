//! Lambdas and other classes without names, which symbols number within their scope.

use gimli::{DwTag, constants as dw};
use rustc_hash::FxHashMap;

use super::super::entries::Id;
use super::types::pointer_sign;
use super::{Entry, Speller};

/// From this version, GCC numbers the lambdas of each signature apart, as the ABI asks.
const GCC_COUNTS_BY_SIGNATURE: u32 = 13;
/// Stands for the parameters of a lambda where they cannot be told.
const UNKNOWN: &str = "?";

/// The names of the variables and typedefs of a scope, by their unnamed types and their own tags.
pub(super) type Owners = FxHashMap<(Id, DwTag), String>;

impl<'a> Speller<'_, 'a> {
    /// `{lambda(int)#2}` or `{unnamed type#1}`, without scopes.
    pub(super) fn unnamed_type(&mut self, class: &Entry<'a>) -> String {
        let is_lambda = self.is_lambda(class);
        let is_local = (class.parent()).is_some_and(|it| it.tag() == dw::DW_TAG_subprogram);
        let owner = (!is_lambda || !is_local)
            .then(|| self.owner(class, is_lambda))
            .flatten();
        let signature = is_lambda.then(|| self.lambda_parameters(class));
        let number = match owner {
            Some(_) => 1,
            None => self.number(class, signature.as_deref()),
        };
        match (signature, owner) {
            (Some(signature), Some(owner)) => format!("{owner}::{{lambda({signature})#{number}}}"),
            (Some(signature), None) => format!("{{lambda({signature})#{number}}}"),
            (None, Some(typedef)) => typedef,
            (None, None) => format!("{{unnamed type#{number}}}"),
        }
    }

    fn is_lambda(&self, class: &Entry<'a>) -> bool {
        let methods = class.children(&[dw::DW_TAG_subprogram]);
        let mut made_up = methods.iter().filter(|it| it.has(dw::DW_AT_artificial));
        made_up.any(|method| {
            (self.name(method))
                .is_some_and(|it| it.contains("<lambda") || it.starts_with("operator()"))
        })
    }

    /// The variable that a lambda outside functions initializes, or the typedef of another class.
    fn owner(&mut self, class: &Entry<'a>, is_lambda: bool) -> Option<String> {
        let scope = class.parent().or_else(|| class.unit.root())?;
        let entries = self.entries;
        let owned = |owner: &Entry<'a>| {
            let mut class = entries.follow(owner, dw::DW_AT_type)?;
            if class.tag() == dw::DW_TAG_const_type {
                class = entries.follow(&class, dw::DW_AT_type)?;
            }
            let name = entries.text(owner, dw::DW_AT_name)?;
            (!class.has(dw::DW_AT_name)).then(|| ((class.id(), owner.tag()), name.to_owned()))
        };
        let owners = self.known.owners.entry(scope.id()).or_insert_with(|| {
            // Of several, the first counts.
            let all = scope.children(&[dw::DW_TAG_variable, dw::DW_TAG_typedef]);
            all.iter().rev().filter_map(owned).collect()
        });
        let tag = if is_lambda {
            dw::DW_TAG_variable
        } else {
            dw::DW_TAG_typedef
        };
        owners.get(&(class.id(), tag)).cloned()
    }

    /// Its place in the source among the like classes of its scope, from one.
    fn number(&mut self, class: &Entry<'a>, signature: Option<&str>) -> usize {
        let place = |it: &Entry| {
            let [line, column] =
                [dw::DW_AT_decl_line, dw::DW_AT_decl_column].map(|at| it.number(at));
            (line, column, it.id())
        };
        let is_earlier = |it: &Entry| {
            (it.is_class() || it.tag() == dw::DW_TAG_enumeration_type)
                && ![
                    dw::DW_AT_name,
                    dw::DW_AT_abstract_origin,
                    dw::DW_AT_specification,
                ]
                .iter()
                .any(|&at| it.has(at))
                && place(it) < place(class)
        };
        let is_alike = |other: &Entry<'a>| match signature {
            None => !self.is_lambda(other),
            Some(_) if self.gcc < GCC_COUNTS_BY_SIGNATURE => self.is_lambda(other),
            Some(own) => self.is_lambda(other) && self.lambda_parameters(other) == own,
        };
        class.siblings().filter(is_earlier).filter(is_alike).count() + 1
    }

    fn lambda_parameters(&mut self, class: &Entry<'a>) -> String {
        let methods = class.children(&[dw::DW_TAG_subprogram]);
        let is_call =
            |it: &&Entry<'a>| self.name(it).is_some_and(|it| it.starts_with("operator()"));
        let call = methods.iter().find(is_call);
        let spelled = call.and_then(|call| self.generic_parameters(call));
        spelled.unwrap_or_else(|| UNKNOWN.into())
    }

    /// Only the instances of a generic lambda have entries. Its `auto` parameters are those that
    /// have the types of the instance's arguments, in their order.
    fn generic_parameters(&mut self, call: &Entry<'a>) -> Option<String> {
        let (parameters, arguments) = (Self::parameter_entries(call).0, self.arguments(call).0);
        let (mut spelled, mut used) = (Vec::new(), 0);
        for (index, parameter) in parameters.iter().enumerate() {
            let around = arguments
                .get(used)
                .and_then(|it| self.around(parameter, it));
            let Some(around) = around else {
                spelled.push(self.parameter(parameter)?);
                continue;
            };
            // In `(int, auto)` with an `int`, nothing says which is which.
            let spare = parameters
                .len()
                .checked_sub(index + arguments.len() - used)?;
            let later = &parameters[index + 1..][..spare];
            if later
                .iter()
                .any(|it| self.around(it, &arguments[used]).is_some())
            {
                return None;
            }
            used += 1;
            spelled.push(format!("auto:{used}{around}"));
        }
        (used == arguments.len()).then(|| spelled.join(", "))
    }

    /// What makes the type of `parameter` from that of `argument`, such as ` const&`.
    fn around(&mut self, parameter: &Entry<'a>, argument: &Entry<'a>) -> Option<String> {
        let (Some(own), _) = self.bare_type_of(parameter)? else {
            return None;
        };
        let (wanted, qualified) = self.bare_type_of(argument)?;
        let (wanted, sign) = (wanted?, pointer_sign(own.tag()));
        // Only `auto&&` makes an argument a reference.
        if sign == Some("&") && wanted.tag() == own.tag() {
            let [own, wanted] = [own, wanted].map(|it| Some(self.bare_type_of(&it)?.0?.id()));
            return (own? == wanted?).then(|| "&&".into());
        } else if own.id() == wanted.id() {
            return Some(String::new());
        }
        let (sign, (target, qualifiers)) = (sign?, self.bare_type_of(&own)?);
        (target?.id() == wanted.id()).then(|| [qualifiers.without(qualified).text(), sign].concat())
    }
}
