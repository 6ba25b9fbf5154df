use std::borrow::{Borrow, Cow};
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Bytes from a recording or a binary: a comm, a path or a symbol. Displays as [`escape`] does.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<[u8]>);

impl Name {
    /// The bytes, unescaped.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The bytes as a path.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// What follows the last slash.
    pub fn base_name(&self) -> &[u8] {
        &self.0[memchr::memrchr(b'/', &self.0).map_or(0, |slash| slash + 1)..]
    }

    /// The first eight bytes as a number, which orders names as far as it tells them apart.
    pub(crate) fn prefix(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| {
            self.0.get(index).copied().unwrap_or(0)
        }))
    }

    /// The name as one line that is safe on a terminal.
    pub fn text(&self) -> Cow<'_, str> {
        escape(&self.0)
    }
}

/// Names with commas between them, for a message.
pub fn listed(names: &[Name]) -> String {
    Vec::from_iter(names.iter().map(Name::text)).join(", ")
}

/// Spells control characters, direction overrides and invalid UTF-8 as `\xNN`.
#[inline]
pub fn escape(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if is_plain(bytes) => Cow::Borrowed(text),
        _ => spell_out(bytes).into(),
    }
}

/// Appends what [`escape`] gives.
#[inline]
pub fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    match is_plain(bytes) {
        true => out.extend_from_slice(bytes),
        false => out.extend_from_slice(spell_out(bytes).as_bytes()),
    }
}

#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    bytes
        .iter()
        .fold(true, |all, b| all & (b' '..=b'~').contains(b))
}

fn spell_out(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    let spell = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
            if c.is_control() || moves_text {
                spell(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        spell(&mut text, chunk.invalid());
    }
    text
}

impl std::ops::Deref for Name {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Name {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Name {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmful_bytes_are_spelled_out() {
        assert_eq!(escape(b"a\n\x1b[2J\xff"), r"a\x0a\x1b[2J\xff");
        assert_eq!(escape("größe\u{202e}".as_bytes()), r"größe\xe2\x80\xae");
    }
}
