//! A stream's part in a batch: what goes up with its frame, and what comes down.

use std::sync::Arc;
use std::time::Duration;

use super::boxes::{BoxesTicket, Measures};
use super::state::{Planes, State};
use super::step::queue_batch;
use super::still::{Still, StillTicket, Wish};
use crate::frame::Frame;
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::Statistics;
use crate::ops::components::{Bounds, Component};
use crate::ops::custom::Values;
use crate::ops::follow::{MovingTicket, Query};
use crate::ops::statistics::StatisticsTicket;
use crate::ops::{Backend, Error, ListTicket, Picture, Result, Ticket};

/// A frame, and what is wanted of it. Coordinates are the camera's own pixels.
pub struct Input {
    pub frame: Frame,
    /// Video time.
    pub time: Duration,
    /// Since the previous frame. With none, this one follows from nothing.
    pub elapsed: Option<Duration>,
    /// At most twice [`MAX_OBJECTS`](crate::object::MAX_OBJECTS).
    pub queries: Vec<Query>,
    /// How many of the queries, from the first, want an appearance: at most half that.
    pub described: usize,
    /// Whether a cascade or a network is to look at this frame.
    pub wants_copy: bool,
    /// At most [`MAX_WISHES`](super::MAX_WISHES).
    pub wishes: Vec<Wish>,
}

/// What the stages found, in the camera's own pixels.
#[derive(Debug, PartialEq)]
pub struct Measured {
    pub camera: Similarity,
    /// One for each query.
    pub boxes: Vec<Measures>,
    /// The objects of each motion detector.
    pub objects: Vec<Vec<(Rect, Measures)>>,
    /// A motion detector found more than it has room for.
    pub is_cut: bool,
    /// The share of the picture that moves by itself.
    pub moving: f32,
    pub statistics: Statistics,
    pub values: Vec<f32>,
    /// One for each wish; none where the device had no room.
    pub stills: Vec<Option<Still>>,
}

struct Tickets {
    camera: Ticket<Similarity>,
    boxes: BoxesTicket,
    objects: Vec<(ListTicket<Bounds>, BoxesTicket)>,
    components: Vec<ListTicket<Component>>,
    moving: MovingTicket,
    statistics: StatisticsTicket,
    values: Ticket<Values>,
}

/// A stream's place in a batch. It holds the stream's memory until it is finished.
pub struct Work<B: Backend> {
    pub(super) planes: Box<Planes<B>>,
    pub(super) input: Input,
    pub(super) program: Option<Arc<B::Program>>,
    copy: Option<Arc<Picture<B>>>,
    tickets: Option<Tickets>,
    stills: Vec<Option<StillTicket>>,
}

impl<B: Backend> Work<B> {
    /// Queues the stream's uploads. All that can fail for one stream alone, fails here.
    pub fn begin(queue: &mut B, state: &mut State<B>, mut input: Input) -> Result<Self> {
        let (mut planes, is_new) = state.take_planes(queue, input.frame.size())?;
        input.elapsed = input.elapsed.filter(|_| !is_new);
        std::mem::swap(&mut planes.luma, &mut planes.previous);
        planes.canvases.drop_idle();
        queue.load(&input.frame, &mut planes.picture)?;
        let copy = input
            .wants_copy
            .then(|| planes.copy_picture(queue))
            .transpose()?;

        let scale = 1.0 / planes.factor as f32;
        for query in &mut input.queries {
            query.rect = query.rect.scaled(Vec2::new(scale, scale));
        }
        planes.boxes.ask(queue, &input.queries, input.described)?;
        Ok(Self {
            planes,
            input,
            program: state.program.clone(),
            copy,
            tickets: None,
            stills: Vec::new(),
        })
    }

    /// A snapshot for which there is no memory is left out, and the frame goes on.
    pub(super) fn ask_for_stills(&mut self, queue: &mut B) -> Result<()> {
        for &wish in &self.input.wishes {
            let ticket = match StillTicket::read(queue, &mut self.planes, wish) {
                Err(Error::OutOfMemory { .. }) => None,
                ticket => Some(ticket?),
            };
            self.stills.push(ticket);
        }
        Ok(())
    }

    pub(super) fn ask_for_results(&mut self, queue: &mut B) -> Result<()> {
        let planes = &self.planes;
        self.tickets = Some(Tickets {
            camera: queue.read(&planes.camera.motion, 1)?,
            boxes: planes.boxes.read(queue)?,
            objects: planes
                .motions
                .iter()
                .map(|motion| Ok((motion.objects.read(queue)?, motion.boxes.read(queue)?)))
                .collect::<Result<_>>()?,
            components: (planes.motions.iter())
                .map(|motion| motion.components.read_first(queue, 0))
                .collect::<Result<_>>()?,
            moving: planes.history.read_moving(queue)?,
            statistics: StatisticsTicket::read(queue, &planes.tiles, &planes.luma)?,
            values: queue.read(&planes.values, self.program.is_some().into())?,
        });
        Ok(())
    }

    /// The frame for the detector lane, if one was wanted. It is whole once the queue is waited for.
    pub fn take_copy(&mut self) -> Option<Arc<Picture<B>>> {
        self.copy.take()
    }

    /// Gives the memory back to `state`. The queue must have been waited for.
    pub fn finish(mut self, queue: &B, state: &mut State<B>) -> Result<Measured> {
        let tickets = self
            .tickets
            .ok_or_else(|| Error::Refused("the frame was not analysed".into()))?;
        let factor = self.planes.factor as f32;
        let camera = queue.fetch(&tickets.camera)[0];
        let picture = Rect::covering(self.planes.frame_size);
        let to_rect = |bounds: &Bounds| {
            bounds
                .rect()
                .scaled(Vec2::new(2.0, 2.0) * factor)
                .intersection(picture)
        };
        let elapsed = self.input.elapsed.unwrap_or_default();
        let fetch_still = |ticket: StillTicket| ticket.fetch(queue, &self.planes, elapsed);
        let objects = |(list, boxes): &(ListTicket<Bounds>, BoxesTicket)| {
            let measures = boxes
                .fetch(queue, factor)
                .chain(std::iter::repeat(Measures::default()));
            list.items(queue)
                .iter()
                .map(to_rect)
                .zip(measures)
                .collect()
        };
        let measured = Measured {
            camera: Similarity {
                shift: camera.shift * factor,
                ..camera
            },
            boxes: tickets.boxes.fetch(queue, factor).collect(),
            objects: tickets.objects.iter().map(objects).collect(),
            is_cut: (tickets.components.iter()).any(|list| list.overflow(queue) > 0)
                || (tickets.objects.iter()).any(|(list, _)| list.overflow(queue) > 0),
            moving: tickets.moving.share(queue),
            statistics: tickets.statistics.fetch(queue),
            values: queue
                .fetch(&tickets.values)
                .iter()
                .flat_map(Values::as_slice)
                .copied()
                .collect(),
            stills: self
                .stills
                .into_iter()
                .map(|ticket| ticket.map(fetch_still))
                .collect(),
        };
        B::unload(&mut self.planes.picture);
        state.planes = Some(self.planes);
        Ok(measured)
    }
}

/// Analyses a blank frame. That loads the kernels that a stream like this needs, and finds what the
/// device cannot do, before a camera is waiting.
pub fn rehearse<B: Backend>(queue: &mut B, mut state: State<B>) -> Result<()> {
    const SIZE: Size = Size::new(160, 128);
    let input = Input {
        frame: Frame::from_grey(SIZE, vec![0; SIZE.area()])
            .map_err(|error| Error::Refused(error.to_string()))?,
        time: Duration::ZERO,
        elapsed: None,
        queries: vec![Query {
            rect: Rect::covering(SIZE),
            frames: 1,
        }],
        described: 0,
        wants_copy: false,
        wishes: vec![Wish::of_width(16)],
    };
    let mut batch = [Work::begin(queue, &mut state, input)?];
    queue_batch(queue, &mut batch).and(queue.wait())
}
