//! The letters after an event or a group.

use crate::format::{Attr, Flag, sample_bit};

use super::error::{SelectorError, Word};
use super::event::Event;

const LETTERS: &str = "ukhIGHpPSDeW";
const PRIVILEGES: [(char, Flag); 3] = [
    ('k', Flag::ExcludeKernel),
    ('u', Flag::ExcludeUser),
    ('h', Flag::ExcludeHv),
];

pub fn are_modifiers(text: &str) -> bool {
    text.chars().all(|letter| LETTERS.contains(letter))
}

/// Checks each letter, and returns them all.
pub fn check(word: Option<Word<'_>>) -> Result<&str, SelectorError> {
    let Some(word) = word else { return Ok("") };
    for (offset, letter) in word.text.char_indices() {
        let earlier = word.text[..offset].matches(letter).count();
        let problem = match letter {
            _ if !LETTERS.contains(letter) => {
                format!("'{letter}' is not a modifier; use any of {LETTERS}")
            }
            'p' if earlier < 3 => continue,
            'p' => "the highest precision is ppp".to_owned(),
            _ if earlier == 0 => continue,
            _ => format!("the modifier '{letter}' is given twice"),
        };
        let at = word.at + offset;
        return Err(Word { at, ..word }.error(problem));
    }
    Ok(word.text)
}

/// Applies an event's own letters and its group's together.
pub fn apply(letters: &str, event: &mut Event) {
    let has = |letter| letters.contains(letter);
    let attr = &mut event.attr;
    let mut keep_only = |choices: &[(char, Flag)]| {
        let chosen = choices.iter().any(|&(letter, _)| has(letter));
        for &(letter, exclusion) in choices {
            attr.set(exclusion, chosen && !has(letter));
        }
        chosen
    };
    event.fixed_privilege = keep_only(&PRIVILEGES);
    keep_only(&[('G', Flag::ExcludeGuest), ('H', Flag::ExcludeHost)]);
    attr.set(Flag::ExcludeIdle, has('I'));
    attr.set(Flag::Pinned, has('D'));
    attr.set(Flag::Exclusive, has('e'));
    attr.set_precise_ip(letters.matches('p').count().min(3) as u8);
    if has('S') {
        attr.sample_type |= sample_bit::READ;
    }
    event.best_precision = has('P');
}

/// The letters that give an attr's privilege levels and precision.
pub fn of(attr: &Attr) -> String {
    let kept = PRIVILEGES.iter().filter(|level| !attr.has(level.1));
    let mut letters: String = kept.map(|level| level.0).collect();
    if letters.len() == PRIVILEGES.len() {
        letters.clear();
    }
    letters + &"p".repeat(attr.precise_ip().into())
}

pub fn restrict(level: char, event: &mut Event) {
    for (letter, exclusion) in PRIVILEGES {
        event.attr.set(exclusion, letter != level);
    }
    event.fixed_privilege = true;
    event.append_modifiers(&level.to_string());
}
