//! What became of each directive that bears on limiting.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use crate::nginx::config::Directive;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Carried,
    /// Carried over, or rightly not, with something to know.
    Note,
    Gap,
}

#[derive(Default)]
pub struct Report(RefCell<Contents>);

#[derive(Default)]
struct Contents {
    /// What is said of each directive, by file, line and text: one that is included twice is listed once.
    entries: BTreeMap<(Section, Rc<str>, usize, String), BTreeSet<String>>,
    /// The directives that some entry accounts for.
    covered: BTreeSet<usize>,
    /// The servers that the user did not ask for.
    left_out: BTreeSet<usize>,
    advice: Vec<String>,
}

impl Report {
    pub fn carried(&self, directive: &Directive, became: &str) {
        self.add(Section::Carried, directive, became.to_owned());
    }

    pub fn note(&self, directive: &Directive, text: impl Into<String>) {
        self.add(Section::Note, directive, text.into());
    }

    /// `text` says why it was not carried over, and what to do.
    pub fn gap(&self, directive: &Directive, text: impl Into<String>) {
        self.add(Section::Gap, directive, text.into());
    }

    /// A block that is left out, with each gate in it. The first access rule stands for those that follow it.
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

    /// For a directive that the entry of another one accounts for.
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

    pub fn is_complete(&self) -> bool {
        self.0.borrow().entries.keys().all(|(section, ..)| *section != Section::Gap)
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
        ];
        let counts = titles.map(|(section, _)| contents.entries.keys().filter(|it| it.0 == section).count());
        for ((section, title), _) in titles.into_iter().zip(counts).filter(|(_, count)| *count > 0) {
            writeln!(f, "{title}:")?;
            let mut entries = contents.entries.iter().filter(|(place, _)| place.0 == section).peekable();
            while let Some(((_, file, line, directive), texts)) = entries.next() {
                write!(f, "  {file}:{line}: {directive}")?;
                if section == Section::Carried {
                    write!(f, "  ->  {}", Vec::from_iter(texts.iter().cloned()).join("; "))?;
                } else if entries.peek().is_none_or(|(_, next)| *next != texts) {
                    // Neighbours of which the same is true share their text.
                    texts.iter().try_for_each(|text| write!(f, "\n      {text}"))?;
                }
                writeln!(f)?;
            }
            writeln!(f)?;
        }
        if !contents.advice.is_empty() {
            writeln!(f, "Before you enforce it:")?;
            contents.advice.iter().try_for_each(|text| writeln!(f, "  - {text}"))?;
            writeln!(f)?;
        }
        match counts {
            [0, _, 0] => writeln!(f, "No limit or access rule is in force in this configuration."),
            [carried, _, gaps] => writeln!(f, "{carried} carried over, {gaps} not."),
        }
    }
}
