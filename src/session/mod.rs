//! Sources, ordering, and threads and address spaces over time.
