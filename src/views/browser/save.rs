//! `P`: the listed rows as a file, folded as they are on the screen but with whole names.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::outline::{Grower, frame_name, sign};
use super::{Browser, Scene};
use crate::base::{Name, parallel};
use crate::views::report::Columns;
use crate::views::text::pad;

const ROWS_PER_PIECE: usize = 512;
const INDENT: usize = 3;

impl Browser {
    /// Writes the next free `perf.hist.N` in `folder`, and says how that went.
    pub fn save(&mut self, scene: Scene, folder: &Path) {
        while self.list.scan(scene) {}
        let saved = create(folder).and_then(|(path, file)| {
            let mut out = BufWriter::new(file);
            self.write_rows(scene, &mut out)
                .and_then(|()| out.flush())?;
            Ok(path)
        });
        self.say(match saved {
            Ok(path) => format!("{} written!", Name::from(path.as_path())),
            Err(error) => format!("Cannot write perf.hist here: {error}."),
        });
    }

    fn write_rows(&self, scene: Scene, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let (sheet, list) = (self.list.sheet(scene), &self.list);
        let (hist, folds, direction) = (&sheet.table.hists[0], &list.folds, list.direction);
        let columns = Columns::new(
            scene.profile,
            &sheet.table,
            &sheet.columns,
            &scene.sheets.layout,
        );
        let pieces: Vec<&[u32]> = list.rows.chunks(ROWS_PER_PIECE).collect();
        let new_grower = || Grower::new(scene, hist, direction);
        parallel::write_in_order(out, pieces.len(), new_grower, |grower, piece, text| {
            for line in pieces[piece]
                .iter()
                .map(|&line| sheet.table.line(line as usize))
            {
                let fold = folds.of(scene, line);
                text.extend_from_slice(sign(scene.has_stacks().then_some(fold.is_open)).as_bytes());
                columns.write_line(line, text);
                for branch in grower.branches(line, &fold) {
                    pad(text, INDENT * (branch.level + 1));
                    let name = frame_name(scene, branch.frame);
                    let _ = match branch.head {
                        Some(head) => writeln!(
                            text,
                            "{} {} {name}",
                            sign(head.is_open),
                            head.value(scene, hist.total)
                        ),
                        None => writeln!(text, "     {name}"),
                    };
                }
            }
        })
    }
}

fn create(folder: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0u64;
    loop {
        let path = folder.join(format!("perf.hist.{number}"));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            outcome => return outcome.map(|file| (path, file)),
        }
    }
}
