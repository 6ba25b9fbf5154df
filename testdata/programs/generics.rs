//! Instantiates enough of the standard library to keep `rustc -O` busy.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{BufRead, Write};
use std::sync::mpsc;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Token {
    Word(String),
    Number(i64),
    List(Vec<Token>),
}

fn main() {
    let (send, receive) = mpsc::channel();
    let reader = std::thread::spawn(move || {
        for line in std::io::stdin().lock().lines().map_while(Result::ok) {
            let token = |word: &str| word.parse().map_or(Token::Word(word.into()), Token::Number);
            send.send(Token::List(line.split_whitespace().map(token).collect()))
                .unwrap();
        }
    });
    let mut tokens: VecDeque<Token> = receive.iter().collect();
    tokens.make_contiguous().sort();
    let mut counts: HashMap<Token, usize> = HashMap::new();
    tokens
        .iter()
        .for_each(|token| *counts.entry(token.clone()).or_default() += 1);
    let ordered: BTreeMap<_, _> = counts.into_iter().collect();
    writeln!(std::io::stdout(), "{ordered:#?}").unwrap();
    reader.join().unwrap();
}
