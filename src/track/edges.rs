//! Detections that the frame's edge cuts, and that so show only a part of their object.

use crate::geometry::Rect;

/// A box this close to the frame's edge, in box sizes, is taken to be cut by it.
const EDGE_MARGIN: f32 = 0.03;

/// Extends `propagated`, wherever `bounds` cut it when it was `detected`, to the frame's edge and on
/// to the edge of `predicted`. The box of an object that leaves then keeps its size and velocity.
pub fn complete(detected: Rect, propagated: Rect, predicted: Rect, bounds: Rect) -> Rect {
    let margin = EDGE_MARGIN * detected.area().sqrt();
    // Each edge is a distance outwards: to the left, up, to the right and down.
    let edges = |rect: Rect| [-rect.x, -rect.y, rect.right(), rect.bottom()];
    let [detected, propagated, predicted, bounds] =
        [detected, propagated, predicted, bounds].map(edges);
    let [left, top, right, bottom] = std::array::from_fn(|edge| {
        if detected[edge] > bounds[edge] - margin {
            propagated[edge].max(predicted[edge]).max(bounds[edge])
        } else {
            propagated[edge]
        }
    });
    Rect::new(-left, -top, left + right, top + bottom)
}
