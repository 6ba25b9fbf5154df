//! Finds the ELF file that matches an identity.
