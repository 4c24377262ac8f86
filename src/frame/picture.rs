//! A stream's *picture*: its frame as detectors and people see it. The picture is upright, has
//! square pixels, and is black inside the privacy masks.

use super::{Display, Frame, Orientation};
use crate::geometry::{Size, Vec2};

/// A polygon that nobody may see into.
#[derive(Clone, Debug, PartialEq)]
pub struct PrivacyMask {
    pub name: String,
    /// In fractions of the picture.
    pub points: Vec<Vec2>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PictureSettings {
    /// It applies after the turn that the video itself states.
    pub rotation: Orientation,
    pub masks: Vec<PrivacyMask>,
}

impl PictureSettings {
    pub fn display_of(&self, frame: &Frame) -> Display {
        let stated = frame.display();
        Display {
            orientation: stated.orientation.then(self.rotation),
            ..stated
        }
    }

    /// The size of the picture, to which boxes and points refer.
    pub fn size_of(&self, frame: &Frame) -> Size {
        self.display_of(frame).size(frame.size())
    }

    /// Also hides the parts of the frame that `other` hides, whatever its rotation.
    pub fn add_masks_of(&mut self, other: &Self) {
        let turn = other.rotation.inverse().then(self.rotation);
        for mask in &other.masks {
            let turned = PrivacyMask {
                name: mask.name.clone(),
                points: mask.points.iter().map(|&point| turn.point(point)).collect(),
            };
            if !self.masks.contains(&turned) {
                self.masks.push(turned);
            }
        }
    }

    /// Divides the picture into a `grid` of cells, in rows. A cell is 1 if any part of it is within
    /// `margin` cells of a mask, and else 0.
    pub fn masked_cells(&self, grid: Size, margin: f32) -> Vec<u8> {
        let mut raster = Raster {
            grid,
            cells: vec![0; grid.area()],
        };
        let scale = Size::new(1, 1).scale_to(grid);
        for mask in &self.masks {
            let points = mask.points.iter().map(|point| point.scaled(scale));
            let edges: Vec<_> = points.clone().zip(points.cycle().skip(1)).collect();
            raster.fill(&edges);
            for &edge in &edges {
                raster.stroke(edge, margin);
            }
        }
        raster.cells
    }
}

type Edge = (Vec2, Vec2);

struct Raster {
    grid: Size,
    cells: Vec<u8>,
}

impl Raster {
    /// Scanline fill through the cells' centres. The nonzero winding rule also covers an area that
    /// the outline circles twice, which the even-odd rule would leave visible.
    fn fill(&mut self, edges: &[Edge]) {
        let mut crossings = Vec::new();
        for row in 0..self.grid.height {
            let y = row as f32 + 0.5;
            crossings.clear();
            for &(from, to) in edges {
                if (from.y > y) != (to.y > y) {
                    let direction = if to.y > y { 1 } else { -1 };
                    crossings.push((x_at((from, to), y), direction));
                }
            }
            crossings.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut winding = 0;
            for pair in crossings.windows(2) {
                winding += pair[0].1;
                if winding != 0 {
                    self.set(row, pair[0].0, pair[1].0);
                }
            }
        }
    }

    /// Sets the cells that an edge passes within `margin` of.
    fn stroke(&mut self, edge: Edge, margin: f32) {
        let (from, to) = edge;
        let (top, bottom) = (from.y.min(to.y), from.y.max(to.y));
        let last_row = ((bottom + margin) as u32).min(self.grid.height - 1);
        for row in (top - margin) as u32..=last_row {
            let band = [row as f32 - margin, row as f32 + 1.0 + margin];
            let [a, b] = if top == bottom {
                [from.x, to.x]
            } else {
                band.map(|y| x_at(edge, y.clamp(top, bottom)))
            };
            self.set(row, a.min(b) - margin, a.max(b) + margin);
        }
    }

    fn set(&mut self, row: u32, left: f32, right: f32) {
        let width = self.grid.width as usize;
        let column = |x: f32| (x as usize).min(width - 1);
        self.cells[row as usize * width..][column(left)..=column(right)].fill(1);
    }
}

/// The edge must not be horizontal.
fn x_at((from, to): Edge, y: f32) -> f32 {
    from.x + (to.x - from.x) * ((y - from.y) / (to.y - from.y))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(rotation: Orientation, points: &[[f32; 2]]) -> PictureSettings {
        let mask = PrivacyMask {
            name: "window".into(),
            points: points.iter().map(|&[x, y]| Vec2::new(x, y)).collect(),
        };
        PictureSettings {
            rotation,
            masks: vec![mask],
        }
    }

    #[test]
    fn a_cell_is_masked_if_a_mask_touches_it() {
        let sliver = [[0.1, 0.3], [0.6, 0.3], [0.6, 0.31]];
        let cells = masked(Orientation::UPRIGHT, &sliver).masked_cells(Size::new(4, 2), 0.0);
        assert_eq!(cells, [1, 1, 1, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn the_middle_of_a_star_is_masked() {
        let star = [[0.5, 0.0], [0.8, 1.0], [0.0, 0.4], [1.0, 0.4], [0.2, 1.0]];
        let cells = masked(Orientation::UPRIGHT, &star).masked_cells(Size::new(50, 50), 0.0);
        assert_eq!((cells[28 * 50 + 25], cells[0]), (1, 0));
    }

    #[test]
    fn a_mask_of_another_rotation_covers_the_same_part_of_the_frame() {
        let top_left = [[0.0, 0.0], [0.25, 0.0], [0.0, 0.25]];
        let mut turned = PictureSettings {
            rotation: Orientation::TURN_180,
            masks: Vec::new(),
        };
        turned.add_masks_of(&masked(Orientation::TURN_90, &top_left));
        assert_eq!(turned.masked_cells(Size::new(2, 2), 0.0), [0, 1, 0, 0]);
    }
}
