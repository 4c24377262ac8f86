//! Gives a lost track's id to the tentative target that continues it.
//!
//! An object that comes out from behind another has often turned, and its first boxes and colours
//! are partial, so association rejects it. Before it would get a new id, it is therefore compared
//! with the missed targets once more, and more loosely. Each constant is the difference that alone
//! rules a pair out.

use super::target::Target;

/// The distance from the lost object's predicted path, in box sizes, just after it was lost.
const MAX_DISTANCE: f32 = 1.2;
/// That limit widens by this much in one second, as a random walk does.
const DISTANCE_GROWTH: f32 = 0.5;
/// Vertical distances weigh this much more, since perspective foreshortens them.
const VERTICAL_WEIGHT: f32 = 1.5;
/// The logarithm of the ratio of the heights.
const MAX_HEIGHT_CHANGE: f32 = 0.6;
/// One minus the colour similarity.
const MAX_COLOUR_DISTANCE: f32 = 0.4;

/// Lets each tentative target that has enough evidence replace the lost target that fits it best.
pub fn reidentify(targets: &mut Vec<Target>) {
    while let Some((new, lost)) = next_pair(targets) {
        let earlier = targets[lost].clone();
        targets[new].continue_track_of(earlier);
        targets.remove(lost);
    }
}

fn next_pair(targets: &[Target]) -> Option<(usize, usize)> {
    // A blob's size and colours say little, so the motion detector's targets take no part. Overlap
    // asks for no extra evidence here, since no new track starts.
    let is_ready = |target: &Target| {
        target.id.is_none() && target.motion.is_none() && target.can_be_confirmed(|| 0.0)
    };
    let mut ready = (0..targets.len()).filter(|&new| is_ready(&targets[new]));
    ready.find_map(|new| {
        let (lost, _) = (0..targets.len())
            .filter_map(|lost| Some((lost, cost(&targets[lost], &targets[new])?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some((new, lost))
    })
}

/// From 0 to 1, or `None` if `new` cannot be the lost object.
fn cost(lost: &Target, new: &Target) -> Option<f32> {
    let seconds = lost.lost_before(new)?.as_secs_f32();
    let similarity = lost
        .appearance
        .as_ref()?
        .similarity_to_model(new.appearance.as_ref()?);
    let (last, predicted) = (lost.stopped_filter()?.rect(), lost.rect());
    let offset = new
        .rect()
        .centre()
        .offset_from_segment(last.centre(), predicted.centre());
    let distance = offset.x.hypot(VERTICAL_WEIGHT * offset.y) / lost.filter().size();
    let differences = [
        distance / (MAX_DISTANCE + DISTANCE_GROWTH * seconds.sqrt()),
        (new.rect().height / predicted.height).ln() / MAX_HEIGHT_CHANGE,
        (1.0 - similarity) / MAX_COLOUR_DISTANCE,
    ];
    let cost: f32 = differences.iter().map(|part| part.powi(2)).sum();
    (cost < 1.0).then_some(cost)
}
