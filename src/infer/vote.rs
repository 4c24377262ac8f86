//! One answer from the class probabilities of several views of an object.

/// The least probability of an answer that is reported. docs/benchmarks.md gives how often such an
/// answer is right.
pub const DEFAULT_MIN_PROBABILITY: f32 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vote {
    pub class: u32,
    /// The weighted mean over the views.
    pub probability: f32,
}

/// The class with the highest mean probability, or `None` if that is under `threshold`. Each view
/// comes with its weight.
///
/// Views of one object are far from independent, so the product of their probabilities would be
/// overconfident.
pub fn vote<'a>(views: impl IntoIterator<Item = (f32, &'a [f32])>, threshold: f32) -> Option<Vote> {
    let views: Vec<_> = views.into_iter().collect();
    let classes = views.iter().map(|(_, view)| view.len()).min()?;
    let total_weight: f32 = views.iter().map(|(weight, _)| weight).sum();
    let mean = |class: usize| {
        let shares = views.iter().map(|(weight, view)| weight * view[class]);
        Vote {
            class: class as u32,
            probability: shares.sum::<f32>() / total_weight,
        }
    };
    (0..classes)
        .map(mean)
        .max_by(|a, b| a.probability.total_cmp(&b.probability))
        .filter(|best| best.probability >= threshold)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_that_disagree_give_no_answer_unless_one_outweighs_the_other() {
        let (yes, no) = (&[0.0, 1.0][..], &[1.0, 0.0][..]);
        let expected = Vote {
            class: 1,
            probability: 0.75,
        };
        assert_eq!(vote([(3.0, yes), (1.0, no)], 0.7), Some(expected));
        assert_eq!(vote([(1.0, yes), (1.0, no), (1.0, yes)], 0.7), None);
        assert_eq!(vote([], 0.0), None);
    }
}
