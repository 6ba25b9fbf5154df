//! Compiles one argument of a print format. `None` means that it cannot be evaluated here.

use super::expression::{IntType, Number, NumberForm, Operator, Table, Text};
use super::field::{Field, FieldLayout, Storage};
use super::lexer::{Token, split_list, unescape};

/// The kernel's deepest macros nest about 40 levels and leave a few dozen operations.
const NESTING_LIMIT: u32 = 128;
const OPERATION_LIMIT: u32 = 512;
const NAME_LIMIT: usize = 256;

pub enum Value {
    Number(Number),
    Text(Text),
}

impl Value {
    pub fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    pub fn text(self) -> Text {
        match self {
            Self::Number(null) if null.as_constant() == Some(0) => Text::Literal(Vec::new()),
            Self::Number(address) => Text::Address(address),
            Self::Text(text) => text,
        }
    }

    /// The field that a pointer points into.
    pub fn layout(self) -> Option<FieldLayout> {
        match self {
            Self::Text(Text::Field(layout)) => Some(layout),
            _ => None,
        }
    }

    pub fn literal(self) -> Option<Vec<u8>> {
        match self {
            Self::Text(Text::Literal(text)) => Some(text),
            _ => None,
        }
    }
}

pub struct Parser<'t> {
    tokens: &'t [Token<'t>],
    fields: &'t [Field],
    long_size: u8,
    nesting: u32,
    operations: u32,
}

impl<'t> Parser<'t> {
    pub fn compile(tokens: &'t [Token<'t>], fields: &'t [Field], long_size: u8) -> Option<Value> {
        let mut parser = Self {
            tokens,
            fields,
            long_size,
            nesting: 0,
            operations: 0,
        };
        parser.whole(tokens)
    }

    /// Compiles `tokens`, and then goes on where it was.
    fn whole(&mut self, tokens: &'t [Token<'t>]) -> Option<Value> {
        let resume = std::mem::replace(&mut self.tokens, tokens);
        let value = self.choice().filter(|_| self.tokens.is_empty());
        self.tokens = resume;
        value
    }

    fn next(&mut self) -> Option<Token<'t>> {
        self.tokens.split_off_first().copied()
    }

    fn eat(&mut self, sign: &str) -> Option<()> {
        (*self.tokens.first()? == Token::Sign(sign)).then(|| _ = self.next())
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<Value>) -> Option<Value> {
        self.nesting += 1;
        let value = (self.nesting <= NESTING_LIMIT).then(|| parse(self));
        self.nesting -= 1;
        value?
    }

    /// Folds constants, and counts what is left for each sample.
    fn number(&mut self, kind: IntType, form: NumberForm) -> Option<Number> {
        let is_constant = |parts: &[Number]| parts.iter().all(|n| n.as_constant().is_some());
        let foldable = match &form {
            NumberForm::Cast(operand) => operand.as_constant().is_some(),
            NumberForm::Binary(_, _, operands) => is_constant(&operands[..]),
            NumberForm::Choice(parts) => is_constant(&parts[..]),
            _ => false,
        };
        let number = Number { kind, form };
        if foldable {
            return Some(Number::constant(kind, number.evaluate(&[])?));
        }
        self.operations += 1;
        (self.operations <= OPERATION_LIMIT).then_some(number)
    }

    fn choice(&mut self) -> Option<Value> {
        let first = self.binary(0)?;
        if self.eat("?").is_none() {
            return Some(first);
        }
        let condition = first.number()?;
        let then = self.nested(Self::choice)?;
        self.eat(":")?;
        Some(match (then, self.nested(Self::choice)?) {
            (Value::Number(then), Value::Number(otherwise)) => {
                let mut kind = then.kind.common(otherwise.kind);
                kind.pointer = then.kind.pointer || otherwise.kind.pointer;
                let parts = Box::new([condition, then, otherwise]);
                Value::Number(self.number(kind, NumberForm::Choice(parts))?)
            }
            (then, otherwise) => Value::Text(Text::Choice(
                condition,
                Box::new([then.text(), otherwise.text()]),
            )),
        })
    }

    fn binary(&mut self, lowest: u8) -> Option<Value> {
        let mut left = self.nested(Self::unary)?;
        while let Some((operator, rank)) = self.tokens.first().and_then(operator)
            && rank >= lowest
        {
            self.next();
            let right = self.nested(|parser| parser.binary(rank + 1))?.number()?;
            left = self.combine(operator, left.number()?, right)?;
        }
        Some(left)
    }

    fn combine(&mut self, operator: Operator, left: Number, right: Number) -> Option<Value> {
        use Operator::*;
        let common = left.kind.common(right.kind);
        let (operands, result) = match operator {
            // The size of what a pointer points to is not in the recording.
            Add | Sub if left.kind.pointer || right.kind.pointer => return None,
            Shl | Shr => (left.kind.common(left.kind), left.kind.common(left.kind)),
            Less | LessEq | Greater | GreaterEq | Eq | NotEq | And | Or => (common, IntType::INT),
            _ => (common, common),
        };
        let form = NumberForm::Binary(operator, operands, Box::new([left, right]));
        self.number(result, form).map(Value::Number)
    }

    fn unary(&mut self) -> Option<Value> {
        let int = |value| Number::constant(IntType::INT, value);
        let (operator, constant) = match self.next()? {
            Token::Sign("-") => (Operator::Sub, 0),
            Token::Sign("+") => (Operator::Add, 0),
            Token::Sign("!") => (Operator::Eq, 0),
            Token::Sign("~") => (Operator::BitXor, u64::MAX),
            Token::Sign("&") => return self.address(),
            token => {
                let value = self.primary(token)?;
                return self.indexed(value);
            }
        };
        let operand = self.nested(Self::unary)?.number()?;
        self.combine(operator, int(constant), operand)
    }

    fn address(&mut self) -> Option<Value> {
        let layout = match self.nested(Self::unary)? {
            Value::Number(Number {
                form: NumberForm::Element(layout, index),
                ..
            }) => (index.as_constant()? == 0).then_some(layout)?,
            other => other.layout()?,
        };
        Some(Value::Text(Text::Field(layout)))
    }

    fn indexed(&mut self, value: Value) -> Option<Value> {
        if self.eat("[").is_none() {
            return Some(value);
        }
        let (layout, index) = (value.layout()?, self.choice()?.number()?);
        self.eat("]")?;
        let form = NumberForm::Element(layout, Box::new(index));
        self.number(layout.element, form).map(Value::Number)
    }

    fn primary(&mut self, token: Token<'t>) -> Option<Value> {
        let int = |value| Some(Value::Number(Number::constant(IntType::INT, value)));
        match token {
            Token::String(text) => {
                let mut text = unescape(text);
                while let Some(Token::String(more)) = self.tokens.first() {
                    text.extend(unescape(more));
                    self.next();
                }
                Some(Value::Text(Text::Literal(text)))
            }
            Token::Character(text) => int((*unescape(text).first()?).into()),
            Token::Sign("(") => self.parenthesis(),
            Token::Sign(_) => None,
            Token::Word("REC") => self.member(),
            Token::Word("true") => int(1),
            Token::Word("false" | "NULL") => int(0),
            Token::Word(name) if self.eat("(").is_some() => self.call(name),
            Token::Word(digits) => literal(digits, self.long_size).map(Value::Number),
        }
    }

    /// `->name`, after `REC`.
    fn member(&mut self) -> Option<Value> {
        self.eat("->")?;
        let name = self.next()?;
        let layout = self.field(&[name])?;
        if layout.storage != Storage::Scalar {
            return Some(Value::Text(Text::Field(layout)));
        }
        let form = NumberForm::Element(layout, Box::new(Number::constant(IntType::INT, 0)));
        self.number(layout.element, form).map(Value::Number)
    }

    fn field(&self, tokens: &[Token]) -> Option<FieldLayout> {
        let [Token::Word(name)] = tokens else {
            return None;
        };
        Some(self.fields.iter().find(|field| field.name == *name)?.layout)
    }

    /// A cast or a grouping, after its opening parenthesis.
    fn parenthesis(&mut self) -> Option<Value> {
        if let [Token::Word("REC"), Token::Sign(")"), rest @ ..] = self.tokens {
            self.tokens = rest;
            return self.member();
        }
        let Some(kind) = self.type_name() else {
            let value = self.choice()?;
            return self.eat(")").map(|()| value);
        };
        match (self.nested(Self::unary)?, kind) {
            (Value::Number(operand), Some(kind)) => {
                let form = NumberForm::Cast(Box::new(operand));
                self.number(kind, form).map(Value::Number)
            }
            // A typedef of unknown size is assumed to hold the value.
            (value, _) => Some(value),
        }
    }

    /// Takes `words [*])` if it can be a type. The inner `None` is a type that is not known.
    fn type_name(&mut self) -> Option<Option<IntType>> {
        let is_name = |word: &str| !word.starts_with(|c: char| c.is_ascii_digit());
        let (mut words, mut pointer) = (Vec::new(), false);
        let mut tokens = self.tokens.iter();
        loop {
            match *tokens.next()? {
                Token::Word(word) if is_name(word) && !pointer => words.push(word),
                Token::Sign("*") if !words.is_empty() => pointer = true,
                Token::Sign(")") if !words.is_empty() => break,
                _ => return None,
            }
        }
        let kind = match pointer {
            true => Some(IntType {
                pointer,
                ..IntType::new(self.long_size, false)
            }),
            false => IntType::named(&words, self.long_size),
        };
        // `(NAME) - 1` may as well hold a constant that the kernel left unresolved.
        let is_ambiguous = tokens
            .as_slice()
            .first()
            .is_none_or(|next| operator(next).is_some());
        if kind.is_none() && is_ambiguous {
            return None;
        }
        self.tokens = tokens.as_slice();
        Some(kind)
    }

    /// The arguments of a call, after its opening parenthesis.
    fn arguments(&mut self) -> Option<Vec<&'t [Token<'t>]>> {
        let mut depth = 1;
        let end = self.tokens.iter().position(|token| {
            depth += i32::from(*token == Token::Sign("(")) - i32::from(*token == Token::Sign(")"));
            depth == 0
        })?;
        let arguments = split_list(&self.tokens[..end]);
        self.tokens = &self.tokens[end + 1..];
        Some(arguments)
    }

    fn call(&mut self, function: &str) -> Option<Value> {
        let size = IntType::new(self.long_size, false);
        if function == "sizeof" {
            let kind = self.type_name()??;
            return Some(Value::Number(Number::constant(size, kind.size.into())));
        }
        let function = function.replace("_rel_", "_");
        let text = match (function.trim_end_matches("_u64"), &self.arguments()?[..]) {
            ("__builtin_expect", [value, _]) => return self.whole(value),
            ("__get_dynamic_array_len", [name]) => {
                let form = NumberForm::Length(self.field(name)?);
                return self.number(size, form).map(Value::Number);
            }
            ("__get_str" | "__get_dynamic_array" | "__get_sockaddr", [name]) => {
                Text::Field(self.field(name)?)
            }
            ("__get_bitmask", [name]) => Text::Bitmask(self.field(name)?),
            ("__get_cpumask", [name]) => Text::CpuList(self.field(name)?),
            ("__print_flags", [value, separator, entries @ ..]) => {
                let separator = self.whole(separator)?.literal();
                let separator = separator.filter(|text| text.len() <= NAME_LIMIT)?;
                Text::Flags(self.whole(value)?.number()?, separator, self.table(entries))
            }
            ("__print_symbolic", [value, entries @ ..]) => {
                Text::Symbolic(self.whole(value)?.number()?, self.table(entries))
            }
            (name @ ("__print_hex" | "__print_hex_str"), [bytes, len]) => {
                let separator = if name == "__print_hex" { " " } else { "" };
                Text::Hex(
                    self.whole(bytes)?.layout()?,
                    self.whole(len)?.number()?,
                    separator,
                )
            }
            ("__print_array", [bytes, count, size]) => {
                let (layout, count) = (self.whole(bytes)?.layout()?, self.whole(count)?.number()?);
                Text::Array(layout, count, self.whole(size)?.number()?)
            }
            ("__print_dynamic_array", [name, element]) => {
                let all = Number::constant(size, u16::MAX.into());
                Text::Array(self.field(name)?, all, self.whole(element)?.number()?)
            }
            _ => return None,
        };
        Some(Value::Text(text))
    }

    /// Entries such as `{ 1, "name" }`. One whose value is an unresolved name never matches.
    fn table(&mut self, entries: &[&'t [Token<'t>]]) -> Table {
        let entry = |entry: &&'t [Token<'t>]| {
            let [Token::Sign("{"), inner @ .., Token::Sign("}")] = entry else {
                return None;
            };
            let [value, name] = split_list(inner)[..] else {
                return None;
            };
            let value = self.whole(value)?.number()?.as_constant()?;
            Some((value, self.whole(name)?.literal()?))
        };
        entries.iter().filter_map(entry).collect()
    }
}

/// A binary operator, and how tightly it binds.
fn operator(token: &Token) -> Option<(Operator, u8)> {
    use Operator::*;
    #[rustfmt::skip]
    const OPERATORS: &[(&str, Operator, u8)] = &[
        ("||", Or, 0), ("&&", And, 1), ("|", BitOr, 2), ("^", BitXor, 3), ("&", BitAnd, 4),
        ("==", Eq, 5), ("!=", NotEq, 5),
        ("<", Less, 6), ("<=", LessEq, 6), (">", Greater, 6), (">=", GreaterEq, 6),
        ("<<", Shl, 7), (">>", Shr, 7), ("+", Add, 8), ("-", Sub, 8),
        ("*", Mul, 9), ("/", Div, 9), ("%", Rem, 9),
    ];
    let found = OPERATORS
        .iter()
        .find(|entry| *token == Token::Sign(entry.0))?;
    Some((found.1, found.2))
}

/// An integer constant, with the type that C gives it.
fn literal(text: &str, long_size: u8) -> Option<Number> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(['u', 'l']);
    let suffix = &text[digits.len()..];
    let (digits, radix) = match digits.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    let least = [4, long_size, 8][suffix.matches('l').count().min(2)];
    let allowed = |kind: &IntType| match kind.signed {
        true => !suffix.contains('u') && value >> (8 * kind.size - 1) == 0,
        false => (suffix.contains('u') || radix != 10) && kind.fit(value) == value,
    };
    let kinds = [(least, true), (least, false), (8, true)];
    let kind = kinds
        .map(|(size, signed)| IntType::new(size, signed))
        .into_iter()
        .find(allowed);
    Some(Number::constant(
        kind.unwrap_or(IntType::new(8, false)),
        value,
    ))
}
