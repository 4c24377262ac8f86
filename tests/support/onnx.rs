//! Tiny ONNX detectors of each family. They report every 8 by 8 cell of their input that is pure
//! red, as class 0, or pure blue, as class 1.

use std::path::{Path, PathBuf};

use prost::encoding::{bytes, int64};

pub(super) const FLOAT: i64 = 1;
pub(super) const INT64: i64 = 7;
const HALF: i64 = 10;

/// The side of the input.
pub const SIDE: usize = 128;
/// The score of the one object of [`Model::fixed`].
pub const PROBE: f32 = 0.625;
const STRIDES: [usize; 3] = [8, 16, 32];

/// A Protocol Buffers message. The numbers are those of the fields in onnx.proto.
#[derive(Clone, Default)]
pub(super) struct Message(Vec<u8>);

impl Message {
    fn int(mut self, field: u32, value: i64) -> Self {
        int64::encode(field, &value, &mut self.0);
        self
    }

    fn ints(self, field: u32, values: &[i64]) -> Self {
        values
            .iter()
            .fold(self, |message, &value| message.int(field, value))
    }

    fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    fn child(self, field: u32, child: Self) -> Self {
        self.bytes(field, child.0)
    }
}

fn message() -> Message {
    Message::default()
}

pub(super) fn ints(name: &str, values: &[i64]) -> Message {
    message().bytes(1, name).ints(8, values).int(20, 7)
}

pub(super) fn int(name: &str, value: i64) -> Message {
    message().bytes(1, name).int(3, value).int(20, 2)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Yolox,
    Yolo8,
    /// With softmax, in a Hugging Face folder.
    Detr,
    /// With sigmoid, in a Hugging Face folder.
    RtDetr,
    RfDetr,
    /// The layout of RT-DETR's and D-FINE's own exports.
    Listed,
}

impl Family {
    pub const ALL: [Self; 6] = [
        Self::Yolox,
        Self::Yolo8,
        Self::Detr,
        Self::RtDetr,
        Self::RfDetr,
        Self::Listed,
    ];

    /// What the three planes hold for black and for white, and which plane is red.
    fn pixels(self) -> ([f32; 3], [f32; 3], usize) {
        match self {
            Self::Yolox => ([0.0; 3], [255.0; 3], 2),
            Self::Detr | Self::RfDetr => ([-2.118, -2.036, -1.804], [2.249, 2.429, 2.640], 0),
            _ => ([0.0; 3], [1.0; 3], 0),
        }
    }
}

pub struct Model {
    graph: Message,
    notes: Vec<(&'static str, &'static str)>,
    /// -1 makes the batch size dynamic.
    batch: i64,
    /// The type of the inputs and outputs.
    float: i64,
    names: usize,
}

impl Model {
    pub(super) fn without_inputs(batch: Option<usize>, half: bool) -> Self {
        Self {
            graph: message().bytes(2, "test"),
            notes: Vec::new(),
            batch: batch.map_or(-1, |batch| batch as i64),
            float: if half { HALF } else { FLOAT },
            names: 0,
        }
    }

    fn new(batch: Option<usize>, half: bool) -> Self {
        let mut model = Self::without_inputs(batch, half);
        model.port(11, "images", model.float, &[3, SIDE as i64, SIDE as i64]);
        model
    }

    fn add(&mut self, field: u32, child: Message) {
        self.graph = std::mem::take(&mut self.graph).child(field, child);
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("value{}", self.names)
    }

    pub(super) fn port(&mut self, field: u32, name: &str, kind: i64, shape: &[i64]) {
        let axis = |&len: &i64| {
            if len < 0 {
                message().bytes(2, "batch")
            } else {
                message().int(1, len)
            }
        };
        let shape = [self.batch]
            .iter()
            .chain(shape)
            .fold(message(), |shape, len| shape.child(1, axis(len)));
        let tensor = message().int(1, kind).child(2, shape);
        self.add(
            field,
            message()
                .bytes(1, name)
                .child(2, message().child(1, tensor)),
        );
    }

    pub(super) fn constant(&mut self, kind: i64, shape: &[i64], data: &[u8]) -> String {
        let name = self.name();
        self.add(
            5,
            message()
                .ints(1, shape)
                .int(2, kind)
                .bytes(8, &name)
                .bytes(9, data),
        );
        name
    }

    fn named_node(
        &mut self,
        output: &str,
        operator: &str,
        inputs: &[&str],
        attributes: &[Message],
    ) {
        let node = inputs
            .iter()
            .fold(message(), |node, input| node.bytes(1, input));
        let node = attributes
            .iter()
            .cloned()
            .fold(node, |node, attribute| node.child(5, attribute));
        self.add(1, node.bytes(2, output).bytes(3, output).bytes(4, operator));
    }

    pub(super) fn node(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: &[Message],
    ) -> String {
        let output = self.name();
        self.named_node(&output, operator, inputs, attributes);
        output
    }

    pub(super) fn output(&mut self, name: &str, value: &str, kind: i64, shape: &[i64]) {
        self.named_node(name, "Cast", &[value], &[int("to", kind)]);
        self.port(12, name, kind, shape);
    }

    /// The mean of each plane in each cell: batch by cells by 3.
    fn cell_colours(&mut self) -> String {
        let images = self.node("Cast", &["images"], &[int("to", FLOAT)]);
        // As in a real export, a fixed batch size is a constant. A 0 copies the input's length.
        let flat = [self.batch.max(0), 3, -1];
        let flat = self.constant(INT64, &[3], bytemuck::cast_slice(&flat));
        let levels = STRIDES.map(|stride| {
            let window = ["kernel_shape", "strides"].map(|name| ints(name, &[stride as i64; 2]));
            let means = self.node("AveragePool", &[&images], &window);
            self.node("Reshape", &[&means, &flat], &[])
        });
        let cells = self.node(
            "Concat",
            &levels.each_ref().map(String::as_str),
            &[int("axis", 2)],
        );
        self.transposed(&cells)
    }

    fn transposed(&mut self, table: &str) -> String {
        self.node("Transpose", &[table], &[ints("perm", &[0, 2, 1])])
    }

    /// A row for each cell: its colour times each column's weights, plus what `row` gives for the
    /// cell's centre and stride.
    fn table(
        &mut self,
        colours: &str,
        weights: &[[f32; 3]],
        row: impl Fn(f32, f32, usize) -> Vec<f32>,
    ) -> String {
        let columns = weights.len() as i64;
        let by_plane: Vec<f32> = (0..3)
            .flat_map(|plane| weights.iter().map(move |column| column[plane]))
            .collect();
        let rows: Vec<f32> = cells()
            .flat_map(|(x, y, stride)| row(x, y, stride))
            .collect();
        let weights = self.constant(FLOAT, &[3, columns], bytemuck::cast_slice(&by_plane));
        let rows = self.constant(
            FLOAT,
            &[rows.len() as i64 / columns, columns],
            bytemuck::cast_slice(&rows),
        );
        let product = self.node("MatMul", &[colours, &weights], &[]);
        self.node("Add", &[&product, &rows], &[])
    }

    pub fn detector(family: Family, batch: Option<usize>, half: bool) -> Self {
        let mut model = Self::new(batch, half);
        let colours = model.cell_colours();
        Self::with_head(model, family, colours)
    }

    /// A detector that has the outputs of `family`, and takes the pixels of `pixels`.
    pub fn hybrid(family: Family, pixels: Family) -> Self {
        let mut model = Self::new(None, false);
        let colours = model.cell_colours();
        Self::with_pixels(model, family, pixels, colours)
    }

    /// A detector of [`Family::Yolo8`] whose run fails, in a Gather node, if a cell is pure green.
    pub fn failing_on_green() -> Self {
        Self::failing_on_green_with_batch(None)
    }

    pub fn failing_on_green_with_batch(batch: Option<usize>) -> Self {
        let mut model = Self::new(batch, false);
        let colours = model.cell_colours();
        let greenness = model.table(&colours, &[[-1.5, 1.5, -1.5]], |_, _, _| vec![0.0]);
        let most = model.node("ReduceMax", &[&greenness], &[]);
        let index = model.node("Cast", &[&most], &[int("to", INT64)]);
        let only_zero = model.constant(FLOAT, &[1], &[0; 4]);
        let zero = model.node("Gather", &[&only_zero, &index], &[]);
        let colours = model.node("Add", &[&colours, &zero], &[]);
        Self::with_head(model, Family::Yolo8, colours)
    }

    /// A detector of [`Family::Yolo8`] for one image, which multiplies by the mean of its whole input.
    pub fn mixing_its_batch() -> Self {
        let mut model = Self::new(Some(1), false);
        let colours = model.cell_colours();
        let mean = model.node("ReduceMean", &[&colours], &[]);
        let colours = model.node("Mul", &[&colours, &mean], &[]);
        Self::with_head(model, Family::Yolo8, colours)
    }

    /// A detector of [`Family::Yolo8`] for one image, which removes the batch's axis and adds it again.
    pub fn squeezing_its_batch() -> Self {
        let mut model = Self::new(Some(1), false);
        let colours = model.cell_colours();
        let squeezed = model.node("Squeeze", &[&colours], &[]);
        let shape = model.constant(INT64, &[3], bytemuck::cast_slice(&[1i64, -1, 3]));
        let colours = model.node("Reshape", &[&squeezed, &shape], &[]);
        Self::with_head(model, Family::Yolo8, colours)
    }

    /// A detector of [`Family::Yolo8`] whose output is NaN if a cell is pure green.
    pub fn nan_on_green() -> Self {
        let mut model = Self::new(None, false);
        let colours = model.cell_colours();
        let not_green = model.table(&colours, &[[1.5, -1.5, 1.5]], |_, _, _| vec![1.0]);
        let least = model.node("ReduceMin", &[&not_green], &[]);
        let root = model.node("Sqrt", &[&least], &[]);
        let zero = model.node("Sub", &[&root, &root], &[]);
        let colours = model.node("Add", &[&colours, &zero], &[]);
        Self::with_head(model, Family::Yolo8, colours)
    }

    /// A network whose outputs are these tables, whatever the image. To show which pixels it got, each
    /// [`PROBE`] in them grows by a thousandth of the mean of the input's first plane.
    pub fn fixed(tables: &[Vec<Vec<f32>>]) -> Self {
        let mut model = Self::new(Some(1), false);
        let first = model.constant(INT64, &[], &[0; 8]);
        let plane = model.node("Gather", &["images", &first], &[int("axis", 1)]);
        let mean = model.node("ReduceMean", &[&plane], &[int("keepdims", 0)]);
        for (index, rows) in tables.iter().enumerate() {
            let shape = [1, rows.len() as i64, rows[0].len() as i64];
            let values = rows.concat();
            let gain = |&value: &f32| if value == PROBE { 0.001 } else { 0.0 };
            let gains: Vec<f32> = values.iter().map(gain).collect();
            let gains = model.constant(FLOAT, &shape, bytemuck::cast_slice(&gains));
            let values = model.constant(FLOAT, &shape, bytemuck::cast_slice(&values));
            let growth = model.node("Mul", &[&gains, &mean], &[]);
            let table = model.node("Add", &[&values, &growth], &[]);
            model.output(&format!("output{index}"), &table, FLOAT, &shape[1..]);
        }
        model
    }

    /// Adds a node with one input, whose result is not used.
    pub fn with_operator(mut self, operator: &str) -> Self {
        self.node(operator, &["images"], &[]);
        self
    }

    /// Adds a weight that is not used.
    pub fn with_weight(mut self, name: &str, shape: &[i64]) -> Self {
        let zeros = vec![0; 4 * shape.iter().product::<i64>() as usize];
        let weight = message().ints(1, shape).int(2, FLOAT);
        self.add(5, weight.bytes(8, name).bytes(9, zeros));
        self
    }

    fn with_head(model: Self, family: Family, colours: String) -> Self {
        Self::with_pixels(model, family, family, colours)
    }

    fn with_pixels(mut model: Self, family: Family, pixels: Family, colours: String) -> Self {
        let (float, rows) = (model.float, cells().count() as i64);
        // A class scores its plane less green: 0.9 for its pure colour, and 0 for greys.
        let is_logit = matches!(family, Family::Detr | Family::RtDetr | Family::RfDetr);
        let (gain, floor) = if is_logit {
            (12.197, -10.0)
        } else {
            (0.9, 0.0)
        };
        let (black, white, red) = pixels.pixels();
        let [(red, red_bias), (blue, blue_bias)] = [red, 2 - red].map(|plane| {
            let mut weights = [0.0; 3];
            weights[plane] = gain / (white[plane] - black[plane]);
            weights[1] = -gain / (white[1] - black[1]);
            (
                weights,
                floor - weights[plane] * black[plane] - weights[1] * black[1],
            )
        });
        let scores =
            |stride| [red_bias, blue_bias].map(|bias| if stride == 8 { bias } else { bias - 20.0 });
        let (fixed, unit) = ([[0.0; 3]; 5], SIDE as f32);

        match family {
            Family::Yolox => {
                let row = |_, _, stride| [&[0.5, 0.5, 0.0, 0.0, 1.0][..], &scores(stride)].concat();
                let table = model.table(&colours, &[&fixed[..], &[red, blue]].concat(), row);
                model.output("output", &table, float, &[rows, 7]);
            }
            Family::Yolo8 => {
                let row = |x, y, stride| [&[x, y, 8.0, 8.0][..], &scores(stride)].concat();
                let table = model.table(&colours, &[&fixed[..4], &[red, blue]].concat(), row);
                let table = model.transposed(&table);
                model.output("output0", &table, float, &[6, rows]);
                model.notes = vec![("task", "detect"), ("names", "{0: 'red', 1: 'blue'}")];
            }
            Family::Detr | Family::RtDetr | Family::RfDetr => {
                let columns = if family == Family::Detr { 3 } else { 2 };
                let row = |_, _, stride| [&scores(stride)[..], &[0.0]].concat()[..columns].to_vec();
                let logits = model.table(&colours, &[red, blue, [0.0; 3]][..columns], row);
                let boxes = model.table(&colours, &fixed[..4], |x, y, _| {
                    [x, y, 8.0, 8.0].map(|v| v / unit).into()
                });
                let names = if family == Family::RfDetr {
                    ["labels", "dets"]
                } else {
                    ["logits", "pred_boxes"]
                };
                model.output(names[0], &logits, float, &[rows, columns as i64]);
                model.output(names[1], &boxes, float, &[rows, 4]);
            }
            Family::Listed => {
                let both =
                    model.table(&colours, &[red, blue], |_, _, stride| scores(stride).into());
                let corners = |x: f32, y: f32, _| {
                    [x - 4.0, y - 4.0, x + 4.0, y + 4.0]
                        .map(|v| v / unit)
                        .into()
                };
                let corners = model.table(&colours, &fixed[..4], corners);
                model.list(&both, &corners, rows);
            }
        }
        model
    }

    fn list(&mut self, scores: &str, corners: &str, rows: i64) {
        self.port(11, "orig_target_sizes", INT64, &[2]);
        let sizes = self.node("Cast", &["orig_target_sizes"], &[int("to", FLOAT)]);
        let sizes = self.node("Concat", &[&sizes, &sizes], &[int("axis", 1)]);
        let shape = self.constant(INT64, &[3], bytemuck::cast_slice(&[0i64, 1, 4]));
        let sizes = self.node("Reshape", &[&sizes, &shape], &[]);
        let boxes = self.node("Mul", &[corners, &sizes], &[]);
        let labels = self.node("ArgMax", &[scores], &[int("axis", 2), int("keepdims", 0)]);
        let scores = self.node(
            "ReduceMax",
            &[scores],
            &[ints("axes", &[2]), int("keepdims", 0)],
        );
        self.output("labels", &labels, INT64, &[rows]);
        self.output("boxes", &boxes, self.float, &[rows, 4]);
        self.output("scores", &scores, self.float, &[rows]);
    }

    /// A model that is not a detector.
    pub fn classifier() -> Self {
        let mut model = Self::new(None, false);
        let means = model.node(
            "ReduceMean",
            &["images"],
            &[ints("axes", &[2, 3]), int("keepdims", 0)],
        );
        model.output("classes", &means, FLOAT, &[3]);
        model
    }

    /// Adds an output through GridSample in FP16, for which the CUDA provider has no kernel.
    /// The model must be in FP16, with a batch of 1.
    pub fn with_grid_sample(mut self) -> Self {
        let side = SIDE as i64;
        let grid = self.constant(HALF, &[1, side, side, 2], &vec![0; SIDE * SIDE * 4]);
        let sampled = self.node("GridSample", &["images", &grid], &[]);
        self.output("masks", &sampled, HALF, &[3, side, side]);
        self
    }

    pub fn with_note(mut self, key: &'static str, value: &'static str) -> Self {
        self.notes.retain(|(known, _)| *known != key);
        self.notes.push((key, value));
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        let model = message()
            .int(1, 8)
            .child(7, self.graph)
            .child(8, message().int(2, 17));
        let note =
            |model: Message, (key, value)| model.child(14, message().bytes(1, key).bytes(2, value));
        self.notes.into_iter().fold(model, note).0
    }

    /// Writes the model into `folder`, with the files that give a `family` its labels.
    pub fn save(self, family: Family, folder: &Path) -> PathBuf {
        let write = |name: &str, text: &str| std::fs::write(folder.join(name), text).unwrap();
        match family {
            Family::Detr | Family::RtDetr => {
                let kind = if family == Family::Detr {
                    "detr"
                } else {
                    "rt_detr"
                };
                write(
                    "config.json",
                    &format!(
                        r#"{{"model_type": "{kind}", "id2label": {{"0": "red", "1": "blue"}}}}"#
                    ),
                );
                write(
                    "preprocessor_config.json",
                    r#"{"size": {"width": 128, "height": 128}}"#,
                );
            }
            Family::Yolo8 => {}
            _ => write("labels.txt", "\u{feff}red\r\nblue\r\n\r\n"),
        }
        let file = folder.join("model.onnx");
        std::fs::write(&file, self.bytes()).unwrap();
        file
    }
}

/// The centre and the stride of each cell, in the order of a YOLO's rows.
fn cells() -> impl Iterator<Item = (f32, f32, usize)> {
    STRIDES.into_iter().flat_map(|stride| {
        let centre = move |index: usize| (index * stride + stride / 2) as f32;
        let across = SIDE / stride;
        (0..across * across).map(move |cell| (centre(cell % across), centre(cell / across), stride))
    })
}
