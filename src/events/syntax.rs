//! Splits an event string into groups, names, terms and modifiers. Knows no event.

use super::error::{SelectorError, Word};

/// One element of a list: a group, or a single event.
pub struct Item<'a> {
    pub braced: bool,
    pub name: Option<&'a str>,
    pub selectors: Vec<Selector<'a>>,
    pub modifiers: Option<Word<'a>>,
}

/// `part[:part]...[/terms/][:modifiers]`. Without terms, the last part may be modifiers.
pub struct Selector<'a> {
    /// All of it.
    pub source: Word<'a>,
    /// Never empty.
    pub parts: Vec<Word<'a>>,
    /// The length in `mem:address/length`.
    pub length: Option<Word<'a>>,
    pub terms: Option<Vec<Term<'a>>>,
    pub modifiers: Option<Word<'a>>,
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    pub key: Word<'a>,
    pub value: Option<Word<'a>>,
}

struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

pub fn items(text: &str) -> Result<Vec<Item<'_>>, SelectorError> {
    let mut cursor = Cursor { text, at: 0 };
    let items = cursor.list(Cursor::item)?;
    cursor.finish(items)
}

/// The terms that define an alias in sysfs.
pub fn terms(text: &str) -> Result<Vec<Term<'_>>, SelectorError> {
    let mut cursor = Cursor { text, at: 0 };
    let terms = cursor.list(Cursor::term)?;
    cursor.finish(terms)
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.*?[]!".contains(c)
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn word(&mut self, belongs: impl Fn(char) -> bool) -> Word<'a> {
        let rest = self.rest();
        let start = self.at;
        self.at += rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        self.since(start)
    }

    fn since(&self, at: usize) -> Word<'a> {
        Word {
            whole: self.text,
            at,
            text: &self.text[at..self.at],
        }
    }

    fn skip_space(&mut self) {
        self.word(char::is_whitespace);
    }

    fn eat(&mut self, c: char) -> bool {
        let found = self.rest().starts_with(c);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, what: &str) -> SelectorError {
        self.since(self.at).error(match self.rest().chars().next() {
            Some(found) => format!("expected {what}, but found '{found}'"),
            None => format!("expected {what}"),
        })
    }

    fn close(&mut self, c: char) -> Result<(), SelectorError> {
        match self.eat(c) {
            true => Ok(()),
            false => Err(self.expected(&format!("a comma or a closing {c}"))),
        }
    }

    fn name(&mut self, what: &str) -> Result<Word<'a>, SelectorError> {
        let word = self.word(in_name);
        match word.text {
            "" => Err(self.expected(what)),
            _ => Ok(word),
        }
    }

    fn finish<T>(&self, parsed: T) -> Result<T, SelectorError> {
        match self.rest() {
            "" => Ok(parsed),
            _ => Err(self.expected("a comma")),
        }
    }

    fn list<T>(
        &mut self,
        element: fn(&mut Self) -> Result<T, SelectorError>,
    ) -> Result<Vec<T>, SelectorError> {
        let mut elements = Vec::new();
        loop {
            self.skip_space();
            elements.push(element(self)?);
            self.skip_space();
            if !self.eat(',') {
                return Ok(elements);
            }
        }
    }

    fn item(&mut self) -> Result<Item<'a>, SelectorError> {
        let name = self.word(in_name);
        if !self.eat('{') {
            self.at = name.at;
            return Ok(Item {
                braced: false,
                name: None,
                selectors: vec![self.selector()?],
                modifiers: None,
            });
        }
        let selectors = self.list(Self::selector)?;
        self.close('}')?;
        Ok(Item {
            braced: true,
            name: Some(name.text).filter(|name| !name.is_empty()),
            selectors,
            modifiers: self.eat(':').then(|| self.word(in_name)),
        })
    }

    fn selector(&mut self) -> Result<Selector<'a>, SelectorError> {
        let mut parts = vec![self.name("an event")?];
        let mut length = None;
        while self.eat(':') {
            parts.push(self.word(in_name));
            let after_slash = self.rest().strip_prefix('/').unwrap_or("");
            let has_length = after_slash.starts_with(|c: char| c.is_ascii_digit());
            if parts[0].text == "mem" && parts.len() == 2 && has_length {
                self.eat('/');
                length = Some(self.word(in_name));
            }
        }
        let (mut terms, mut modifiers) = (None, None);
        if self.eat('/') {
            let empty = self.rest().starts_with('/');
            terms = Some(match empty {
                true => Vec::new(),
                false => self.list(Self::term)?,
            });
            self.close('/')?;
            self.eat(':');
            modifiers = Some(self.word(in_name));
        }
        Ok(Selector {
            source: self.since(parts[0].at),
            parts,
            length,
            terms,
            modifiers,
        })
    }

    fn term(&mut self) -> Result<Term<'a>, SelectorError> {
        let key = self.name("a term")?;
        self.skip_space();
        if !self.eat('=') {
            return Ok(Term { key, value: None });
        }
        self.skip_space();
        let value = match ['\'', '"'].into_iter().find(|&quote| self.eat(quote)) {
            Some(quote) => {
                let value = self.word(|c| c != quote && !c.is_control());
                if !self.eat(quote) {
                    return Err(self.expected(&format!("a closing {quote}")));
                }
                value
            }
            None => self.word(|c| !(c.is_whitespace() || c.is_control() || ",/{}".contains(c))),
        };
        match value.text {
            "" => Err(self.expected("a value")),
            _ => Ok(Term {
                key,
                value: Some(value),
            }),
        }
    }
}
