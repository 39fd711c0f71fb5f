//! The engine's modules import only from the layers above them, and its features not from each other.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 13] = [
    "base",
    "meter",
    "id",
    "index",
    "request",
    "policy",
    "decision",
    "protocol",
    "state",
    "limit",
    "features",
    "limiter_client",
    "edge",
];

fn engine() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../engine")
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each path from the crate's root that the code under `path` names, with its file. `module` is `path`'s own.
fn imports(path: &Path, module: &[String]) -> Vec<(PathBuf, Vec<String>)> {
    if path.is_dir() {
        let below = |child: PathBuf| match child.file_stem().unwrap().to_str().unwrap() {
            "mod" => imports(&child, module),
            name => imports(&child, &[module, &[name.to_owned()]].concat()),
        };
        return children(path).into_iter().flat_map(below).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let (code, tests) = text.split_once("#[cfg(test)]").unwrap_or((&text, ""));
    let mut found = Vec::new();
    for (text, inner) in [(code, &[][..]), (tests, &["tests".to_owned()])] {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for word in lines
            .flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)))
        {
            if !word.starts_with("crate::") && !word.starts_with("super::") {
                continue;
            }
            let mut target = [module, inner].concat();
            for step in word.split("::") {
                match step {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    name => target.push(name.to_owned()),
                }
            }
            found.push((path.to_owned(), target));
        }
    }
    found
}

#[test]
fn every_module_is_a_layer() {
    let root = fs::read_to_string(engine().join("lib.rs")).unwrap();
    let modules = root
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let mut layers = LAYERS;
    layers.sort_unstable();
    assert_eq!(Vec::from_iter(modules), layers);
}

#[test]
fn a_layer_imports_only_from_those_before_it() {
    for (position, layer) in LAYERS.into_iter().enumerate() {
        let found = imports(&engine().join(layer), &[layer.to_owned()]);
        assert!(!found.is_empty());
        for (file, target) in found {
            assert!(
                LAYERS[..=position].contains(&&*target[0]),
                "{} imports {}",
                file.display(),
                target.join("::")
            );
        }
    }
}

#[test]
fn no_feature_imports_another() {
    for folder in children(&engine().join("features")).into_iter().filter(|path| path.is_dir()) {
        let module = ["features".to_owned(), folder.file_name().unwrap().to_str().unwrap().to_owned()];
        for (file, target) in imports(&folder, &module) {
            assert!(
                target[0] != "features" || target.starts_with(&module),
                "{} imports {}",
                file.display(),
                target.join("::")
            );
        }
    }
}
