//! Times the operators that other libraries also have, at the sizes that those usually publish.

use anyhow::Result;

use super::frames::{FULL_HD, SampleFrames};
use super::timer::Timer;
use crate::geometry::Size;
use crate::model::cascade::Cascade;
use crate::object::MAX_OBJECTS;
use crate::ops::median::{self, Replace, Window};
use crate::ops::morphology::{self, Operation, StructuringElement};
use crate::ops::{Backend, Element, Image, List, cascade, fast};

const SQUARE: Size = Size::new(2048, 2048);

pub fn time<B: Backend>(
    timer: &mut Timer<B>,
    samples: &SampleFrames,
    cascade: Option<&Cascade>,
) -> Result<()> {
    let grey = samples.grey(0, FULL_HD);
    time_fast(timer, &grey)?;
    if let Some(cascade) = cascade.filter(|_| timer.wants("cascade")) {
        time_cascade(timer, &grey, cascade)?;
    }

    let floats: Vec<f32> = grey.iter().map(|&level| f32::from(level) / 255.0).collect();
    for side in [3, 5, 7, 9] {
        time_filter(
            timer,
            &format!("median {side}x{side}, f32"),
            FULL_HD,
            &floats,
            |queue, source, target| {
                queue.median(
                    Window::new(side)?,
                    Replace::All,
                    [median::Job {
                        source,
                        valid: None,
                        target,
                    }],
                )
            },
        )?;
    }
    let words: Vec<u16> = samples
        .grey(0, SQUARE)
        .into_iter()
        .map(|level| u16::from(level) * 257)
        .collect();
    for side in [3, 7, 15, 39] {
        let element = StructuringElement::rectangle(Size::new(side, side))?;
        time_filter(
            timer,
            &format!("dilate {side}x{side}, u16"),
            SQUARE,
            &words,
            |queue, source, target| {
                queue.morphology(
                    Operation::Dilate,
                    &element,
                    [morphology::Job {
                        source,
                        scratch: None,
                        target,
                    }],
                )
            },
        )?;
    }
    Ok(())
}

/// Times a filter with one image per call. The calls rotate through several images, which together
/// exceed a GPU's cache.
fn time_filter<B: Backend, T: Element>(
    timer: &mut Timer<B>,
    name: &str,
    size: Size,
    pixels: &[T],
    filter: impl Fn(&mut B, &Image<B, T>, &mut Image<B, T>) -> crate::ops::Result<()>,
) -> Result<()> {
    if !timer.wants(name) {
        return Ok(());
    }
    let mut pairs = timer.each(|queue| {
        Ok((
            Image::upload(queue, size, pixels)?,
            Image::zeroed(queue, size)?,
        ))
    })?;
    Ok(timer.time(name, size, 1, 2 * size_of_val(pixels), |queue| {
        pairs.rotate_left(1);
        let (source, target) = &mut pairs[0];
        filter(queue, source, target)
    })?)
}

fn time_fast<B: Backend>(timer: &mut Timer<B>, grey: &[u8]) -> Result<()> {
    const NAME: &str = "FAST, threshold 20";
    const CAPACITY: usize = 16 * 1024;
    if !timer.wants(NAME) {
        return Ok(());
    }
    let params = fast::Params {
        threshold: 20,
        suppress: true,
    };
    let mut batch = timer.each(|queue| {
        let scratch = fast::Scratch::new(queue, FULL_HD, params, CAPACITY)?;
        Ok((
            Image::upload(queue, FULL_HD, grey)?,
            scratch,
            List::with_capacity(queue, CAPACITY)?,
        ))
    })?;
    Ok(timer.time(NAME, FULL_HD, batch.len(), grey.len(), |queue| {
        queue.fast(batch.iter_mut().map(|(image, scratch, corners)| fast::Job {
            image,
            params,
            scratch,
            corners,
        }))
    })?)
}

fn time_cascade<B: Backend>(timer: &mut Timer<B>, grey: &[u8], cascade: &Cascade) -> Result<()> {
    let params = cascade::Params {
        scale_factor: 1.2,
        ..cascade::Params::DEFAULT
    };
    let classifier = timer.queue.load_cascade(cascade)?;
    let image = Image::upload(&mut timer.queue, FULL_HD, grey)?;
    let (mut scratch, mut objects) = (
        Default::default(),
        List::with_capacity(&mut timer.queue, MAX_OBJECTS)?,
    );
    Ok(timer.time("cascade", FULL_HD, 1, grey.len(), |queue| {
        queue.cascade(
            &classifier,
            &params,
            [cascade::Job {
                image: &image,
                scratch: &mut scratch,
                objects: &mut objects,
            }],
        )
    })?)
}
