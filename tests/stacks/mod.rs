//! Whole stacks from plain `-g`.

mod synthetic;
