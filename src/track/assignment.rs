//! Linear assignment on a sparse graph, by shortest augmenting paths: the Hungarian method with
//! Dijkstra's search and column potentials, as in Jonker and Volgenant's algorithm.

/// Returns the (row, column) pairs whose sum of gains is the highest.
///
/// A pair whose gain is not positive is never made.
pub fn max_weight_matching(
    rows: usize,
    columns: usize,
    gain: impl Fn(usize, usize) -> f32,
) -> Vec<(usize, usize)> {
    let edges = (0..rows).map(|row| {
        let costs = (0..columns).map(|column| (column, -f64::from(gain(row, column))));
        // Each row also has a dummy column of its own, which stands for leaving it unmatched.
        costs
            .filter(|&(_, cost)| cost < 0.0)
            .chain([(columns + row, 0.0)])
            .collect()
    });
    let mut matching = Matching {
        edges: edges.collect(),
        columns: vec![Column::default(); columns + rows],
    };
    for row in 0..rows {
        matching.augment(row);
    }
    let real_columns = matching.columns[..columns].iter().enumerate();
    real_columns
        .filter_map(|(index, column)| Some((column.matched?.row, index)))
        .collect()
}

struct Matching {
    /// For each row, its possible columns and their costs. Few boxes overlap, so the lists are
    /// short.
    edges: Vec<Vec<(usize, f64)>>,
    columns: Vec<Column>,
}

#[derive(Clone, Copy, Default)]
struct Column {
    matched: Option<Edge>,
    /// The dual variable. With potentials added to the costs, each matched row's column is its
    /// cheapest.
    potential: f64,
    /// The row whose search last reached this column, and the column's index in that search's
    /// paths.
    visit: Option<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Edge {
    row: usize,
    cost: f64,
}

/// The shortest known alternating path to a column. It ends with `edge`.
#[derive(Clone, Copy)]
struct Path {
    column: usize,
    edge: Edge,
    length: f64,
    previous: Option<usize>,
    settled: bool,
}

impl Matching {
    /// Matches a new row, and reassigns earlier rows along the shortest augmenting path.
    fn augment(&mut self, row: usize) {
        let (paths, last) = self.search(row);
        for path in paths.iter().filter(|path| path.settled) {
            self.columns[path.column].potential += paths[last].length - path.length;
        }
        for index in std::iter::successors(Some(last), |&index| paths[index].previous) {
            self.columns[paths[index].column].matched = Some(paths[index].edge);
        }
    }

    /// Dijkstra's search from a row. Returns all paths, and the index of the one that ends at a
    /// free column.
    fn search(&mut self, start: usize) -> (Vec<Path>, usize) {
        let mut paths: Vec<Path> = Vec::new();
        let (mut row, mut base, mut previous) = (start, 0.0, None);
        loop {
            for &(index, cost) in &self.edges[row] {
                let column = &mut self.columns[index];
                let path = Path {
                    column: index,
                    edge: Edge { row, cost },
                    length: base + cost + column.potential,
                    previous,
                    settled: false,
                };
                match column.visit {
                    Some((search, path_index)) if search == start => {
                        if !paths[path_index].settled && path.length < paths[path_index].length {
                            paths[path_index] = path;
                        }
                    }
                    _ => {
                        column.visit = Some((start, paths.len()));
                        paths.push(path);
                    }
                }
            }
            let open = paths.iter_mut().enumerate().filter(|(_, p)| !p.settled);
            let (path_index, nearest) = open
                .min_by(|(_, a), (_, b)| a.length.total_cmp(&b.length))
                .expect("the starting row's dummy column is free");
            nearest.settled = true;
            let column = self.columns[nearest.column];
            let Some(matched) = column.matched else {
                return (paths, path_index);
            };
            base = nearest.length - matched.cost - column.potential;
            (row, previous) = (matched.row, Some(path_index));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best_by_trying_all(gains: &[Vec<f32>], taken: u32) -> f32 {
        let Some((row, rest)) = gains.split_first() else {
            return 0.0;
        };
        let free = (0..row.len()).filter(|column| taken & (1 << column) == 0);
        free.map(|column| row[column] + best_by_trying_all(rest, taken | (1 << column)))
            .fold(best_by_trying_all(rest, taken), f32::max)
    }

    #[test]
    fn equals_the_best_of_all_pairings() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (rows, columns) = (random.usize(..7), random.usize(..7));
            let mut row = || (0..columns).map(|_| random.i8(-5..10).into()).collect();
            let gains: Vec<Vec<f32>> = (0..rows).map(|_| row()).collect();
            let pairs = max_weight_matching(rows, columns, |row, column| gains[row][column]);
            assert!(pairs.iter().all(|&(row, column)| gains[row][column] > 0.0));
            let sum: f32 = pairs.iter().map(|&(row, column)| gains[row][column]).sum();
            assert_eq!(sum, best_by_trying_all(&gains, 0), "{gains:?}");
        }
    }
}
