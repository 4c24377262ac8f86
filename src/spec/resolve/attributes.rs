//! The `attributes` of a rule or an alert. Their classes are checked once the classifiers are loaded.

use std::collections::BTreeSet;

use super::Resolver;
use crate::attributes::AttributeFilter;
use crate::spec::classifier_types::AttributesSpec;
use crate::spec::{StreamConfig, explain};

pub fn filter(resolver: &mut Resolver, spec: &AttributesSpec) -> AttributeFilter {
    let mut filter = AttributeFilter::default();
    for (name, classes) in spec {
        let classes = classes.as_slice();
        if classes.is_empty() {
            resolver.inside("attributes", |resolver| {
                resolver.report(name, "the list is empty; leave it out to match everything");
            });
        }
        let classes = classes.iter().map(|class| class.trim().to_owned());
        filter.0.insert(name.clone(), classes.collect());
    }
    filter
}

/// A rule that names a classifier which its stream does not run would never count anything.
pub fn check_listed(resolver: &mut Resolver, stream: &StreamConfig, known: &BTreeSet<String>) {
    for rule in stream.rules.filters() {
        let names = rule.attributes.0.keys();
        for name in names.filter(|name| !stream.classifiers.contains(name)) {
            let problem = if known.contains(name) {
                format!("add `{name}` to the stream's `classifiers`")
            } else {
                explain::unknown("classifier", name, known.iter().map(String::as_str))
            };
            resolver.report_at(&[rule.table, rule.name, "attributes"], problem);
        }
    }
}
