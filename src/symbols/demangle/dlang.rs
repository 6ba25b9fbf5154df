//! Spells D symbols, by the grammar in the language's ABI: `_D4work4leafFZv` is `work.leaf`.
//!
//! Types and template arguments are not shown, but lie between the parts of a name, so they must
//! be parsed to be passed.

use super::MAX_DEPTH;

/// Bounds the work for one symbol, since the grammar needs backtracking.
const MAX_STEPS: u32 = 100_000;
const CALLING_CONVENTIONS: &[u8] = b"FUWRY";
const BASIC_TYPES: &[u8] = b"vghstiklmfdeopjqrcbauwn";

pub(super) fn dlang(symbol: &str) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".into());
    }
    let mut parser = Parser {
        symbol,
        at: 0,
        depth: 0,
        steps: 0,
    };
    let parts = parser.mangled_name()?;
    // Parts and clones such as `.cold` take their function's name.
    matches!(parser.peek(), None | Some(b'.')).then(|| parts.join("."))
}

struct Parser<'a> {
    symbol: &'a str,
    at: usize,
    depth: u32,
    steps: u32,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        self.symbol.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_there = self.rest().starts_with(text.as_bytes());
        self.at += if is_there { text.len() } else { 0 };
        is_there
    }

    fn eat_all(&mut self, texts: &[&str]) {
        while texts.iter().any(|text| self.eat(text)) {}
    }

    fn run_of(&mut self, test: impl Fn(&u8) -> bool) -> &'a str {
        let start = self.at;
        self.at += self.rest().iter().take_while(|byte| test(byte)).count();
        self.symbol.get(start..self.at).unwrap_or_default()
    }

    fn number(&mut self) -> Option<usize> {
        self.run_of(u8::is_ascii_digit).parse().ok()
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let text = self.symbol.get(self.at..)?.get(..len)?;
        self.at += len;
        Some(text)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        let parsed = (self.depth < MAX_DEPTH && self.steps < MAX_STEPS).then(|| parse(self));
        self.depth -= 1;
        parsed?
    }

    /// Where the text that a `Q` repeats starts. The distance is in base 26.
    fn back_reference(&mut self) -> Option<usize> {
        let (start, mut distance) = (self.at, 0usize);
        self.eat("Q").then_some(())?;
        loop {
            let digit = self.next().filter(u8::is_ascii_alphabetic)?;
            let value = usize::from(digit.to_ascii_lowercase() - b'a');
            distance = distance.checked_mul(26)?.checked_add(value)?;
            if digit.is_ascii_lowercase() {
                return start.checked_sub(distance);
            }
        }
    }

    fn is_at_name(&mut self) -> bool {
        let start = self.at;
        let first = self.back_reference().unwrap_or(start);
        self.at = start;
        matches!(
            self.symbol.as_bytes()[first..],
            [b'0'..=b'9', ..] | [b'_', b'_', b'T' | b'U', ..]
        )
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let repeated = self
            .back_reference()
            .map(|start| std::mem::replace(&mut self.at, start));
        let name = self.number().and_then(|len| self.take(len));
        self.at = repeated.unwrap_or(self.at);
        name
    }

    fn mangled_name(&mut self) -> Option<Vec<String>> {
        self.eat("_D").then_some(())?;
        let parts = self.qualified_name()?;
        if !self.eat("Z") {
            self.eat("M");
            self.kind()?;
        }
        Some(parts)
    }

    fn qualified_name(&mut self) -> Option<Vec<String>> {
        let mut parts = Vec::new();
        while self.is_at_name() {
            if self.eat("0") {
                continue;
            }
            parts.push(self.nested(Self::name)?);
            // The parameters of a function come before the names of what is nested in it.
            let end = self.at;
            self.eat_all(&["M", "x", "y", "O", "Ng"]);
            if self.nested(Self::parameters).is_none() || !self.is_at_name() {
                self.at = end;
            }
        }
        (!parts.is_empty()).then_some(parts)
    }

    fn name(&mut self) -> Option<String> {
        if !self.eat("__T") && !self.eat("__U") {
            return Some(match self.identifier()? {
                "__ctor" => "this".into(),
                "__dtor" => "~this".into(),
                name => name.into(),
            });
        }
        let name = self.identifier()?;
        loop {
            self.eat("H");
            match self.next()? {
                b'Z' => return Some(format!("{name}!(...)")),
                b'T' => self.kind()?,
                b'V' => {
                    let is_map = self.peek() == Some(b'H');
                    self.kind().and_then(|()| self.value(is_map))?
                }
                b'S' if self.rest().starts_with(b"_D") => drop(self.mangled_name()?),
                b'S' => drop(self.qualified_name()?),
                b'X' => _ = self.identifier()?,
                _ => return None,
            }
        }
    }

    /// A function's type, without its result.
    fn parameters(&mut self) -> Option<()> {
        self.next().filter(|it| CALLING_CONVENTIONS.contains(it))?;
        self.eat_all(&["Na", "Nb", "Nc", "Nd", "Ne", "Nf", "Ni", "Nj", "Nl", "Nm"]);
        self.list()
    }

    fn list(&mut self) -> Option<()> {
        while !["X", "Y", "Z"].iter().any(|end| self.eat(end)) {
            self.eat_all(&["M", "Nk", "I", "J", "K", "L"]);
            self.kind()?;
        }
        Some(())
    }

    /// A type.
    fn kind(&mut self) -> Option<()> {
        self.eat_all(&["x", "y", "O", "Ng", "Nh", "A", "P", "D"]);
        self.nested(|p| match p.peek()? {
            b'Q' => p.back_reference().map(drop),
            first if CALLING_CONVENTIONS.contains(&first) => p.parameters().and_then(|()| p.kind()),
            _ => match p.next()? {
                b'G' => p.number().and_then(|_| p.kind()),
                b'H' => p.kind().and_then(|()| p.kind()),
                b'C' | b'S' | b'E' | b'T' => p.qualified_name().map(drop),
                b'B' => p.list(),
                b'z' | b'N' => p.next().map(drop),
                basic => BASIC_TYPES.contains(&basic).then_some(()),
            },
        })
    }

    fn value(&mut self, is_map: bool) -> Option<()> {
        self.nested(|p| match p.next()? {
            b'n' => Some(()),
            b'i' | b'N' => (!p.run_of(u8::is_ascii_digit).is_empty()).then_some(()),
            b'e' => {
                p.run_of(|it| matches!(it, b'0'..=b'9' | b'A'..=b'F' | b'I' | b'N' | b'P'));
                Some(())
            }
            b'a' | b'w' | b'd' => {
                let digits = p.number()?.checked_mul(2).filter(|_| p.eat("_"))?;
                p.take(digits).map(drop)
            }
            b'A' | b'S' => {
                let count = p.number()?.checked_mul(1 + usize::from(is_map))?;
                (0..count).try_for_each(|_| p.value(false))
            }
            b'f' => p.mangled_name().map(drop),
            _ => None,
        })
    }
}
