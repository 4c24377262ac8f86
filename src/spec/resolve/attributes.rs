//! The `attributes` of a rule or an alert. Their classes are checked once the classifiers are loaded.

use super::Resolver;
use crate::attributes::AttributeFilter;
use crate::spec::classifier_types::AttributesSpec;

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
