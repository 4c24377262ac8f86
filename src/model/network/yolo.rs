//! Detectors whose outputs have no telling names: the YOLOs, and Ultralytics' RT-DETR.
//!
//! Several of their layouts have the same shape, so the layout is recognised from the shape, the
//! file's notes, its operators, and the values of a trial run. If two still fit, it is refused.

use anyhow::{Context, Result, bail, ensure};

use super::onnx::GraphInfo;
use super::options::Layout;
use super::pixels;
use super::table::{Grids, Table, TrialOutput};
use crate::geometry::Size;
use crate::ops::letterbox;
use crate::ops::nms::{BoxEncoding, OutputHead, Scoring, StridedView};

pub const SUPPORTED_FAMILIES: &str =
    "sightd knows YOLOX, YOLOv5 to YOLO26, YOLO-NAS, DETR, RT-DETR, D-FINE, DEIM and RF-DETR";
pub const COCO_CLASSES: usize = 80;
/// Each of a box's four sides has 8 logits in NanoDet's output.
const NANODET_BOX_COLUMNS: usize = 32;

/// What the graph and the notes of a file say about its layout.
#[derive(Clone, Copy, Debug)]
pub struct Clues {
    stated: Option<Layout>,
    /// Only a YOLOX that decodes its own boxes has an exponential.
    decodes_as_yolox: bool,
    /// It picks each row's class itself.
    has_arg_max: bool,
    /// It picks the best rows itself.
    selects_rows: bool,
    has_deformable_attention: bool,
    /// It turns its boxes by an angle, which its rows hold beside the scores.
    has_rotation: bool,
    /// It comes from the code of Ultralytics, or of YOLOv5, v7 or v9, which all take the same pixels.
    is_from_ultralytics: bool,
    /// The width of its last class layer, where the weights' names show it.
    classes: Option<usize>,
}

impl Clues {
    pub fn new(graph: &GraphInfo, stated: Option<Layout>) -> Self {
        let has = |operator| graph.operators.contains(operator);
        // That code keeps all layers in one list, which is called `model`.
        let is_numbered_layer = |name: &String| {
            let layer = name.split_once("model.").map(|(_, layer)| layer);
            layer.is_some_and(|layer| layer.starts_with(|c: char| c.is_ascii_digit()))
        };
        let is_from_ultralytics =
            graph.note("author") == "Ultralytics" || graph.weights.keys().any(is_numbered_layer);
        let description = graph.note("description").to_lowercase().replace('-', "");
        Self {
            stated,
            decodes_as_yolox: has("Exp") && !is_from_ultralytics,
            has_arg_max: has("ArgMax"),
            selects_rows: has("TopK")
                || has("NonMaxSuppression")
                || graph.note("end2end") == "True",
            has_deformable_attention: has("GridSample") || description.contains("rtdetr"),
            has_rotation: has("Sin") && has("Cos") && is_from_ultralytics,
            is_from_ultralytics,
            classes: graph.bias_len(|name| name.contains("cv3.") && name.ends_with(".2.bias")),
        }
    }
}

/// A trial run of a file, with all else that is known of it.
pub struct Trial<'a> {
    pub clues: Clues,
    pub input_size: Size,
    pub outputs: &'a [TrialOutput],
    /// How many classes have names.
    pub named: Option<usize>,
}

impl Trial<'_> {
    pub fn recognise(&self) -> Result<(OutputHead, letterbox::Params)> {
        let first = Table::new(self.outputs, 0).with_context(|| self.unknown())?;
        if self.outputs.len() == 2 {
            return Ok((self.yolo_nas(first)?, pixels::yolo()));
        }
        // Ultralytics has a column for each cell, where the others have a row.
        let has_cells = |len| self.grids(len).is_some();
        let is_transposed = if first.columns >= first.rows {
            has_cells(first.columns) || self.clues.stated == Some(Layout::Yolov8)
        } else {
            has_cells(first.columns)
                && !has_cells(first.rows)
                && !self.clues.has_deformable_attention
        };
        let table = if is_transposed {
            first.transposed()
        } else {
            first
        };
        ensure!(table.columns >= 5, self.unknown());
        let layout = match self.clues.stated {
            Some(layout) => layout,
            None if is_transposed => {
                require_scores(&table)?;
                let has_angle = self.clues.has_rotation && self.named != Some(table.columns - 4);
                ensure!(
                    !has_angle,
                    "it is not a detector of a known family, as its boxes are rotated"
                );
                Layout::Yolov8
            }
            None => self.layout_of_rows(&table)?,
        };
        tracing::debug!(?layout, "recognised the model's layout");
        let preprocessing = match layout {
            Layout::Yolox => pixels::yolox(),
            Layout::EndToEnd | Layout::Deepstream if self.clues.decodes_as_yolox => pixels::yolox(),
            Layout::RtDetr => pixels::zero_to_one(),
            _ => pixels::yolo(),
        };
        Ok((self.head(layout, &table)?, preprocessing))
    }

    fn grids(&self, rows: usize) -> Option<Grids> {
        Grids::find(self.input_size, rows)
    }

    /// How the boxes follow the cells of a grid, if they do.
    fn encoding(&self, table: &Table) -> Option<BoxEncoding> {
        self.grids(table.rows)?.encoding_of(table)
    }

    fn layout_of_rows(&self, table: &Table) -> Result<Layout> {
        if table.lists_classes()
            && let Some(layout) = self.layout_of_list(table)?
        {
            return Ok(layout);
        }
        let grids = self.grids(table.rows);
        let Some(grids) = grids.filter(|_| !self.clues.has_deformable_attention) else {
            ensure!(
                table.has_fractions() && table.has_scores_from(4),
                self.unknown()
            );
            return Ok(Layout::RtDetr);
        };
        ensure!(
            !self.is_nanodet(table),
            "it is not a detector of a known family, as its rows are class scores and box \
             distributions, like NanoDet's; {SUPPORTED_FAMILIES}"
        );
        require_scores(table)?;
        if grids.anchors == 3 {
            return Ok(Layout::Yolov5);
        }
        let is_decoded = table.has_pixels() || self.encoding(table).is_some();
        if !is_decoded || self.clues.decodes_as_yolox {
            Ok(Layout::Yolox)
        } else if table.all(4..5, |objectness| objectness == 1.0) {
            // YOLOv6 has no objectness, and fills that column with ones.
            Ok(Layout::Yolov5)
        } else if table.columns - 4 == self.named.unwrap_or(COCO_CLASSES) {
            Ok(Layout::Yolov8)
        } else {
            bail!(self.ambiguous("\"yolov5\", \"yolov8\" or \"yolox\""))
        }
    }

    /// For six columns with whole numbers in the last. `None` if that may be one class's score.
    fn layout_of_list(&self, table: &Table) -> Result<Option<Layout>> {
        let clues = &self.clues;
        let (grids, encoding) = (self.grids(table.rows), self.encoding(table));
        if clues.has_deformable_attention {
            return Ok(Some(Layout::RtDetr));
        }
        if clues.selects_rows || grids.is_none() {
            let has_corners = clues.selects_rows || table.has_corners();
            let has_scores = table.all(4..5, |score| score <= 1.0);
            ensure!(
                has_corners && has_scores && !table.has_fractions(),
                self.unknown()
            );
            return Ok(Some(Layout::EndToEnd));
        }
        if clues.has_arg_max || encoding == Some(BoxEncoding::Corners) {
            // DeepStream's exporters give this layout to networks that take other pixels too.
            let has_anchors = grids.is_some_and(|grids| grids.anchors == 3);
            let are_pixels_known =
                has_anchors || clues.is_from_ultralytics || clues.decodes_as_yolox;
            ensure!(
                encoding.is_some() && are_pixels_known,
                self.ambiguous("\"deepstream\"")
            );
            return Ok(Some(Layout::Deepstream));
        }
        let is_sorted_list = encoding.is_none() && table.has_pixels() && table.has_corners();
        Ok(is_sorted_list.then_some(Layout::EndToEnd))
    }

    /// NanoDet has YOLOX's rows, but starts each with the class scores.
    fn is_nanodet(&self, table: &Table) -> bool {
        let classes = table.columns.saturating_sub(NANODET_BOX_COLUMNS);
        let is_probability = |value: f32| (0.0..=1.0).contains(&value);
        classes > 0
            && table.all(0..classes, is_probability)
            && table.median(0) < 0.25
            && (classes == self.named.unwrap_or(COCO_CLASSES)
                || !table.all(classes..table.columns, is_probability))
    }

    fn head(&self, layout: Layout, table: &Table) -> Result<OutputHead> {
        let encoding = self.encoding(table);
        let centres = encoding.unwrap_or(BoxEncoding::Centre);
        let (scoring, boxes, iou_threshold) = match layout {
            Layout::Yolox if table.has_pixels() || self.clues.decodes_as_yolox => {
                (Scoring::Objectness, centres, 0.65)
            }
            Layout::Yolox => {
                let grids = self.grids(table.rows);
                let is_yolox = |grids: Grids| grids.anchors == 1 && grids.strides[0] == 8;
                ensure!(grids.is_some_and(is_yolox), self.unknown());
                (
                    Scoring::Objectness,
                    encoding.unwrap_or(BoxEncoding::Grid),
                    0.65,
                )
            }
            Layout::Yolov5 => (Scoring::Objectness, centres, 0.45),
            Layout::Yolov8 => (Scoring::Best, centres, 0.7),
            Layout::EndToEnd => (Scoring::Listed, BoxEncoding::Corners, 1.0),
            Layout::Deepstream => (
                Scoring::Listed,
                encoding.unwrap_or(BoxEncoding::Corners),
                0.45,
            ),
            Layout::RtDetr if !table.lists_classes() => {
                (Scoring::Best, BoxEncoding::Fractions, 1.0)
            }
            Layout::RtDetr if table.has_fractions() => {
                (Scoring::Listed, BoxEncoding::Fractions, 1.0)
            }
            Layout::RtDetr => (Scoring::Listed, BoxEncoding::Corners, 1.0),
            Layout::YoloNas => bail!(self.misfit()),
        };
        let (classes, scores, extra) = match (scoring, table.columns) {
            (Scoring::Objectness, 6..) => (table.columns - 5, table.view(5), table.view(4)),
            (Scoring::Best, _) => (table.columns - 4, table.view(4), table.view(0)),
            (Scoring::Listed, 6) => {
                let classes = self.clues.classes.or(self.named).unwrap_or(COCO_CLASSES);
                (classes, table.view(4), table.view(5))
            }
            _ => bail!(self.misfit()),
        };
        Ok(OutputHead {
            scoring,
            boxes,
            rows: table.rows as u32,
            classes: classes as u32,
            input_size: self.input_size,
            coordinates: table.view(0),
            scores,
            extra,
            iou_threshold,
        })
    }

    /// DAMO-YOLO gives the same two outputs in the other order, and takes other pixels.
    fn yolo_nas(&self, first: Table) -> Result<OutputHead> {
        let second = Table::new(self.outputs, 1).with_context(|| self.unknown())?;
        let has_boxes_first = first.columns == 4 && second.has_scores_from(0);
        let (boxes, scores) = if has_boxes_first {
            (first, second)
        } else {
            (second, first)
        };
        ensure!(
            boxes.columns == 4 && boxes.rows == scores.rows,
            self.unknown()
        );
        let encoding = self.encoding(&boxes);
        match self.clues.stated {
            Some(layout) => ensure!(layout == Layout::YoloNas, self.misfit()),
            None => {
                ensure!(self.grids(boxes.rows).is_some(), self.unknown());
                let has_corners =
                    encoding.map_or(boxes.has_corners(), |found| found == BoxEncoding::Corners);
                ensure!(
                    has_boxes_first && has_corners,
                    self.ambiguous("\"yolo-nas\"")
                );
            }
        }
        Ok(OutputHead {
            scoring: Scoring::Best,
            boxes: encoding.unwrap_or(BoxEncoding::Corners),
            rows: boxes.rows as u32,
            classes: scores.columns as u32,
            input_size: self.input_size,
            coordinates: boxes.view(0),
            scores: scores.view(0),
            extra: StridedView::default(),
            iou_threshold: 0.7,
        })
    }

    fn unknown(&self) -> String {
        unknown_shapes(self.outputs, self.input_size)
    }

    fn misfit(&self) -> String {
        match self.clues.stated {
            Some(_) => format!(
                "it gives {}, which does not fit the stated `layout`",
                shapes(self.outputs)
            ),
            None => self.unknown(),
        }
    }

    fn ambiguous(&self, layouts: &str) -> String {
        format!(
            "its output of {} fits several families, which take different pixels; state its \
             `layout` ({layouts}), and its `colour_order` and `normalization` if they are not that \
             layout's",
            shapes(self.outputs)
        )
    }
}

fn require_scores(table: &Table) -> Result<()> {
    ensure!(
        table.has_scores_from(4),
        "it is not a detector of a known family, as it gives more than a box and scores in each \
         row, such as the keypoints of a pose; {SUPPORTED_FAMILIES}"
    );
    Ok(())
}

fn shapes(outputs: &[TrialOutput]) -> String {
    let shapes: Vec<_> = outputs
        .iter()
        .map(|output| format!("{:?}", output.shape))
        .collect();
    shapes.join(" and ")
}

pub fn unknown_shapes(outputs: &[TrialOutput], input_size: Size) -> String {
    format!(
        "it is not a detector of a known family, as it gives {} for a picture of {input_size}; {SUPPORTED_FAMILIES}",
        shapes(outputs)
    )
}
