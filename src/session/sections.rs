//! Finds the events, features and records of a file whose header may be wrong.

use std::ops::Range;

use super::recording::{DamageKind, Recording};
use crate::format::{EventDescription, FileHeader, HeaderError, feature};

/// Reads the features into `recording`, and returns the events and where the records are.
pub(super) fn read(
    file: &[u8],
    header: &FileHeader,
    recording: &mut Recording,
) -> Result<(Vec<EventDescription>, Range<usize>), HeaderError> {
    recording.endian = header.endian;
    recording.file_header = Some(header.clone());
    let data = locate(file, header, recording);
    let mut corrected = header.clone();
    (corrected.data.offset, corrected.data.size) = (data.start as u64, data.len() as u64);
    let mut has_build_ids = !header.features.contains(&feature::BUILD_ID);
    for (number, payload) in corrected.feature_sections(file) {
        let decoded = payload.map(|bytes| recording.features.decode(number, bytes, header.endian));
        match decoded {
            Some(Ok(())) => has_build_ids |= number == feature::BUILD_ID,
            _ => recording.note_damage(data.end as u64, DamageKind::BadFeatures),
        }
    }
    recording.tally.lost_build_ids = !has_build_ids;
    let events = header.events(file).or_else(|error| {
        // A feature repeats the events.
        recording.note_damage(FileHeader::ATTRS_FIELD, DamageKind::BadHeader);
        let described = recording.features.events.clone();
        (!described.is_empty()).then_some(described).ok_or(error)
    })?;
    Ok((events, data))
}

/// Where the records are. The table of features follows them and points just past itself,
/// so it shows whether the header is right, and can be found if it is not.
fn locate(file: &[u8], header: &FileHeader, recording: &mut Recording) -> Range<usize> {
    let clamp = |offset: u64| offset.min(file.len() as u64) as usize;
    let (start, end) = (clamp(header.data.offset), clamp(header.data.end()));
    let is_all_there = header.data.end() == end as u64;
    if is_all_there && header.has_feature_table_at(file, end) {
        return start..end;
    }
    let after_events = |limit| Some(clamp(header.attrs.end())).filter(|&end| end <= limit);
    if let Some(table) = header.find_feature_table(file) {
        recording.note_damage(FileHeader::DATA_FIELD, DamageKind::BadHeader);
        let start = after_events(table).unwrap_or(start.min(table));
        return start..table;
    }
    if is_all_there && header.data.size > 0 {
        return start..end;
    }
    let kind = match header.data.size {
        0 => DamageKind::Unfinished,
        _ => DamageKind::Cut,
    };
    recording.note_damage(file.len() as u64, kind);
    let start = match start == file.len() {
        true => after_events(start).unwrap_or(start),
        false => start,
    };
    start..file.len()
}
