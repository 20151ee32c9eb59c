//! Sorting and searching.

mod ranks;
mod search;
mod unique;
