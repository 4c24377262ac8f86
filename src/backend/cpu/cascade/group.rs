//! Groups hits into objects, by the rules of OpenCV's `groupRectangles`.

use std::cmp::Reverse;

use crate::geometry::Size;
use crate::ops::cascade::Params;

/// Left, top, width and height.
pub type Hit = [i32; 4];

#[derive(Clone, Copy)]
pub struct Group {
    pub mean: Hit,
    pub hits: u32,
}

#[derive(Clone, Copy, Default)]
struct GroupSums {
    sums: Hit,
    hits: u32,
    /// Whether a hit from a level that has not been scanned yet could still join the group.
    open: bool,
}

#[derive(Default)]
pub struct Grouper {
    /// A union-find forest: for each hit, an earlier hit of its group, or itself if it is the
    /// first.
    parents: Vec<usize>,
    totals: Vec<GroupSums>,
    candidates: Vec<Group>,
    objects: Vec<Group>,
    finished: bool,
}

impl Grouper {
    pub fn clear(&mut self) {
        self.objects.clear();
    }

    pub fn objects(&self) -> &[Group] {
        &self.objects
    }

    /// Whether the largest object is known, whatever the remaining levels hold.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Groups `hits`, which `ends` divides into levels. `next` is the window size of the first
    /// level that has not been scanned.
    pub fn group(&mut self, hits: &[Hit], ends: &[usize], params: &Params, next: Option<Size>) {
        let next = next.map_or([0; 4], |size| [0, 0, size.width as i32, size.height as i32]);
        let grouped = params.min_neighbors > 0;
        self.parents.clear();
        self.parents.extend(0..hits.len());
        if grouped {
            self.link(hits, ends);
        }
        self.sum_groups(hits, next);

        let strong = self
            .totals
            .iter()
            .filter(|total| total.hits > params.min_neighbors);
        self.candidates.clear();
        self.candidates.extend(strong.map(GroupSums::group));
        let survives = |group: &&Group| {
            !grouped
                || !self
                    .candidates
                    .iter()
                    .any(|other| !std::ptr::eq(other, *group) && absorbs(other, group))
        };
        let survivors = self.candidates.iter().filter(survives);
        self.objects.clear();
        if params.largest {
            self.objects
                .extend(survivors.min_by_key(|group| Reverse(group.mean[2] * group.mean[3])));
        } else {
            self.objects.extend(survivors);
        }

        // Later hits are smaller, so they only shrink a group. A group under two thirds of the
        // largest one's width cannot absorb it.
        let open = self.totals.iter().filter(|total| total.open);
        let max_open_width = open
            .map(|total| total.group().mean[2])
            .fold(next[2], i32::max);
        self.finished = self
            .objects
            .first()
            .is_some_and(|largest| 3 * max_open_width < 2 * largest.mean[2]);
    }

    /// Unites similar hits. Each level's hits are sorted by row, so only a range of them is
    /// compared.
    fn link(&mut self, hits: &[Hit], ends: &[usize]) {
        for (index, hit) in hits.iter().enumerate() {
            let (mut start, reach) = (index + 1, (hit[2] + hit[3]) / 10);
            for &end in &ends[ends.partition_point(|&end| end <= start)..] {
                let level = &hits[start..end];
                if level
                    .first()
                    .is_some_and(|smaller| !sizes_allow(hit, smaller))
                {
                    break;
                }
                let first = start + level.partition_point(|other| other[1] < hit[1] - reach);
                for other in (first..end).take_while(|&other| hits[other][1] <= hit[1] + reach) {
                    if similar(hit, &hits[other]) {
                        let (a, b) = (self.root(index), self.root(other));
                        self.parents[a.max(b)] = a.min(b);
                    }
                }
                start = end;
            }
        }
    }

    fn root(&mut self, mut index: usize) -> usize {
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        index
    }

    fn sum_groups(&mut self, hits: &[Hit], next: Hit) {
        self.totals.clear();
        self.totals.resize(hits.len(), GroupSums::default());
        for (index, hit) in hits.iter().enumerate() {
            let root = self.root(index);
            let total = &mut self.totals[root];
            total.sums = std::array::from_fn(|i| total.sums[i] + hit[i]);
            total.hits += 1;
            total.open |= sizes_allow(hit, &next);
        }
    }
}

impl GroupSums {
    fn group(&self) -> Group {
        let share = 1.0 / self.hits as f32;
        Group {
            mean: self
                .sums
                .map(|sum| (sum as f32 * share).round_ties_even() as i32),
            hits: self.hits,
        }
    }
}

/// Whether the sizes of two hits are close enough for them to be similar.
fn sizes_allow(hit: &Hit, smaller: &Hit) -> bool {
    5 * (hit[2] - smaller[2]).max(hit[3] - smaller[3]) <= smaller[2] + smaller[3]
}

/// Whether every edge of `hit` is within a fifth of the smaller hit's mean side of the same edge of
/// `smaller`.
fn similar(hit: &Hit, smaller: &Hit) -> bool {
    let [dx, dy, dw, dh] = std::array::from_fn(|i| hit[i] - smaller[i]);
    [dx, dy, dx + dw, dy + dh]
        .iter()
        .all(|difference| 10 * difference.abs() <= smaller[2] + smaller[3])
}

/// Whether `inner` is dropped for lying within a stronger group, which is first grown by a fifth on
/// each side.
fn absorbs(outer: &Group, inner: &Group) -> bool {
    let within = |axis: usize| {
        let (start, len) = (outer.mean[axis], outer.mean[axis + 2]);
        let margin = (len + 2) / 5;
        inner.mean[axis] >= start - margin
            && inner.mean[axis] + inner.mean[axis + 2] <= start + len + margin
    };
    (outer.hits > inner.hits.max(3) || inner.hits < 3) && within(0) && within(1)
}
