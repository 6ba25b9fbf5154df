#![no_main]

reperf_fuzz::target!(import);
