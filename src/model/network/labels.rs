//! The names of a network's classes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::object::Label;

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

/// A name for each class, by its number. One without a name is never reported.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(Vec<Option<Label>>);

impl Labels {
    fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let label = |name: &str| (!matches!(name, "" | "N/A")).then(|| name.into());
        Self(names.into_iter().map(str::trim).map(label).collect())
    }

    pub fn single(label: Label) -> Self {
        Self(vec![Some(label)])
    }

    /// COCO's names, if there are as many classes as one of its two numberings has.
    pub(super) fn coco(classes: usize) -> Option<Self> {
        let by_id = Self::new(COCO.split(','));
        let in_order = Self::new(COCO.split(',').filter(|name| !name.is_empty()));
        [by_id, in_order]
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

    /// From a Python dictionary such as `{0: 'cat', 1: "dog's bowl"}`, as in Ultralytics' metadata.
    pub(super) fn from_python(text: &str) -> Result<Option<Self>> {
        fn entry(text: &str) -> Option<(u32, String, &str)> {
            let (class, rest) = text.split_once(':')?;
            let class = class
                .trim_matches(|c: char| !c.is_ascii_digit())
                .parse()
                .ok()?;
            let mut rest = rest.trim_start().chars();
            let (quote, mut name) = (rest.next()?, String::new());
            loop {
                match rest.next()? {
                    '\\' => name.push(rest.next()?),
                    end if end == quote => return Some((class, name, rest.as_str())),
                    other => name.push(other),
                }
            }
        }
        let (mut names, mut rest) = (BTreeMap::new(), text);
        while rest.contains(':') {
            let (class, name, after) =
                entry(rest).context("its class names cannot be understood")?;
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

    /// Keeps only the names in `wanted`, or all if that is empty.
    pub fn only(mut self, wanted: &[String]) -> Result<Self> {
        if let Some(unknown) = wanted
            .iter()
            .find(|&name| self.names().all(|known| **known != **name))
        {
            let similarity = |known: &&Label| {
                strsim::jaro_winkler(&known.to_lowercase(), &unknown.to_lowercase())
            };
            let nearest = self
                .names()
                .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
            let names: Vec<&str> = self.names().take(100).map(AsRef::as_ref).collect();
            match nearest.filter(|nearest| similarity(nearest) > 0.85) {
                Some(nearest) => bail!("it has no label {unknown:?}; did you mean {nearest:?}?"),
                None => bail!("it has no label {unknown:?}; it has {}", names.join(", ")),
            }
        }
        for label in &mut self.0 {
            label
                .take_if(|label| !wanted.is_empty() && wanted.iter().all(|name| **name != **label));
        }
        Ok(self)
    }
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
    }
}
