//! The merged profile as it is: tables that refer to each other by index.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::STACKS_PER_PIECE;
use crate::base::Name;
use crate::model::{Frame, LocationId, Source};
use crate::views::json::Object;
use crate::views::notices::losses;
use crate::views::stacks::Stacks;

pub(super) fn write(out: &mut (dyn Write + Send), stacks: &Stacks) -> io::Result<()> {
    let Stacks {
        profile,
        code,
        event,
        ..
    } = stacks;
    let recordings = profile.sources.iter().map(|source @ Source { recording, .. }| {
        let host = recording.features.hostname.as_ref().map(Name::text);
        json!({"name": recording.name, "host": host, "losses": losses(std::slice::from_ref(source))})
    });
    let threads = stacks.threads.iter().map(|it| {
        json!({"recording": it.source, "pid": it.pid, "tid": it.tid, "comm": it.comm.map(Name::text)})
    });
    let objects = code.objects().iter().map(|object| {
        let build_id = object.build_id().map(|id| id.to_string());
        json!({"name": object.name.text(), "path": object.key.path.text(), "build_id": build_id})
    });
    let functions = code.function_ids().zip(code.functions()).map(
        |(id, it)| json!({"name": it.text(), "object": it.dso.0, "kind": stacks.kind(id).name()}),
    );
    let frame = |Frame {
                     function, source, ..
                 }: &Frame| {
        json!({"function": function.0, "file": source.map(|at| at.file), "line": source.map(|at| at.line)})
    };
    let location = |id: LocationId| {
        let (at, frames) = (code.address(id), code.frames_of(id).iter().rev().map(frame));
        // As text, since a JSON number cannot be trusted with a kernel address.
        let offset = format!("{:#x}", at.offset);
        json!({"object": at.object.0, "offset": offset, "frames": Value::from_iter(frames)})
    };
    let write_stack = |(): &mut (), index: usize, text: &mut Vec<u8>| {
        let entry = event.entry(index);
        (Object::begin(text).field("thread", stacks.thread_of[index])?)
            .field("samples", entry.weight.samples)?
            .field("period", entry.weight.period)?
            .list("locations", entry.locations(code).rev().map(|it| it.0))?
            .end()
    };
    let mut file = Object::begin(out);
    (file.field("version", 1)?)
        .field("event", event.title().text())?
        .field("unit", event.unit().name())?
        .field("samples", event.total.samples)?
        .field("period", event.total.period)?;
    if profile.lacks_sample_counts() {
        file.field("samples_are_stacks", true)?;
    }
    file.new_line().lines("recordings", recordings)?;
    file.new_line().lines("threads", threads)?;
    file.new_line().lines("objects", objects)?;
    file.new_line().lines("functions", functions)?;
    file.new_line()
        .lines("files", code.files().map(Name::text))?;
    file.new_line()
        .lines("locations", code.location_ids().map(location))?;
    let size = (event.entries().len(), STACKS_PER_PIECE);
    file.new_line()
        .parallel_list("stacks", "\n", size, || (), write_stack)?
        .end_line()
}
