//! libpfm4, loaded at run time.
