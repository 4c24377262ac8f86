//! What classifiers say of a track, and the filter by which rules, alerts and queries select tracks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

/// The class that each classifier has given a track, by the classifier's name. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<Arc<str>, Arc<str>>")]
pub struct Attributes(Option<Arc<BTreeMap<Arc<str>, Arc<str>>>>);

impl Attributes {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn get(&self, classifier: &str) -> Option<&str> {
        self.0.as_ref()?.get(classifier).map(AsRef::as_ref)
    }

    /// Each classifier's name and class, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter().flat_map(|classes| classes.iter());
        pairs.map(|(name, class)| (&**name, &**class))
    }
}

impl From<BTreeMap<Arc<str>, Arc<str>>> for Attributes {
    fn from(classes: BTreeMap<Arc<str>, Arc<str>>) -> Self {
        Self((!classes.is_empty()).then(|| Arc::new(classes)))
    }
}

impl<N: Into<Arc<str>>, C: Into<Arc<str>>> FromIterator<(N, C)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (N, C)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        let classes = pairs.map(|(name, class)| (name.into(), class.into()));
        BTreeMap::from_iter(classes).into()
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// The classes that are wanted of each of some classifiers. An empty filter matches every track.
///
/// As text it is `helmet:bare,colour:red,colour:blue`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AttributeFilter(pub BTreeMap<String, BTreeSet<String>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Yes,
    No,
    /// No class rules the track out, but a classifier has not answered.
    Unknown,
}

impl AttributeFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn test(&self, attributes: &Attributes) -> Match {
        let mut result = Match::Yes;
        for (classifier, wanted) in &self.0 {
            match attributes.get(classifier) {
                Some(class) if wanted.contains(class) => {}
                Some(_) => return Match::No,
                None => result = Match::Unknown,
            }
        }
        result
    }
}

impl FromStr for AttributeFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const PROBLEM: &str = "expected CLASSIFIER:CLASS, or several with commas between them";
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for part in text.split_terminator(',') {
            match (part.split_once(':'), pairs.last_mut()) {
                (Some((name, class)), _) => pairs.push((name.trim(), class.to_owned())),
                // ImageNet has classes such as "tabby, tabby cat".
                (None, Some((_, class))) if part.starts_with(' ') => class.extend([",", part]),
                (None, _) => return Err(PROBLEM),
            }
        }
        let mut filter = Self::default();
        for (name, class) in pairs {
            if name.is_empty() || class.trim().is_empty() {
                return Err(PROBLEM);
            }
            let classes = filter.0.entry(name.to_owned()).or_default();
            classes.insert(class.trim().to_owned());
        }
        Ok(filter)
    }
}

impl fmt::Display for AttributeFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (name, classes) in &self.0 {
            for class in classes {
                write!(f, "{separator}{name}:{class}")?;
                separator = ",";
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for AttributeFilter {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<AttributeFilter> for String {
    fn from(filter: AttributeFilter) -> Self {
        filter.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_classifier_must_give_one_of_its_classes() {
        let filter: AttributeFilter = "helmet:bare, colour:red,colour:blue".parse().unwrap();
        let test = |pairs: &[(&str, &str)]| filter.test(&pairs.iter().copied().collect());
        assert_eq!(test(&[("helmet", "bare"), ("colour", "blue")]), Match::Yes);
        assert_eq!(test(&[("helmet", "bare"), ("colour", "grey")]), Match::No);
        assert_eq!(test(&[("helmet", "bare")]), Match::Unknown);
        assert_eq!(test(&[("helmet", "worn")]), Match::No);
        assert_eq!(test(&[]), Match::Unknown);
        let everything = AttributeFilter::default();
        assert_eq!(everything.test(&Attributes::default()), Match::Yes);
    }

    #[test]
    fn a_filter_survives_as_text_and_a_mistake_is_refused() {
        for text in ["", "cat:tabby, tabby cat,colour:red", "time:10:30"] {
            assert_eq!(text.parse::<AttributeFilter>().unwrap().to_string(), text);
        }
        for text in ["bare", "helmet=bare", "helmet:", ":bare", "colour:red,blue"] {
            assert!(text.parse::<AttributeFilter>().is_err(), "{text}");
        }
    }
}
