//! The tokens of a print format, which is a list of C expressions.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or a number.
    Word(&'a str),
    /// What stands between double quotes, still escaped.
    String(&'a str),
    Character(&'a str),
    Sign(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else {
            return Some(tokens);
        };
        let len = match first {
            '"' | '\'' => quoted_len(text, first)?,
            _ if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
            _ if PAIRS.iter().any(|pair| text.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        let token;
        (token, text) = text.split_at(len);
        tokens.push(match first {
            '"' => Token::String(&token[1..len - 1]),
            '\'' => Token::Character(&token[1..len - 1]),
            _ if in_word(first) => Token::Word(token),
            _ => Token::Sign(token),
        });
    }
}

fn quoted_len(text: &str, quote: char) -> Option<usize> {
    let mut chars = text.char_indices().skip(1);
    loop {
        match chars.next()? {
            (_, '\\') => _ = chars.next(),
            (at, c) if c == quote => return Some(at + 1),
            _ => {}
        }
    }
}

/// Resolves backslashes. Tabs and line breaks become spaces, so that a sample stays on its line.
pub fn unescape(text: &str) -> Vec<u8> {
    let mut bytes = text.bytes();
    let mut next = || {
        Some(match bytes.next()? {
            b'\\' => match bytes.next()? {
                b'n' | b't' | b'r' => b' ',
                b'0' => 0,
                other => other,
            },
            b'\n' | b'\t' => b' ',
            other => other,
        })
    };
    std::iter::from_fn(&mut next).collect()
}

/// Splits at the commas that are outside all brackets.
pub fn split_list<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let separates = |token: &Token| {
        match token {
            Token::Sign("(" | "{" | "[") => depth += 1,
            Token::Sign(")" | "}" | "]") => depth -= 1,
            _ => {}
        }
        depth == 0 && *token == Token::Sign(",")
    };
    tokens.split(separates).collect()
}
