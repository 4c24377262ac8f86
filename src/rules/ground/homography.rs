//! The homography between the picture and a flat ground, fitted by the normalised direct linear
//! transformation (Hartley and Zisserman, Multiple View Geometry, chapter 4).

use crate::geometry::Vec2;
use crate::rules::shape::{ShapeError, fractions};

const MAX_POINTS: usize = 32;
/// Larger than any map coordinate.
const MAX_METRES: f64 = 1e8;
/// How far a point may lie from where the fitted plane puts it, as a fraction of the picture.
const MAX_RESIDUAL: f64 = 0.015;
/// Three points count as collinear if their triangle's height is below this share of its longest side.
const MIN_HEIGHT: f64 = 0.005;

type Point = [f64; 2];
type Matrix = [[f64; 3]; 3];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GroundError {
    #[error(transparent)]
    Point(#[from] ShapeError),
    #[error("the ground needs 4 to {MAX_POINTS} points, and this one has {0}")]
    Count(usize),
    #[error("there are {points} points, and {metres} places in metres; each point needs its own")]
    Unpaired { points: usize, metres: usize },
    #[error("a place is two numbers of metres, [x, y], and {0:?} is not")]
    NotAPlace(Vec<f64>),
    #[error("these points fit no plane: it takes four of which no three lie on one straight line")]
    Collinear,
    #[error("these points fit no plane; list `points` and `metres` in the same order")]
    Folded,
    #[error(
        "these points fit no plane: point {number} is {percent:.1}% of the picture from where \
         the best plane puts it; check each point's metres, and that the ground is flat"
    )]
    NotFlat { number: usize, percent: f64 },
}

/// Maps the picture to the ground.
#[derive(Clone, Debug, PartialEq)]
pub struct Ground {
    picture: Normalisation,
    metres: Normalisation,
    /// Between the normalised coordinates. It gives a positive `w` below the horizon.
    to_ground: Matrix,
}

impl Ground {
    /// `points` are fractions of the picture, and `metres` says where each lies on the ground.
    pub fn fit(points: &[Vec<f32>], metres: &[Vec<f64>]) -> Result<Self, GroundError> {
        let (points, metres) = checked(points, metres)?;
        if !has_four_in_general_position(&points, &metres) {
            return Err(GroundError::Collinear);
        }
        let (picture, ground) = (Normalisation::of(&points), Normalisation::of(&metres));
        let pairs: Vec<_> = metres
            .iter()
            .zip(&points)
            .map(|(&place, &point)| (ground.apply(place), picture.apply(point)))
            .collect();
        // The fit runs from the ground to the picture, since that is where the points are inexact.
        let to_picture = least_squares(&pairs).ok_or(GroundError::Folded)?;
        let mut worst = (0, 0.0);
        for (index, &(place, point)) in pairs.iter().enumerate() {
            let fitted = project(&to_picture, place).ok_or(GroundError::Folded)?;
            let residual = distance(fitted, point) * picture.scale;
            if residual > worst.1 {
                worst = (index, residual);
            }
        }
        if worst.1 > MAX_RESIDUAL {
            let (number, percent) = (worst.0 + 1, 100.0 * worst.1);
            return Err(GroundError::NotFlat { number, percent });
        }
        Ok(Self {
            picture,
            metres: ground,
            to_ground: inverse(&to_picture),
        })
    }

    /// Where a point, in fractions of the picture, lies in metres. `None` above the horizon.
    pub fn locate(&self, point: Vec2) -> Option<Point> {
        let point = self.picture.apply([point.x.into(), point.y.into()]);
        let place = self.metres.undo(project(&self.to_ground, point)?);
        is_place(place).then_some(place)
    }
}

fn checked(
    points: &[Vec<f32>],
    metres: &[Vec<f64>],
) -> Result<(Vec<Point>, Vec<Point>), GroundError> {
    if !(4..=MAX_POINTS).contains(&points.len()) {
        return Err(GroundError::Count(points.len()));
    }
    if points.len() != metres.len() {
        let (points, metres) = (points.len(), metres.len());
        return Err(GroundError::Unpaired { points, metres });
    }
    let place = |pair: &Vec<f64>| match pair[..] {
        [x, y] if is_place([x, y]) => Ok([x, y]),
        _ => Err(GroundError::NotAPlace(pair.clone())),
    };
    let points = fractions(points.to_vec())?.into_iter();
    Ok((
        points.map(|at| [at.x.into(), at.y.into()]).collect(),
        metres.iter().map(place).collect::<Result<_, _>>()?,
    ))
}

fn is_place(place: Point) -> bool {
    place.iter().all(|metres| metres.abs() < MAX_METRES)
}

pub(super) fn distance(a: Point, b: Point) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}

/// Whether some four pairs have no three collinear points on either side, which a homography needs.
fn has_four_in_general_position(points: &[Point], metres: &[Point]) -> bool {
    let is_triangle = |corners: [usize; 3]| {
        [points, metres].iter().all(|side| {
            let [a, b, c] = corners.map(|index| side[index]);
            let double_area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
            let longest = distance(a, b).max(distance(b, c)).max(distance(a, c));
            double_area.abs() > MIN_HEIGHT * longest * longest
        })
    };
    let is_general = |a, b, c, d| {
        let triangles = [[a, b, c], [a, b, d], [a, c, d], [b, c, d]];
        triangles.into_iter().all(is_triangle)
    };
    (0..points.len())
        .any(|a| (0..a).any(|b| (0..b).any(|c| (0..c).any(|d| is_general(a, b, c, d)))))
}

/// Moves points to a centroid of zero and a mean distance of one, which conditions the fit.
#[derive(Clone, Debug, PartialEq)]
struct Normalisation {
    centroid: Point,
    scale: f64,
}

impl Normalisation {
    fn of(points: &[Point]) -> Self {
        let count = points.len() as f64;
        let centroid = [0, 1].map(|axis| points.iter().map(|at| at[axis]).sum::<f64>() / count);
        let distances = points.iter().map(|&at| distance(at, centroid));
        let scale = distances.sum::<f64>() / count;
        Self { centroid, scale }
    }

    fn apply(&self, point: Point) -> Point {
        [0, 1].map(|axis| (point[axis] - self.centroid[axis]) / self.scale)
    }

    fn undo(&self, point: Point) -> Point {
        [0, 1].map(|axis| point[axis] * self.scale + self.centroid[axis])
    }
}

/// The homography that best takes the first point of each pair to the second. Its last entry is
/// fixed at 1, which puts the centroid in front of the camera.
fn least_squares(pairs: &[(Point, Point)]) -> Option<Matrix> {
    // The normal equations, with the right-hand side as the last column.
    let mut rows = [[0.0; 9]; 8];
    for &([x, y], [u, v]) in pairs {
        for equation in [
            [x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, u],
            [0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, v],
        ] {
            for (row, factor) in rows.iter_mut().zip(equation) {
                add_multiple(row, factor, equation);
            }
        }
    }
    // Gauss-Jordan elimination. The matrix is positive semi-definite, so it needs no pivoting.
    for index in 0..rows.len() {
        let pivot = rows[index][index];
        if pivot < 1e-12 {
            return None;
        }
        let unit = rows[index].map(|value| value / pivot);
        for row in &mut rows {
            let factor = -row[index];
            add_multiple(row, factor, unit);
        }
        rows[index] = unit;
    }
    let h = rows.map(|row| row[8]);
    Some([[h[0], h[1], h[2]], [h[3], h[4], h[5]], [h[6], h[7], 1.0]])
}

fn add_multiple(row: &mut [f64; 9], factor: f64, other: [f64; 9]) {
    for (value, term) in row.iter_mut().zip(other) {
        *value += factor * term;
    }
}

/// `None` for a point that is at or beyond the horizon.
fn project(matrix: &Matrix, [x, y]: Point) -> Option<Point> {
    let [u, v, w] = matrix.map(|row| row[0] * x + row[1] * y + row[2]);
    (w > 0.0).then(|| [u / w, v / w])
}

fn inverse(matrix: &Matrix) -> Matrix {
    let cofactor = |row: usize, column: usize| {
        let at = |down: usize, right: usize| matrix[(row + down) % 3][(column + right) % 3];
        at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)
    };
    let determinant: f64 = (0..3).map(|at| matrix[0][at] * cofactor(0, at)).sum();
    [0, 1, 2].map(|row| [0, 1, 2].map(|column| cofactor(column, row) / determinant))
}
