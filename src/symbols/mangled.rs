//! Finds where the name in a C++ symbol ends and its parameters begin, without demangling it.
//!
//! Overloads share their mangled name but for qualifiers. Skipping over it costs about a hundredth
//! of demangling, which makes it affordable for a whole symbol table.

use std::hash::Hasher;

use rustc_hash::FxHasher;

const MAX_DEPTH: u32 = 256;

/// A function's symbol, taken apart.
#[derive(Clone, Copy)]
pub(super) struct Mangled<'a> {
    /// A hash that overloads share, as do the variants of a constructor and the clones of either.
    pub name: u64,
    /// The qualifiers and the parameters. `None` if the name holds something that is not
    /// understood here, such as an expression; the hash then covers only what comes before.
    pub signature: Option<(&'a [u8], &'a [u8])>,
    pub is_constructor_template: bool,
}

impl<'a> Mangled<'a> {
    pub(super) fn new(symbol: &'a [u8]) -> Self {
        let mut scan = Scan {
            rest: symbol,
            hash: FxHasher::default(),
            qualifiers: &[],
            last: [0; 2],
            depth: 0,
        };
        let is_understood = scan.symbol().is_some();
        let end = memchr::memchr2(b'.', b'@', scan.rest).unwrap_or(scan.rest.len());
        Self {
            name: scan.hash.finish(),
            signature: is_understood.then(|| (scan.qualifiers, &scan.rest[..end])),
            is_constructor_template: scan.last == *b"CI",
        }
    }

    /// Whether these are two functions with one name. `None` if only demangling can tell.
    pub(super) fn overloads(&self, other: &Self) -> Option<bool> {
        if self.name != other.name {
            return Some(false);
        }
        let (own, other) = self.signature.zip(other.signature)?;
        // A variable has no parameters, not even `void`.
        Some(own != other && !own.1.is_empty() && !other.1.is_empty())
    }
}

/// The start of the symbol of a function whose name is nothing but identifiers, as in `app::run`.
pub(super) fn of_path(name: &[u8]) -> Option<Vec<u8>> {
    let name = str::from_utf8(name).ok()?;
    let name = name.replace("(anonymous namespace)", "_GLOBAL__N_1");
    let mangle = |part: &str| {
        let is_identifier = part.chars().all(|c| c == '_' || c.is_alphanumeric());
        is_identifier.then(|| format!("{}{part}", part.len()))
    };
    let path: String = name.split("::").map(mangle).collect::<Option<_>>()?;
    Some(match name.contains("::") {
        true => format!("_ZN{path}E").into(),
        false => format!("_Z{path}").into(),
    })
}

/// A hash of the last of the identifiers that a name starts with, which overloads share too.
/// It is quicker still than [`Mangled::new`], and `symbol` may run on past its terminator.
#[inline]
pub(super) fn stem(symbol: &[u8]) -> u32 {
    let hash = |count, last| {
        let mut hash = FxHasher::with_seed(count);
        hash.write(last);
        hash.finish() as u32
    };
    let Some(mut rest) = symbol.strip_prefix(b"_Z") else {
        // A C function is a C++ function's overload too.
        return hash(
            1,
            &symbol[..memchr::memchr(0, symbol).unwrap_or(symbol.len())],
        );
    };
    let (mut last, mut count, mut is_nested) = (&[][..], 0, false);
    loop {
        match rest {
            [b'1'..=b'9', ..] => {
                (last, rest) = identifier(rest).unwrap_or_default();
                count += 1;
                if !is_nested {
                    break;
                }
            }
            [b'N', tail @ ..] if !is_nested => (rest, is_nested) = (tail, true),
            [b'S', b't', tail @ ..] | [b'L', tail @ ..] => rest = tail,
            [b'Z' | b'r' | b'V' | b'K' | b'R' | b'O', tail @ ..] if count == 0 => rest = tail,
            _ => break,
        }
    }
    hash(count, last)
}

/// Splits off a length and that many bytes.
#[inline]
fn identifier(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut len, mut rest) = (0usize, text);
    while let [digit @ b'0'..=b'9', tail @ ..] = rest {
        (len, rest) = (usize::from(digit - b'0') + (len & 0xffff) * 10, tail);
    }
    rest.split_at_checked(len)
}

/// The methods are named after the productions of the Itanium C++ ABI.
struct Scan<'a> {
    rest: &'a [u8],
    hash: FxHasher,
    qualifiers: &'a [u8],
    /// The first letters of the last two components.
    last: [u8; 2],
    depth: u32,
}

impl<'a> Scan<'a> {
    fn take(&mut self, len: usize) -> Option<()> {
        let taken = self.rest.split_off(..len)?;
        self.hash.write(taken);
        Some(())
    }

    fn take_through(&mut self, end: u8) -> Option<()> {
        self.take(self.rest.iter().position(|&byte| byte == end)? + 1)
    }

    /// Takes an opening letter, then items up to the `E` that closes it.
    fn group(&mut self, item: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.take(1)?;
        self.until_end(item)
    }

    fn until_end(&mut self, item: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.nested(|scan| {
            while *scan.rest.first()? != b'E' {
                item(scan)?;
            }
            scan.take(1)
        })
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        inner(self)?;
        self.depth -= 1;
        Some(())
    }

    fn symbol(&mut self) -> Option<()> {
        self.rest = self.rest.strip_prefix(b"_Z")?;
        // The offsets of a thunk.
        match self.rest {
            [b'T', b'h', ..] => self.take_through(b'_')?,
            [b'T', b'v', ..] => self.take_through(b'_').and(self.take_through(b'_'))?,
            _ => {}
        }
        self.name(true)
    }

    /// The qualifiers of the symbol's `own` name belong to its signature.
    fn name(&mut self, own: bool) -> Option<()> {
        match self.rest {
            [b'N', tail @ ..] => {
                let len = tail.iter().take_while(|c| b"rVKRO".contains(c)).count();
                self.rest = tail;
                match own {
                    true => self.qualifiers = self.rest.split_off(..len)?,
                    false => self.take(len)?,
                }
                self.until_end(Self::component)
            }
            [b'Z', ..] => {
                self.take(1)?;
                self.nested(|scan| scan.name(false))?;
                self.until_end(Self::type_part)?;
                self.nested(|scan| scan.name(own))?;
                match self.rest {
                    [b'_', b'_', ..] => self.take(2).and(self.take_through(b'_')),
                    [b'_', ..] => self.take(2),
                    _ => Some(()),
                }
            }
            _ => {
                if self.rest.starts_with(b"St") {
                    self.take(2)?;
                }
                self.component()?;
                while matches!(self.rest, [b'B' | b'I', ..]) {
                    self.component()?;
                }
                Some(())
            }
        }
    }

    fn component(&mut self) -> Option<()> {
        // A static function may overload one that is not.
        self.rest = self.rest.strip_prefix(b"L").unwrap_or(self.rest);
        let last = [self.last[1], *self.rest.first()?];
        match self.rest {
            [b'1'..=b'9', ..] => self.take(self.rest.len() - identifier(self.rest)?.1.len()),
            [b'B', tail @ ..] => self.take(self.rest.len() - identifier(tail)?.1.len()),
            [b'C' | b'D', b'0'..=b'9', tail @ ..] => self.take(1).map(|()| self.rest = tail),
            [b'I', ..] => self.group(Self::type_part),
            [b'M', ..] => self.take(1),
            [b'S', b'a'..=b'z', ..] => self.take(2),
            [b'S' | b'T', ..] | [b'U', b't', ..] => self.take_through(b'_'),
            [b'U', b'l', ..] => self.group(Self::type_part).and(self.take_through(b'_')),
            [b'c', b'v', ..] | [b'l', b'i', ..] => None,
            [b'a'..=b'z', _, ..] => self.take(2),
            _ => None,
        }?;
        self.last = last;
        Some(())
    }

    /// A type, a template's argument, or a letter that modifies the one that follows.
    fn type_part(&mut self) -> Option<()> {
        match self.rest {
            [b'N' | b'Z' | b'S' | b'1'..=b'9', ..] => self.name(false),
            [b'I' | b'J' | b'F', ..] => self.group(Self::type_part),
            [b'T' | b'A', b'_' | b'0'..=b'9', ..] => self.take_through(b'_'),
            [
                b'D',
                b'a' | b'c' | b'i' | b'n' | b'o' | b'p' | b's' | b'u',
                ..,
            ] => self.take(2),
            // A literal: its type, then its value.
            [b'L', b'a'..=b'z' | b'N' | b'S' | b'1'..=b'9', ..] => {
                self.take(1)?;
                self.nested(Self::type_part)?;
                self.take_through(b'E')
            }
            [
                b'a'..=b'z' | b'P' | b'R' | b'O' | b'K' | b'V' | b'M' | b'C',
                ..,
            ] => self.take(1),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_where_its_parameters_begin() {
        for (symbol, qualifiers, parameters) in [
            ("_Z5score3Foo.isra.0", "", "3Foo"),
            ("_ZdlPvm@plt", "", "Pvm"),
            ("_ZNKR3Box3getB5cxx11Ev", "KR", "v"),
            ("_ZNSt6vectorIiSaIiEEaSERKS1_", "", "RKS1_"),
            ("_ZSt3maxIiERKT_S2_S2_", "", "RKT_S2_S2_"),
            ("_ZN1AILm64ELNS0_1EE1EPFvA3_iEE3runEl", "", "l"),
            ("_ZZ4hostiENK5Local2goE_0v", "K", "v"),
            ("_ZZNK1A1fEvENUliE0_clEi", "", "i"),
            ("_ZTv0_n24_N1A3runEd", "", "d"),
            ("_ZN1A5tableE", "", ""),
        ] {
            let expected = (qualifiers.as_bytes(), parameters.as_bytes());
            let found = Mangled::new(symbol.as_bytes()).signature;
            assert_eq!(found, Some(expected), "{symbol}");
        }
    }

    #[test]
    fn overloads_share_both_hashes() {
        let hashes = |symbol: &str| (stem(symbol.as_ref()), Mangled::new(symbol.as_ref()).name);
        for (one, other) in [
            ("_Z1f3Foo", "_ZL1fl"),
            ("_ZN1n1fEi", "_ZN1nL1fEl"),
            ("_ZN1AC1Ei", "_ZN1AC2El"),
            ("_ZN1AIiE3getEv", "_ZNK1AIiE3getEv"),
            ("_ZN1AIXadL_Z1gvEEE1fEi", "_ZN1AIXadL_Z1gvEEE1fEl"),
        ] {
            assert_eq!(hashes(one), hashes(other), "{one}");
        }
        assert_ne!(hashes("_ZN1AIiE3getEv"), hashes("_ZN1AIlE3getEv"));
    }

    proptest::proptest! {
        #[test]
        fn any_symbol_can_be_scanned(symbol in "_Z[NZEILJSTUACDBKlthv_0-3]{0,40}") {
            stem(symbol.as_bytes());
            Mangled::new(symbol.as_bytes());
        }
    }

    #[test]
    fn deep_nesting_is_given_up() {
        for opening in ["I", "Z", "IL", "NI", "Z1fvE"] {
            let symbol = format!("_Z{}", opening.repeat(100_000));
            assert!(Mangled::new(symbol.as_bytes()).signature.is_none());
        }
    }
}
