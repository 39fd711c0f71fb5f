//! What became of each directive that bears on limiting.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use crate::Output;
use crate::nginx::config::Directive;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Carried,
    /// Something to know about a directive that was carried over, or rightly left out.
    Note,
    Gap,
    /// Something that nilgate does not do, and an nginx behind it must.
    Stays,
}

#[derive(Default)]
pub struct Report(RefCell<Contents>);

#[derive(Default)]
struct Contents {
    /// What is said of each directive, by file, line and text. One that is included twice is listed once.
    entries: BTreeMap<(Section, Rc<str>, usize, String), BTreeSet<String>>,
    /// The directives that some entry accounts for.
    covered: BTreeSet<usize>,
    /// The directives of the servers that the user did not ask for.
    left_out: BTreeSet<usize>,
    advice: Vec<String>,
    command: String,
}

impl Report {
    pub fn carried(&self, directive: &Directive, became: &str) {
        self.add(Section::Carried, directive, became.to_owned());
    }

    pub fn note(&self, directive: &Directive, text: impl Into<String>) {
        self.add(Section::Note, directive, text.into());
    }

    /// Reports a directive that was not carried over. `text` says why, and what to do.
    pub fn gap(&self, directive: &Directive, text: impl Into<String>) {
        self.add(Section::Gap, directive, text.into());
    }

    pub fn stays(&self, directive: &Directive, job: &str) {
        let place = (Section::Stays, directive.file.clone(), directive.line, directive.to_string());
        self.0.borrow_mut().entries.entry(place).or_default().insert(job.into());
    }

    pub fn set_command(&self, command: String) {
        self.0.borrow_mut().command = command;
    }

    /// Reports a block that is left out, and each gate in it. The first access rule stands for those that follow it.
    pub fn gap_with_gates(&self, block: &Directive, text: &str) {
        self.gap(block, text);
        let mut follows_a_rule = false;
        for gate in block.tree().filter(|it| it.is_gate() || it.name == "location") {
            let is_rule = gate.is_gate() && !gate.name.starts_with("limit_");
            if gate.is_gate() && !(is_rule && follows_a_rule) {
                self.gap(gate, text);
            }
            follows_a_rule = is_rule;
        }
    }

    /// Marks a directive as accounted for, without an entry of its own.
    pub fn pass_over(&self, directive: &Directive) {
        self.0.borrow_mut().covered.insert(directive.id);
    }

    pub fn leave_out(&self, server: &Directive) {
        self.0.borrow_mut().left_out.extend(server.tree().map(|directive| directive.id));
    }

    pub fn advise(&self, text: impl Into<String>) {
        self.0.borrow_mut().advice.push(text.into());
    }

    pub fn covers(&self, directive: &Directive) -> bool {
        self.0.borrow().covered.contains(&directive.id)
    }

    pub fn leaves_out(&self, directive: &Directive) -> bool {
        self.0.borrow().left_out.contains(&directive.id)
    }

    /// Shows the report. It then fails if `is_strict`, and something was not carried over.
    pub fn deliver(&self, is_strict: bool, output: &dyn Output) -> anyhow::Result<()> {
        output.note(self.to_string().trim_end());
        let is_complete = self.0.borrow().entries.keys().all(|(section, ..)| *section != Section::Gap);
        anyhow::ensure!(!is_strict || is_complete, "--strict: not everything could be carried over");
        Ok(())
    }

    fn add(&self, section: Section, directive: &Directive, text: String) {
        self.pass_over(directive);
        let place = (section, directive.file.clone(), directive.line, directive.to_string());
        self.0.borrow_mut().entries.entry(place).or_default().insert(text);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let contents = self.0.borrow();
        let titles = [
            (Section::Carried, "Carried over"),
            (Section::Note, "Notes"),
            (Section::Gap, "Not carried over"),
            (Section::Stays, "Must stay behind nilgate, in nginx or the origin"),
        ];
        let counts = titles.map(|(section, _)| contents.entries.keys().filter(|it| it.0 == section).count());
        for ((section, title), count) in titles.into_iter().zip(counts) {
            if count == 0 {
                continue;
            }
            writeln!(f, "{title}:")?;
            let mut entries = contents.entries.iter().filter(|(place, _)| place.0 == section).peekable();
            while let Some(((_, file, line, directive), texts)) = entries.next() {
                write!(f, "  {file}:{line}: {directive}")?;
                if matches!(section, Section::Carried | Section::Stays) {
                    write!(f, "  ->  {}", Vec::from_iter(texts.iter().cloned()).join("; "))?;
                } else if entries.peek().is_none_or(|(_, next)| *next != texts) {
                    // Neighbouring entries with the same text print it once, after the last of them.
                    for text in texts {
                        write!(f, "\n      {text}")?;
                    }
                }
                writeln!(f)?;
            }
            writeln!(f)?;
        }
        if !contents.advice.is_empty() {
            writeln!(f, "Before you enforce it:")?;
            for text in &contents.advice {
                writeln!(f, "  - {text}")?;
            }
            writeln!(f)?;
        }
        if !contents.command.is_empty() {
            writeln!(f, "To serve the site in nginx's place:\n{}\n", contents.command)?;
        }
        match counts {
            [0, _, 0, _] => writeln!(f, "No limit or access rule is in force in this configuration."),
            [carried, _, gaps, _] => writeln!(f, "{carried} carried over, {gaps} not."),
        }
    }
}
