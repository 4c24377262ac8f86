//! The names of a network's classes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::object::Label;

/// The origin of names that the config gives. They go before any label file.
pub(super) const FROM_CONFIG: &str = "`classes`";
const MAX_CLASSES: u32 = 1 << 16;
const MAX_BYTES: u64 = 4 << 20;

/// COCO's categories by their ids, from 0. Eleven of the ids were never used.
const COCO: &str = ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,\
    fire hydrant,,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,\
    giraffe,,backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,\
    baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,\
    knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,\
    couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,\
    microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";

/// The WordNet synonyms of the 1,000 classes of ImageNet, one class a line.
const IMAGENET: &str = include_str!("imagenet.txt");

/// A name for each class, by its number. One without a name is never reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Vec<Option<Label>>);

impl Labels {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let label = |name: &str| (!matches!(name, "" | "N/A")).then(|| name.into());
        Self(names.into_iter().map(str::trim).map(label).collect())
    }

    pub fn single(label: Label) -> Self {
        Self(vec![Some(label)])
    }

    pub(super) fn coco_by_id() -> Self {
        Self::new(COCO.split(','))
    }

    pub(super) fn imagenet() -> Self {
        Self::new(IMAGENET.lines())
    }

    /// COCO's names, if there are as many classes as one of its two numberings has.
    pub(super) fn coco(classes: usize) -> Option<Self> {
        let in_order = Self::new(COCO.split(',').filter(|name| !name.is_empty()));
        [Self::coco_by_id(), in_order]
            .into_iter()
            .find(|labels| labels.classes() == classes)
    }

    /// `None` if there are no names.
    pub(super) fn numbered(names: BTreeMap<u32, String>) -> Result<Option<Self>> {
        let Some(&last) = names.keys().next_back() else {
            return Ok(None);
        };
        ensure!(
            last < MAX_CLASSES,
            "it has a class numbered {last}, and the limit is {MAX_CLASSES}"
        );
        Ok(Some(Self::new((0..=last).map(|class| {
            names.get(&class).map_or("", String::as_str)
        }))))
    }

    /// From a Python dictionary such as `{0: 'cat', 1: "dog's bowl"}`, as in Ultralytics' metadata,
    /// or from a list, as in that of YOLOv5 before version 7.
    pub(super) fn from_python(text: &str) -> Result<Option<Self>> {
        const QUOTES: [char; 2] = ['\'', '"'];
        /// The text in the quotes that `text` starts with, and what follows them.
        fn quoted(text: &str) -> Option<(String, &str)> {
            let mut rest = text.chars();
            let (quote, mut name) = (rest.next()?, String::new());
            loop {
                match rest.next()? {
                    '\\' => name.push(rest.next()?),
                    end if end == quote => return Some((name, rest.as_str())),
                    other => name.push(other),
                }
            }
        }
        const UNCLEAR: &str = "its class names cannot be understood";
        let is_list = text.trim_start().starts_with('[');
        let (mut names, mut rest) = (BTreeMap::new(), text);
        while let Some(start) = rest.find(QUOTES) {
            let class = if is_list {
                names.len() as u32
            } else {
                let key = rest[..start].trim_matches(|c: char| !c.is_ascii_digit());
                key.parse().context(UNCLEAR)?
            };
            let (name, after) = quoted(&rest[start..]).context(UNCLEAR)?;
            names.insert(class, name);
            rest = after;
        }
        Self::numbered(names)
    }

    /// Where a model's label file may be, in the order of preference.
    pub(super) fn files_beside(model: &Path) -> [PathBuf; 2] {
        [
            model.with_extension("labels.txt"),
            model.with_file_name("labels.txt"),
        ]
    }

    /// From the label file beside a model, if there is one: a name a line.
    pub(super) fn beside(model: &Path) -> Result<Option<Self>> {
        let files = Self::files_beside(model);
        let Some(file) = files.iter().find(|file| file.exists()) else {
            return Ok(None);
        };
        Ok(Some(Self::new(
            crate::text::read(file, MAX_BYTES)?.trim_end().lines(),
        )))
    }

    /// Fails unless there is a name for each of the `classes` of `model`. `origin` is where the
    /// names are from.
    pub(super) fn require_classes(&self, classes: usize, origin: &str, model: &Path) -> Result<()> {
        let named = self.classes();
        ensure!(
            named == classes,
            "it has {classes} classes, but {origin} names {named}; {}",
            if origin == FROM_CONFIG {
                "list one name for each output, in order".to_owned()
            } else {
                Self::how_to_name(model)
            }
        );
        Ok(())
    }

    pub(super) fn how_to_name(model: &Path) -> String {
        let [file, _] = Self::files_beside(model);
        format!("list them, one a line, in {}", file.display())
    }

    /// Leaves the classes after the last name without one.
    pub(super) fn padded(mut self, classes: usize) -> Self {
        self.0.resize(classes.max(self.classes()), None);
        self
    }

    pub fn classes(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, class: u32) -> Option<&Label> {
        self.0.get(class as usize)?.as_ref()
    }

    pub fn names(&self) -> impl Iterator<Item = &Label> {
        self.0.iter().flatten()
    }

    /// Renames the classes, and keeps those that `wanted` lists by their old or their new name. An
    /// empty list keeps all.
    pub fn select(&self, wanted: &[String], rename: &BTreeMap<String, String>) -> Result<Self> {
        let old_names = || self.names().map(AsRef::as_ref);
        for name in rename.keys() {
            require_label(name, old_names())?;
        }
        for name in wanted {
            require_label(name, old_names().chain(rename.values().map(String::as_str)))?;
        }
        let select = |old: &Label| {
            let new = rename
                .get(&**old)
                .map_or_else(|| old.clone(), |new| new.as_str().into());
            let is_listed = |name: &String| **name == **old || **name == *new;
            (wanted.is_empty() || wanted.iter().any(is_listed)).then_some(new)
        };
        Ok(Self(
            self.0
                .iter()
                .map(|label| label.as_ref().and_then(select))
                .collect(),
        ))
    }
}

/// Fails, with a suggestion, if `name` is not among the `known` labels.
pub fn require_label<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Result<()> {
    const MAX_LISTED: usize = 100;
    let mut known: Vec<_> = known.collect();
    if known.contains(&name) {
        return Ok(());
    }
    let typed = name.trim().to_lowercase();
    // The one common label whose plural is not like it.
    let typed = if typed == "people" { "person" } else { &typed };
    let similarity = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), typed);
    let nearest = known
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
    if let Some(nearest) = nearest.filter(|nearest| similarity(nearest) > 0.85) {
        bail!("it has no label {name:?}; did you mean {nearest:?}?");
    }
    known.truncate(MAX_LISTED);
    bail!("it has no label {name:?}; it has {}", known.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coco_has_two_numberings() {
        let name = |classes, class| Labels::coco(classes).unwrap().get(class).cloned();
        assert_eq!(name(80, 79).as_deref(), Some("toothbrush"));
        assert_eq!(name(91, 13).as_deref(), Some("stop sign"));
        assert_eq!(name(91, 12), None);
        assert_eq!(Labels::coco(3), None);
    }

    #[test]
    fn python_names_keep_their_punctuation() {
        let labels = Labels::from_python(r#"{0: 'a, 1: b', 1: "dog's", 2: 'it\'s "é"'}"#).unwrap();
        assert_eq!(
            labels,
            Some(Labels::new(["a, 1: b", "dog's", "it's \"é\""]))
        );
        assert!(Labels::from_python("{0: 'cut").is_err());
        let listed = Labels::from_python("['a: b', 'c']").unwrap();
        assert_eq!(listed, Some(Labels::new(["a: b", "c"])));
    }

    #[test]
    fn a_renamed_class_is_selected_by_either_name() {
        let labels = Labels::new(["person", "bus", "truck"]);
        let rename = ["bus", "truck"]
            .map(|old| (old.into(), "lorry".into()))
            .into();
        let select = |wanted: &str| labels.select(&[wanted.into()], &rename);
        assert_eq!(
            select("lorry").unwrap(),
            Labels::new(["", "lorry", "lorry"])
        );
        assert_eq!(select("bus").unwrap(), Labels::new(["", "lorry", ""]));
        for (typed, meant) in [("lory", "lorry"), ("People", "person"), ("trucks", "truck")] {
            let error = select(typed).unwrap_err().to_string();
            assert!(
                error.contains(&format!("did you mean {meant:?}")),
                "{error}"
            );
        }
    }
}
