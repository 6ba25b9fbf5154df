//! Spells OCaml symbols: `camlWork__leaf_12` is `Work.leaf_12`.

/// `None` for any other symbol, such as those of the runtime's C functions.
pub(super) fn ocaml(symbol: &str) -> Option<String> {
    let name = symbol.strip_prefix("caml")?;
    let is_module = name.starts_with(|c: char| c.is_ascii_uppercase());
    // From version 5.1 the compiler writes the dot itself.
    let name = Some(name.replace("__", ".")).filter(|name| is_module && name.contains('.'))?;
    let mut parts = name.split('$');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let code = part.get(..2).and_then(|it| u8::from_str_radix(it, 16).ok());
        match code.filter(u8::is_ascii_punctuation) {
            Some(operator) => {
                text.extend([char::from(operator)].into_iter().chain(part[2..].chars()))
            }
            None => text.extend(["$", part]),
        }
    }
    Some(text)
}
