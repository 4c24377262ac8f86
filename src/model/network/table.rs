//! A network's outputs in a trial run, and what their values show about their meaning.

use std::ops::Range;

use crate::geometry::{Size, Vec2};
use crate::ops::nms::{BoxEncoding, StridedView};

/// One image's part of an output.
#[derive(Clone, Debug)]
pub struct TrialOutput {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// An output as a table, with a row for each candidate box.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    /// The first column.
    view: StridedView,
}

impl<'a> Table<'a> {
    /// The output with this index, if it has two axes and is not empty.
    pub fn new(outputs: &'a [TrialOutput], index: usize) -> Option<Self> {
        let output = outputs.get(index)?;
        let [rows @ (1..), columns @ (1..)] = output.shape[..] else {
            return None;
        };
        Some(Self {
            values: &output.values,
            rows,
            columns,
            view: StridedView::by_rows(index as u32, columns as u32),
        })
    }

    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.columns,
            columns: self.rows,
            view: StridedView {
                row_step: self.view.column_step,
                column_step: self.view.row_step,
                ..self.view
            },
        }
    }

    /// The view of the columns from `column` on.
    pub fn view(&self, column: u32) -> StridedView {
        StridedView {
            first: column * self.view.column_step,
            ..self.view
        }
    }

    fn at(&self, row: usize, column: usize) -> f32 {
        self.values[self.view.index(row as u32, column as u32)]
    }

    fn coordinates(&self, row: usize) -> [f32; 4] {
        [0, 1, 2, 3].map(|column| self.at(row, column))
    }

    /// Whether every value in these columns passes `test`.
    pub fn all(&self, columns: Range<usize>, test: impl Fn(f32) -> bool) -> bool {
        (0..self.rows).all(|row| columns.clone().all(|column| test(self.at(row, column))))
    }

    pub fn median(&self, column: usize) -> f32 {
        median((0..self.rows).map(|row| self.at(row, column)))
    }

    /// Whether the rows are of a box, a score and the number of a class.
    pub fn lists_classes(&self) -> bool {
        self.columns == 6 && self.all(5..6, |value| value.fract() == 0.0 && value >= -1.0)
    }

    /// Whether the columns from `first` on could be scores, and not pixels, as keypoints are.
    pub fn has_scores_from(&self, first: usize) -> bool {
        self.all(first..self.columns, |value| value.is_nan() || value < 8.0)
            && (first..self.columns).all(|column| self.median(column) < 1.25)
    }

    /// Whether the boxes are in fractions of the input. Rows of zeros do not show that.
    pub fn has_fractions(&self) -> bool {
        self.all(0..4, |value| value.is_nan() || value.abs() < 1.5)
            && !self.all(0..4, |value| value == 0.0)
    }

    /// Whether most boxes lie further into the input than an offset from a grid cell does.
    pub fn has_pixels(&self) -> bool {
        self.median(0) > 4.0
    }

    /// Whether the second point of nearly every box is below and to the right of the first.
    pub fn has_corners(&self) -> bool {
        let is_ordered = |&row: &usize| {
            let [left, top, right, bottom] = self.coordinates(row);
            right >= left && bottom >= top
        };
        10 * (0..self.rows).filter(is_ordered).count() >= 9 * self.rows
    }
}

/// The grids of a YOLO, whose cells its rows belong to.
#[derive(Clone, Copy)]
pub struct Grids {
    input_size: Size,
    pub strides: &'static [u32],
    /// The rows for each cell.
    pub anchors: usize,
}

impl Grids {
    /// The usual grids that have this many rows.
    pub fn find(input_size: Size, rows: usize) -> Option<Self> {
        const STRIDES: [&[u32]; 5] = [
            &[8, 16, 32],
            &[8, 16, 32, 64],
            &[4, 8, 16, 32],
            &[4, 8, 16, 32, 64],
            &[16, 32],
        ];
        let mut all = STRIDES.into_iter().flat_map(|strides| {
            [1, 3].map(|anchors| Self {
                input_size,
                strides,
                anchors,
            })
        });
        all.find(|grids| grids.centres().count() == rows)
    }

    /// The centre of each row's cell, in pixels.
    fn centres(self) -> impl Iterator<Item = Vec2> {
        self.strides.iter().flat_map(move |&stride| {
            let Size { width, height } = self.input_size.div_ceil(stride);
            let cells = (0..self.anchors).flat_map(move |_| 0..width * height);
            cells.map(move |cell| {
                let (column, row) = ((cell % width) as f32, (cell / width) as f32);
                Vec2::new(column + 0.5, row + 0.5) * stride as f32
            })
        })
    }

    /// The encoding in which the boxes lie nearest to their own cells, if they follow those at all.
    /// Whatever the image, a YOLO predicts each box around its cell.
    pub fn encoding_of(self, table: &Table) -> Option<BoxEncoding> {
        /// As a fraction of the input's side. Boxes that all lie at one point are 0.35 off or more.
        const MAX_OFFSET: f32 = 0.2;
        let (width, height) = (self.input_size.width as f32, self.input_size.height as f32);
        let offset = |encoding| {
            median(self.centres().enumerate().map(|(row, cell)| {
                let [a, b, c, d] = table.coordinates(row);
                let (x, y) = match encoding {
                    BoxEncoding::Corners => ((a + c) / 2.0, (b + d) / 2.0),
                    BoxEncoding::Centre | BoxEncoding::Grid => (a, b),
                    BoxEncoding::Fractions => (a * width, b * height),
                };
                f32::max((x - cell.x).abs() / width, (y - cell.y).abs() / height)
            }))
        };
        // Large boxes on a small input can pass for corners, so centres go first unless they fit
        // much worse.
        let centre = offset(BoxEncoding::Centre);
        let others = [
            (BoxEncoding::Fractions, table.has_fractions()),
            (BoxEncoding::Corners, table.has_corners()),
        ];
        others
            .into_iter()
            .find(|&(other, is_possible)| {
                is_possible && offset(other) < MAX_OFFSET.min(centre / 2.0)
            })
            .map(|(other, _)| other)
            .or((centre < MAX_OFFSET).then_some(BoxEncoding::Centre))
    }
}

/// `values` must not be empty.
fn median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<_> = values.collect();
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}
