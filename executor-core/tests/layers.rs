//! The core's modules are in layers, and none names anything from a layer above its own. `docs/architecture.md` describes them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The lowest first.
const LAYERS: &[&[&str]] = &[
    &["error", "backend"],
    &["host"],
    &["order"],
    &["device", "kernel"],
    &["lang", "prefetch", "record", "trace"],
    &["comm"],
];

/// It gives items of the layer above a public name beside the traits that they serve, and nothing in the layer uses them.
const RE_EXPORT: &str = "pub use crate::host::{Polled, StatusQuery, unblock};";

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The first name of each path in `text`, which starts with one path or with several in braces.
fn first_names(text: &str) -> Vec<&str> {
    let first_name = |at: usize| text[at..].trim_start().split(|next| !is_in_name(next)).next().unwrap();
    if !text.starts_with('{') {
        return vec![first_name(0)];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for (at, character) in text.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_name(at + 1)),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The module behind each name that the crate's root exports.
fn exports(root: &str) -> HashMap<&str, &str> {
    let paths = root.split("pub use ").skip(1).filter_map(|path| path.split(';').next()?.split_once("::"));
    paths.flat_map(|(module, names)| first_names(names).into_iter().map(move |name| (name, module))).collect()
}

/// What the source of a file in `module` names in a higher layer. `depth` is the number of `super`s that lead to the crate's root.
fn upward_names(module: &str, depth: usize, source: &str, exports: &HashMap<&str, &str>) -> Vec<String> {
    let own = layer_of(module).unwrap_or_else(|| panic!("`{module}` is in no layer"));
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//") && *line != RE_EXPORT);
    let code = lines.take_while(|line| *line != "mod tests {").collect::<Vec<_>>().join("\n");
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut upward = Vec::new();
    for (at, prefix) in code.match_indices("crate::") {
        for name in first_names(&code[at + prefix.len()..]) {
            let layer = layer_of(name).or_else(|| layer_of(exports.get(name)?));
            if layer.is_some_and(|layer| layer > own) {
                upward.push(name.to_owned());
            }
        }
    }
    upward
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn no_module_names_anything_from_a_higher_layer() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(folder.join("lib.rs")).unwrap();
    let exports = exports(&root);

    let mut violations = Vec::new();
    for path in
        files_in(&folder).iter().filter(|path| path.extension().unwrap() == "rs" && !path.ends_with("lib.rs"))
    {
        let modules = path.strip_prefix(&folder).unwrap().with_extension("");
        let modules: Vec<_> =
            modules.iter().map(|name| name.to_str().unwrap()).filter(|&name| name != "mod").collect();
        let names = upward_names(modules[0], modules.len(), &fs::read_to_string(path).unwrap(), &exports);
        violations.extend(names.into_iter().map(|name| format!("{} names `{name}`", modules.join("::"))));
    }

    assert_eq!(violations, [""; 0]);
}

#[test]
fn each_way_of_naming_a_higher_layer_is_found() {
    let exports = exports("pub use device::{Buffer, Queue};\npub use error::Result;");
    let source = "use crate::{Result, host::{A, B}, Queue};\n// crate::comm\nfn f(_: crate::trace::T, _: super::super::Buffer) {}";

    assert_eq!(upward_names("order", 2, source, &exports), ["Queue", "trace", "Buffer"]);
}
