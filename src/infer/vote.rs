//! One answer from the class probabilities of several views of an object.

use std::collections::BTreeMap;

use crate::model::network::Labels;
use crate::object::Label;

/// The least probability of an answer that is reported. docs/benchmarks.md gives how often such an
/// answer is right.
pub const DEFAULT_MIN_PROBABILITY: f32 = 0.7;

/// The name with the highest mean probability, or `None` if that is under `threshold`. Each view
/// comes with its weight. Classes that share a name count together.
///
/// Views of one object are far from independent, so the product of their probabilities would be
/// overconfident.
pub fn vote<'a, 'b>(
    views: impl IntoIterator<Item = (f32, &'a [f32])>,
    classes: &'b Labels,
    threshold: f32,
) -> Option<&'b Label> {
    let (mut sums, mut total_weight) = (BTreeMap::new(), 0.0);
    for (weight, probabilities) in views {
        total_weight += weight;
        for (class, probability) in (0..).zip(probabilities) {
            *sums.entry(classes.get(class)).or_insert(0.0) += weight * probability;
        }
    }
    let (name, sum): (_, f32) = sums.into_iter().max_by(|a, b| f32::total_cmp(&a.1, &b.1))?;
    name.filter(|_| sum / total_weight >= threshold)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(views: &[(f32, &[f32])], names: &[&str]) -> Option<String> {
        let classes = Labels::new(names.iter().copied());
        vote(views.iter().copied(), &classes, 0.7).map(ToString::to_string)
    }

    #[test]
    fn views_that_disagree_give_no_answer_unless_one_outweighs_the_other() {
        let (yes, no, names) = (&[0.0, 1.0][..], &[1.0, 0.0][..], ["no", "yes"]);
        assert_eq!(answer(&[(3.0, yes), (1.0, no)], &names).unwrap(), "yes");
        assert_eq!(answer(&[(1.0, yes), (1.0, no), (1.0, yes)], &names), None);
        assert_eq!(answer(&[], &names), None);
        let classes = Labels::new(names);
        let passes = |threshold| vote([(3.0, yes), (1.0, no)], &classes, threshold).is_some();
        assert!(passes(0.75) && !passes(0.7501));
    }

    #[test]
    fn classes_that_share_a_name_count_together() {
        let view = [(1.0, &[0.4, 0.2, 0.4][..])];
        assert_eq!(answer(&view, &["lorry", "car", "lorry"]).unwrap(), "lorry");
        assert_eq!(answer(&view, &["lorry", "car", "bus"]), None);
    }
}
