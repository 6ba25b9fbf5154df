//! The terms that every event takes, as in `cycles/period=1000,name=c/`.

use super::error::{SelectorError, Word};
use super::event::{Event, Rate};
use super::syntax::Term;

#[rustfmt::skip]
pub const COMMON: &[&str] = &[
    "name", "period", "freq", "call-graph", "stack-size", "max-stack", "time", "branch_type",
    "inherit", "no-inherit", "overwrite", "no-overwrite", "config", "config1", "config2", "config3",
];

impl<'a> Term<'a> {
    /// A term with no value stands for 1.
    pub fn number(&self) -> Result<u64, SelectorError> {
        self.value.map_or(Ok(1), |value| value.number())
    }

    fn required(&self) -> Result<Word<'a>, SelectorError> {
        let key = self.key.text;
        let missing = || self.key.error(format!("write {key}=VALUE"));
        self.value.ok_or_else(missing)
    }

    fn positive<T: TryFrom<u64>>(&self) -> Result<T, SelectorError> {
        let value = self.required()?;
        let number = Some(value.number()?).filter(|number| (1..1 << 63).contains(number));
        let problem = || value.error(format!("this {} is out of range", self.key.text));
        number.and_then(|n| n.try_into().ok()).ok_or_else(problem)
    }
}

/// Applies a term if it is one of [`COMMON`].
pub fn apply(term: &Term, event: &mut Event) -> Result<bool, SelectorError> {
    let Event { terms, attr, .. } = event;
    let on = || term.number().map(|number| number != 0);
    match term.key.text {
        "name" => event.name = term.required()?.text.to_owned(),
        "period" => terms.rate = Some(Rate::Period(term.positive()?)),
        "freq" => terms.rate = Some(Rate::Frequency(term.positive()?)),
        "call-graph" => {
            let mode = term.required()?;
            if !["fp", "dwarf", "lbr", "no"].contains(&mode.text) {
                return Err(mode.error("call-graph is one of fp, dwarf, lbr and no"));
            }
            terms.call_graph = Some(mode.text.to_owned());
        }
        "stack-size" => terms.stack_size = Some(term.positive()?),
        "max-stack" => terms.max_stack = Some(term.positive()?),
        "time" => terms.time = Some(on()?),
        "branch_type" => terms.branch_type = Some(term.required()?.text.to_owned()),
        "inherit" => terms.inherit = Some(on()?),
        "no-inherit" => terms.inherit = Some(!on()?),
        "overwrite" => terms.overwrite = Some(on()?),
        "no-overwrite" => terms.overwrite = Some(!on()?),
        "config" => attr.config = term.number()?,
        "config1" => attr.config1 = term.number()?,
        "config2" => attr.config2 = term.number()?,
        "config3" => attr.config3 = term.number()?,
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn unknown(term: &Term, others: Vec<String>) -> SelectorError {
    let key = term.key.text;
    let known = COMMON.iter().map(|&name| name.to_owned()).chain(others);
    let hint = super::error::suggestion(key, known)
        .unwrap_or("; `reperf list pmu` shows each PMU's events and terms".into());
    term.key.error(format!("unknown term '{key}'{hint}"))
}
