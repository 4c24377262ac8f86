//! Connected components by union-find over the runs of set pixels.

use std::ops::Range;

use super::Cpu;
use super::image::View;
use crate::ops::components::{
    Bounds, Component, ComponentStats, Components, Job, LabelImage, UNSET,
};
use crate::ops::{List, Result};

impl Components for Cpu {
    fn components<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let mut found = Vec::new();
        for job in jobs {
            job.check()?;
            let (mask, pitch) = (job.mask.view(), job.labels.image.pitch());
            link(mask, &mut job.labels.image.buffer, pitch);
            measure(mask, job.labels);
            let LabelImage { image, stats, .. } = &*job.labels;
            let starts = all_runs(mask).map(|(y, run)| y * pitch + run.start);
            let roots = starts.filter(|&start| image.buffer[start] as usize == start);
            let components = roots.map(|label| {
                let ComponentStats {
                    area,
                    left,
                    right,
                    bottom,
                } = stats[label / 2];
                let [left, top, right, bottom] =
                    [left, (label / pitch) as u32, right, bottom].map(|edge| edge as u16);
                Component {
                    bounds: Bounds {
                        left,
                        top,
                        right,
                        bottom,
                    },
                    area,
                    label: label as u32,
                }
            });
            found.clear();
            found.extend(components.filter(|component| component.area >= job.min_area));
            assign_largest(job.components, &found, job.min_area);
        }
        Ok(())
    }
}

fn assign_largest(list: &mut List<Cpu, Component>, found: &[Component], min_area: u32) {
    let count_from = |area: u32| found.iter().filter(|other| other.area >= area).count();
    let mut large_area = min_area;
    while count_from(large_area) > list.capacity() {
        large_area = (2 * large_area).max(1);
    }
    let mut room = list.capacity() - count_from(large_area);
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for &component in found {
        if component.area >= large_area {
            kept.push(component);
        } else if room > 0 {
            room -= 1;
            kept.push(component);
        } else {
            dropped.push(component);
        }
    }
    // The list is full if any are dropped, so those count as its overflow.
    list.assign(kept.into_iter().chain(dropped));
}

fn runs(row: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        // Most of a mask is zero, so zeros are skipped 16 at a time.
        let (blocks, _) = row[end..].as_chunks::<16>();
        end += 16 * blocks.iter().take_while(|&&block| block == [0; 16]).count();
        let start = end + row[end..].iter().position(|&pixel| pixel != 0)?;
        end = start + row[start..].iter().take_while(|&&pixel| pixel != 0).count();
        Some(start..end)
    })
}

fn all_runs(mask: View<u8>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (0..mask.height).flat_map(move |y| runs(mask.row(y)).map(move |run| (y, run)))
}

fn root(parents: &mut [u32], mut pixel: usize) -> usize {
    while parents[pixel] as usize != pixel {
        parents[pixel] = parents[parents[pixel] as usize];
        pixel = parents[pixel] as usize;
    }
    pixel
}

/// Builds a union-find forest in which each tree is a component, rooted at its first pixel.
fn link(mask: View<u8>, parents: &mut [u32], pitch: usize) {
    parents.fill(UNSET);
    for (y, run) in all_runs(mask) {
        let start = y * pitch + run.start;
        parents[start..][..run.len()].fill(start as u32);
        let Some(above) = y.checked_sub(1) else {
            continue;
        };
        let reach = run.start.saturating_sub(1)..(run.end + 1).min(mask.width);
        for touching in runs(&mask.row(above)[reach.clone()]) {
            let own = root(parents, start);
            let other = root(parents, above * pitch + reach.start + touching.start);
            parents[own.max(other)] = own.min(other) as u32;
        }
    }
}

/// Labels every pixel with its root, and adds each run to its component's statistics.
fn measure(mask: View<u8>, labels: &mut LabelImage<Cpu>) {
    let pitch = labels.image.pitch();
    let (parents, stats) = (&mut *labels.image.buffer, &mut *labels.stats);
    for (y, run) in all_runs(mask) {
        let start = y * pitch + run.start;
        let label = root(parents, start);
        parents[start..][..run.len()].fill(label as u32);
        let entry = &mut stats[label / 2];
        if label == start {
            *entry = ComponentStats {
                area: 0,
                left: u32::MAX,
                right: 0,
                bottom: 0,
            };
        }
        entry.area += run.len() as u32;
        entry.left = entry.left.min(run.start as u32);
        entry.right = entry.right.max(run.end as u32);
        entry.bottom = y as u32 + 1;
    }
}
