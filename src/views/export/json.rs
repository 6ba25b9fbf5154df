//! The merged profile as it is: tables that refer to each other by index.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::merged::{Frame, Merged};
use crate::views::text::{write_decimal, write_list};

pub(super) fn write(out: &mut (dyn Write + Send), merged: &Merged) -> io::Result<()> {
    let (event, unit, total) = (json!(merged.event.text()), merged.unit(), merged.total);
    write!(
        out,
        r#"{{"version":1,"event":{event},"unit":"{unit}","samples":{},"period":{}"#,
        total.samples, total.period
    )?;
    write_table(out, "recordings", &merged.sources, |source| {
        let host = source.host.as_ref().map(|host| host.text());
        json!({"name": source.name, "host": host, "losses": source.losses})
    })?;
    write_table(out, "threads", &merged.threads, |thread| {
        let (pid, tid) = (thread.pid as i32, thread.tid as i32);
        json!({"recording": thread.source, "pid": pid, "tid": tid, "comm": thread.comm.text()})
    })?;
    write_table(out, "objects", merged.objects.values(), |object| {
        let build_id = object.build_id.map(|id| id.to_string());
        json!({"name": object.name.text(), "path": object.path.text(), "build_id": build_id})
    })?;
    write_table(
        out,
        "functions",
        &merged.functions,
        |function| json!({"name": function.name, "object": function.object, "kind": function.kind.name()}),
    )?;
    write_table(out, "files", &merged.files, |file| file.text().into())?;
    write_table(out, "locations", merged.locations(), |location| {
        let frames = location.frames().map(|Frame { function, source }| {
            let (file, line) = source.unzip();
            json!({"function": function, "file": file, "line": line})
        });
        // As text, since a JSON number cannot be trusted with a kernel address.
        let offset = format!("{:#x}", location.offset);
        json!({"object": location.object, "offset": offset, "frames": Value::from_iter(frames)})
    })?;
    write!(out, ",\n\"stacks\":[")?;
    super::write_stacks(out, merged, |index, text| {
        let (stack, comma) = (merged.stack(index), if index > 0 { "," } else { "" });
        let _ = write!(
            text,
            "{comma}\n{{\"thread\":{},\"samples\":{},\"period\":{},\"locations\":",
            stack.thread, stack.weight.samples, stack.weight.period
        );
        write_list(text, stack.locations, |text, &at| {
            write_decimal(text, at, 0)
        });
        text.push(b'}');
    })?;
    writeln!(out, "]}}")
}

fn write_table<T>(
    out: &mut dyn Write,
    name: &str,
    rows: impl IntoIterator<Item = T>,
    describe: impl Fn(T) -> Value,
) -> io::Result<()> {
    let mut text = format!(",\n\"{name}\":").into_bytes();
    write_list(&mut text, rows, |text, row| {
        text.push(b'\n');
        let _ = serde_json::to_writer(text, &describe(row));
    });
    out.write_all(&text)
}
