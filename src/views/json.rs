//! Writes a JSON object field by field, since a whole document would take many times the memory of
//! its profile. `serde` writes every value.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::base::parallel;

/// An object that has been begun. It needs one field at least, and then [`Object::end`].
pub struct Object<'a, W: ?Sized> {
    out: &'a mut W,
    before_key: &'static str,
}

impl<'a, W: Write + ?Sized> Object<'a, W> {
    pub fn begin(out: &'a mut W) -> Self {
        Self {
            out,
            before_key: "{",
        }
    }

    /// Puts the next field on a line of its own.
    pub fn new_line(&mut self) -> &mut Self {
        self.before_key = ",\n";
        self
    }

    /// Starts a field whose value the caller writes.
    pub fn key(&mut self, name: &str) -> io::Result<&mut W> {
        let before = std::mem::replace(&mut self.before_key, ",");
        self.out.write_all(before.as_bytes())?;
        write_value(self.out, name)?;
        self.out.write_all(b":")?;
        Ok(self.out)
    }

    pub fn field(&mut self, name: &str, value: impl Serialize) -> io::Result<&mut Self> {
        write_value(self.key(name)?, value)?;
        Ok(self)
    }

    pub fn list(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item: Serialize>,
    ) -> io::Result<&mut Self> {
        serde_json::Serializer::new(self.key(name)?).collect_seq(items)?;
        Ok(self)
    }

    /// A list whose items `write` writes, each after `gap`.
    pub fn list_with<T>(
        &mut self,
        name: &str,
        gap: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut W, T) -> io::Result<()>,
    ) -> io::Result<&mut Self> {
        self.key(name)?.write_all(b"[")?;
        for (index, item) in items.into_iter().enumerate() {
            separate(self.out, index, gap)?;
            write(self.out, item)?;
        }
        self.out.write_all(b"]")?;
        Ok(self)
    }

    /// A list with each item on a line of its own.
    pub fn lines(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item: Serialize>,
    ) -> io::Result<&mut Self> {
        self.list_with(name, "\n", items, write_value)
    }

    pub fn end(&mut self) -> io::Result<()> {
        self.out.write_all(b"}")
    }

    /// Ends the document.
    pub fn end_line(&mut self) -> io::Result<()> {
        self.out.write_all(b"}\n")
    }
}

impl Object<'_, dyn Write + Send + '_> {
    /// Like [`Object::list_with`] for `count` items, which workers write `per_piece` at a time, each
    /// with a state of its own.
    pub fn parallel_list<S: Send>(
        &mut self,
        name: &str,
        gap: &str,
        (count, per_piece): (usize, usize),
        new_state: impl Fn() -> S + Sync,
        write: impl Fn(&mut S, usize, &mut Vec<u8>) -> io::Result<()> + Sync,
    ) -> io::Result<&mut Self> {
        self.key(name)?.write_all(b"[")?;
        let pieces = count.div_ceil(per_piece);
        parallel::write_in_order(self.out, pieces, new_state, |state, piece, text| {
            for index in (piece * per_piece..count).take(per_piece) {
                // A vector always has room.
                let _ = separate(text, index, gap).and_then(|()| write(state, index, text));
            }
        })?;
        self.out.write_all(b"]")?;
        Ok(self)
    }
}

pub fn write_value(out: &mut (impl Write + ?Sized), value: impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(out, &value)?)
}

#[inline]
fn separate(out: &mut (impl Write + ?Sized), index: usize, gap: &str) -> io::Result<()> {
    out.write_all(if index > 0 { b"," } else { b"" })?;
    out.write_all(gap.as_bytes())
}
