//! Arithmetic on embeddings and class scores.

/// The cosine between two vectors of length 1.
pub fn cosine(first: &[f32], second: &[f32]) -> f32 {
    first.iter().zip(second).map(|(a, b)| a * b).sum()
}

/// `None` for a vector that has no direction: one of zeros, or one that is not finite.
pub fn unit_length(mut vector: Vec<f32>) -> Option<Vec<f32>> {
    let length = cosine(&vector, &vector).sqrt();
    for value in &mut vector {
        *value /= length;
    }
    length.is_normal().then_some(vector)
}

pub(super) fn softmax(mut logits: Vec<f32>) -> Vec<f32> {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    for logit in &mut logits {
        *logit = (*logit - highest).exp();
    }
    let total: f32 = logits.iter().sum();
    for share in &mut logits {
        *share /= total;
    }
    logits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_logits_do_not_overflow() {
        assert_eq!(softmax(vec![500.0, 500.0, -500.0]), [0.5, 0.5, 0.0]);
    }

    #[test]
    fn a_vector_without_a_direction_is_no_embedding() {
        assert_eq!(unit_length(vec![3.0, -4.0]), Some(vec![0.6, -0.8]));
        for vector in [[0.0, 0.0], [f32::NAN, 1.0], [f32::INFINITY, 1.0]] {
            assert_eq!(unit_length(vector.into()), None);
        }
    }
}
