#![no_main]

reperf_fuzz::target!(symbol_text);
