//! The one parallel loop over a recording's chunks.

use crate::base::parallel;
use crate::format::RawRecord;
use crate::session::{self, Chunk, Item, Session};

/// A worker must have this many bytes to read, or its caches cost more than it saves.
const BYTES_PER_WORKER: usize = 8 << 20;

/// Takes in the records of one chunk.
pub trait Consumer {
    /// What a worker hands on from one chunk to its next, such as caches.
    type Kept: Default + Send;
    /// What a chunk comes to.
    type Output: Send;

    /// Is called for each record, in file order.
    fn add(&mut self, item: Item, raw: RawRecord);

    fn finish(self) -> (Self::Kept, Self::Output);
}

/// Shares chunks out among workers, and holds what those keep between runs.
#[derive(Default)]
pub struct Driver<Kept> {
    workers: Vec<Option<Kept>>,
}

impl<Kept: Default + Send> Driver<Kept> {
    /// Gives each chunk to the consumer that `begin` makes for it. The outputs are in their order.
    pub fn run<C: Consumer<Kept = Kept>>(
        &mut self,
        session: &Session,
        chunks: &[Chunk],
        begin: impl Fn(Kept, &Chunk) -> C + Sync,
    ) -> Result<Vec<C::Output>, session::Error> {
        let worthwhile = chunks.iter().map(Chunk::size).sum::<usize>() / BYTES_PER_WORKER;
        self.workers.resize_with(parallel::width(), || None);
        let workers = &mut self.workers[..worthwhile.max(2).min(parallel::width())];
        let outputs = parallel::map_with(workers, chunks.len(), |kept, index| {
            let consumer = begin(kept.take().unwrap_or_default(), &chunks[index]);
            let (handed_on, output) = consume(session, &chunks[index], consumer)?;
            *kept = Some(handed_on);
            Ok(output)
        });
        outputs.into_iter().collect()
    }
}

/// Gives one chunk to a consumer.
pub fn consume<C: Consumer>(
    session: &Session,
    chunk: &Chunk,
    mut consumer: C,
) -> Result<(C::Kept, C::Output), session::Error> {
    let visited = session.visit(chunk, |item, raw| consumer.add(item, raw));
    visited
        .map(|()| consumer.finish())
        .map_err(|why| session.error(why))
}
