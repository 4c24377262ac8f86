//! The Middlebury colour wheel: hue shows direction, and saturation speed.

use std::f32::consts::PI;

use crate::geometry::Vec2;

/// Each pure colour, and the number of steps to the next. The steps follow perceptual differences.
const SEGMENTS: [([f32; 3], usize); 6] = [
    ([1.0, 0.0, 0.0], 15),
    ([1.0, 1.0, 0.0], 6),
    ([0.0, 1.0, 0.0], 4),
    ([0.0, 1.0, 1.0], 11),
    ([0.0, 0.0, 1.0], 13),
    ([1.0, 0.0, 1.0], 6),
];

/// One RGB pixel per vector. The longest vector is fully saturated, and zero flow is white.
pub fn paint(vectors: &[Vec2]) -> Vec<u8> {
    let hues: Vec<_> = hues().collect();
    let longest = vectors
        .iter()
        .map(|vector| vector.length())
        .fold(f32::MIN_POSITIVE, f32::max);
    let colour = |vector: &Vec2| {
        let position = ((-vector.y).atan2(-vector.x) / PI + 1.0) / 2.0 * (hues.len() - 1) as f32;
        let hue = mix(
            hues[position as usize],
            hues[(position as usize + 1) % hues.len()],
            position.fract(),
        );
        mix([1.0; 3], hue, vector.length() / longest).map(|level| (255.0 * level) as u8)
    };
    vectors.iter().flat_map(colour).collect()
}

fn hues() -> impl Iterator<Item = [f32; 3]> {
    let ends = SEGMENTS.into_iter().cycle().skip(1);
    SEGMENTS
        .into_iter()
        .zip(ends)
        .flat_map(|((from, steps), (to, _))| {
            (0..steps).map(move |step| mix(from, to, step as f32 / steps as f32))
        })
}

fn mix(from: [f32; 3], to: [f32; 3], fraction: f32) -> [f32; 3] {
    std::array::from_fn(|channel| from[channel] + fraction * (to[channel] - from[channel]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn right_is_red_down_is_yellow_left_is_blue_and_up_is_violet() {
        let vectors = [
            (4.0, 0.0),
            (0.0, 4.0),
            (-4.0, 0.0),
            (0.0, -4.0),
            (2.0, 0.0),
            (0.0, 0.0),
        ];
        let colours = paint(&vectors.map(|(x, y)| Vec2::new(x, y)));
        let expected = [
            [255, 0, 0],
            [255, 229, 0],
            [0, 208, 255],
            [88, 0, 255],
            [255, 127, 127],
            [255; 3],
        ];
        assert_eq!(colours.as_chunks().0, expected);
    }
}
