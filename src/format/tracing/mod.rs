//! Tracepoint formats, and the tracing data that carries them in a recording.
