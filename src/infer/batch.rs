//! Batching by region: the regions of many requests share a model's batches.

use super::detect::Input;
use super::request::{RegionResult, Request, Response};
use crate::geometry::{Rect, Vec2};
use crate::object::Detection;
use crate::ops::{CommandQueue, Crop, Error, Result};

/// Answers each of `requests`, which are for one model. `run_batch` runs that model on up to
/// `max_batch` inputs. A request fails if any of its regions does, and the others are unaffected.
pub fn run_requests<Q: CommandQueue>(
    requests: &[Request<Q>],
    max_batch: usize,
    mut run_batch: impl FnMut(&[Input<Q>]) -> Result<Vec<Vec<Detection>>>,
) -> Vec<Result<Response>> {
    let crops: Vec<_> = requests.iter().map(crop_regions).collect();
    let mut inputs = Vec::new();
    for (request, crops) in requests.iter().zip(&crops) {
        inputs.extend(crops.iter().flatten().map(|crop| Input {
            image: crop,
            filter: &request.filter,
        }));
    }
    let mut results = Vec::with_capacity(inputs.len());
    for batch in inputs.chunks(max_batch) {
        run_isolating_failures(batch, &mut run_batch, &mut results);
    }

    let mut results = results.into_iter();
    let respond = |crops: Result<Vec<Crop<Q>>>| {
        let crops = crops?;
        let own: Vec<_> = results.by_ref().take(crops.len()).collect();
        let regions = crops.iter().zip(own);
        regions
            .map(|(crop, detections)| Ok(in_frame(crop.rect(), detections?)))
            .collect()
    };
    crops.into_iter().map(respond).collect()
}

fn crop_regions<Q: CommandQueue>(request: &Request<Q>) -> Result<Vec<Crop<'_, Q>>> {
    let regions = request.regions.iter();
    regions.map(|&region| request.frame.crop(region)).collect()
}

/// Appends one result for each input. A batch that fails is run again one input at a time, so that
/// one camera's image cannot cost the other cameras their results.
fn run_isolating_failures<Q: CommandQueue>(
    batch: &[Input<Q>],
    run_batch: &mut impl FnMut(&[Input<Q>]) -> Result<Vec<Vec<Detection>>>,
    results: &mut Vec<Result<Vec<Detection>>>,
) {
    match run_batch(batch) {
        Ok(detections) => results.extend(detections.into_iter().map(Ok)),
        Err(error) if batch.len() == 1 || matches!(error, Error::Fatal(_)) => {
            results.extend(std::iter::repeat_n(Err(error), batch.len()));
        }
        Err(_) => {
            for input in batch.chunks(1) {
                run_isolating_failures(input, run_batch, results);
            }
        }
    }
}

/// Moves detections from the coordinates of `region` to those of its frame.
fn in_frame(region: Rect, mut detections: Vec<Detection>) -> RegionResult {
    for detection in &mut detections {
        detection.rect = detection.rect.shifted(Vec2::new(region.x, region.y));
    }
    RegionResult { region, detections }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::frame::Frame;
    use crate::geometry::Size;
    use crate::infer::{Filter, ModelId};
    use crate::ops::DeviceFrame;

    const FAILING_WIDTH: f32 = 13.0;

    fn request(label: &str, regions: &[Rect]) -> Request<Cpu> {
        let frame = Frame::from_grey(Size::new(64, 48), vec![0; 64 * 48]).unwrap();
        let mut loaded = DeviceFrame::default();
        Cpu::default().load(&frame, &mut loaded).unwrap();
        Request {
            model: ModelId(0),
            frame: Arc::new(loaded),
            regions: regions.to_vec(),
            filter: Arc::new(Filter::single(label.into())),
        }
    }

    /// Runs a model that finds one box, as large as its input. Also returns each batch's size.
    fn run(requests: &[Request<Cpu>], max_batch: usize) -> (Vec<Result<Response>>, Vec<usize>) {
        let detect = |input: &Input<Cpu>| {
            let rect = Rect::covering(input.image.format()?.size);
            crate::ops::require(rect.width != FAILING_WIDTH, || "bad".into())?;
            Ok(Vec::from_iter(input.filter.detection(0, 1.0, rect)))
        };
        let mut sizes = Vec::new();
        let responses = run_requests(requests, max_batch, |batch| {
            sizes.push(batch.len());
            batch.iter().map(detect).collect()
        });
        (responses, sizes)
    }

    fn square(x: f32, side: f32) -> Rect {
        Rect::new(x, 4.0, side, side)
    }

    #[test]
    fn regions_of_several_requests_share_batches_and_return_to_their_own() {
        let wanted = [
            (
                "a",
                vec![square(0.0, 8.0), square(9.0, 5.0), square(30.0, 7.0)],
            ),
            ("b", vec![]),
            ("c", vec![square(20.0, 6.0), square(1.0, 40.0)]),
        ];
        let requests = wanted
            .each_ref()
            .map(|(label, rects)| request(label, rects));
        let (responses, sizes) = run(&requests, 4);
        assert_eq!(sizes, [4, 1]);
        for (response, (label, regions)) in responses.into_iter().zip(wanted) {
            let expected = regions.into_iter().map(|region| RegionResult {
                region,
                detections: vec![Detection {
                    label: label.into(),
                    score: 1.0,
                    rect: region,
                }],
            });
            assert_eq!(response.unwrap(), Vec::from_iter(expected));
        }
    }

    #[test]
    fn a_region_that_fails_or_is_outside_the_frame_fails_only_its_request() {
        let good = square(2.0, 8.0);
        let requests = [
            request("a", &[square(0.0, FAILING_WIDTH), good]),
            request("b", &[good, square(64.0, 8.0)]),
            request("c", &[square(f32::NAN, 8.0)]),
            request("d", &[square(60.5, 8.0)]),
        ];
        let (mut responses, _) = run(&requests, 16);
        let clipped = responses.pop().unwrap().unwrap();
        assert!(responses.iter().all(Result::is_err));
        assert_eq!(clipped[0].region, Rect::new(60.0, 4.0, 4.0, 8.0));
        assert_eq!(clipped[0].detections[0].rect, clipped[0].region);
    }
}
