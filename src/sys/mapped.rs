//! Read-only file mappings that survive the file shrinking.
