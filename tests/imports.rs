//! Imports point downward: a module uses only the layers below its own, and the files along a
//! frame's path form no cycle. docs/internals/architecture.md describes the modules.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The top-level modules, from the top layer to the bottom one.
const LAYERS: [&str; 15] = [
    "internals",
    "cli",
    "daemon",
    "http",
    "camera",
    "spec",
    "publish",
    "alerts engine evidence fleet search",
    "analysis annotate ingest rtsp_server store",
    "decode infer onvif rules",
    "backend health metrics source track",
    "media model",
    "endpoint message ops seal",
    "frame log_throttle object secret",
    "attributes backoff files geometry libraries multipart nats stage sync text tls url_text",
];

const FOLDERS_WITHOUT_CYCLES: [&str; 9] = [
    "analysis",
    "decode",
    "engine",
    "infer",
    "ingest",
    "model/network",
    "model/network/hub",
    "model/network/onnx",
    "source",
];

fn source_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name)
}

/// The modules directly in `folder`, by name.
fn modules_in(folder: &Path) -> BTreeMap<String, PathBuf> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.file_stem().unwrap().to_string_lossy().into(), path))
        .filter(|(name, _)| !["lib", "main", "mod"].iter().any(|root| name == root))
        .collect()
}

/// The Rust code in a file, or in all the files of a folder, without comments.
fn code_of(path: &Path) -> String {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return entries
            .map(|entry| code_of(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// The names that follow `prefix` in `code`: `a` in `prefix::a::b`, `a` and `c` in `prefix::{a::b, c}`.
fn names_after(code: &str, prefix: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        let characters = path.trim_start().chars();
        characters
            .take_while(|&c| c.is_alphanumeric() || c == '_')
            .collect::<String>()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(&format!("{prefix}::")).skip(1) {
        names.insert(first_name(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn paths_are_read_alone_and_in_groups() {
    let code = "use crate::{a::{b, c}, d};\nfn f() { crate::e::g(1, h) }";
    let names = Vec::from_iter(names_after(code, "crate"));
    assert_eq!(names, ["a", "d", "e"]);
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let layer_of = |module: &str| {
        let has_module = |layer: &&str| layer.split(' ').any(|name| name == module);
        let layer = LAYERS.iter().position(has_module);
        layer.unwrap_or_else(|| panic!("`{module}` is in no layer"))
    };
    let mut upward = Vec::new();
    for (module, path) in modules_in(&source_path("")) {
        let layer = layer_of(&module);
        for imported in names_after(&code_of(&path), "crate") {
            if imported != module && layer_of(&imported) <= layer {
                upward.push(format!("{module} imports {imported}"));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_files_along_the_path_of_a_frame_form_no_cycle() {
    for folder in FOLDERS_WITHOUT_CYCLES.map(source_path) {
        let (files, root) = (modules_in(&folder), code_of(&folder.join("mod.rs")));
        // A file names its sibling directly, or through what mod.rs imports from that sibling.
        let imports_of = |path| {
            let names = names_after(&code_of(path), "super");
            let is_imported = |sibling: &&String| {
                names.contains(*sibling) || !names.is_disjoint(&names_after(&root, sibling))
            };
            files.keys().filter(is_imported).collect::<Vec<_>>()
        };
        let mut unsorted: BTreeMap<_, _> = files
            .iter()
            .map(|(name, path)| (name, imports_of(path)))
            .collect();
        while let Some((&leaf, _)) = unsorted.iter().find(|(name, imports)| {
            imports
                .iter()
                .all(|other| other == *name || !unsorted.contains_key(other))
        }) {
            unsorted.remove(leaf);
        }
        assert!(
            unsorted.is_empty(),
            "a cycle in {}: {unsorted:?}",
            folder.display()
        );
    }
}
