//! One Ingress, and the directives that stand for its lines.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;

use crate::nginx::config::Directive;
use crate::yaml::Document;

const ANNOTATION_PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// The file, and the numbers that its directives get.
pub struct Source {
    name: Rc<str>,
    last_id: Cell<usize>,
}

pub struct Ingress<'a> {
    pub source: &'a Source,
    pub document: &'a Document,
    /// The start of its fields' paths.
    pub path: String,
    pub resource: &'a Value,
}

impl Source {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), last_id: Cell::new(0) }
    }

    /// A directive of these words, which stands for no line.
    pub fn directive(&self, words: &[&str], block: Vec<Directive>) -> Directive {
        self.last_id.set(self.last_id.get() + 1);
        let mut words = words.iter().map(|word| (*word).to_owned());
        let name = words.next().unwrap_or_default();
        Directive {
            id: self.last_id.get(),
            file: self.name.clone(),
            line: 1,
            name,
            args: words.collect(),
            block,
            written: None,
        }
    }
}

impl Ingress<'_> {
    pub fn name(&self) -> String {
        let metadata = &self.resource["metadata"];
        format!(
            "{}/{}",
            metadata["namespace"].as_str().unwrap_or("default"),
            metadata["name"].as_str().unwrap_or_default()
        )
    }

    pub fn class(&self) -> Option<&str> {
        let by_annotation = self.resource["metadata"]["annotations"]["kubernetes.io/ingress.class"].as_str();
        by_annotation.or(self.resource["spec"]["ingressClassName"].as_str())
    }

    /// The names of its annotations for ingress-nginx, without their prefix.
    pub fn annotations(&self) -> impl Iterator<Item = &str> {
        let all = self.resource["metadata"]["annotations"].as_object().into_iter().flatten();
        all.filter_map(|(name, _)| name.strip_prefix(ANNOTATION_PREFIX))
    }

    /// An annotation's value. A manifest that was never applied may have a bare number.
    pub fn get(&self, name: &str) -> Option<String> {
        match &self.resource["metadata"]["annotations"][format!("{ANNOTATION_PREFIX}{name}")] {
            Value::Null => None,
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        }
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| ["true", "t", "1"].contains(&&*value.to_ascii_lowercase()))
    }

    /// The directive that an annotation becomes.
    pub fn for_annotation(&self, name: &str, words: &[&str], block: Vec<Directive>) -> Directive {
        let written = format!("{name}: {}", self.get(name).unwrap_or_default());
        self.at(
            &format!("metadata.annotations.{ANNOTATION_PREFIX}{name}"),
            &written,
            self.source.directive(words, block),
        )
    }

    /// Stands for all of it in the report.
    pub fn whole(&self) -> Directive {
        self.at("metadata.name", "Ingress", self.source.directive(&[], Vec::new()))
    }

    /// Has `directive` stand for the field at `path`.
    pub fn at(&self, path: &str, written: &str, directive: Directive) -> Directive {
        let line = self.document.line(&format!("{}{path}", self.path));
        Directive { line, written: Some(format!("{}: {written}", self.name())), ..directive }
    }
}
