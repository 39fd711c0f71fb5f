//! The lines that hold no request: how many, and the first of each kind.

use std::fmt;

use serde::Serialize;

use super::entry::Cause;
use super::lines::Line;
use crate::offline::printable;

#[derive(Default, Serialize)]
pub struct Skips(pub Vec<Skip>);

#[derive(Serialize)]
pub struct Skip {
    pub cause: Cause,
    pub lines: u64,
    pub first: Example,
}

#[derive(Serialize)]
pub struct Example {
    file: String,
    line: u64,
    text: String,
}

impl Skips {
    pub fn add(&mut self, cause: Cause, file: &str, line: &Line) {
        match self.0.iter_mut().find(|skip| skip.cause == cause) {
            Some(skip) => skip.lines += 1,
            None => self.0.push(Skip { cause, lines: 1, first: Example::new(file, line) }),
        }
    }

    pub fn lines(&self) -> u64 {
        self.0.iter().map(|skip| skip.lines).sum()
    }
}

impl Example {
    pub fn new(file: &str, line: &Line) -> Self {
        Self { file: file.into(), line: line.number, text: printable(&line.text) }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.text)
    }
}
