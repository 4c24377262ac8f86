//! Optimal assignment, by shortest augmenting paths.

/// Pairs rows with columns so that the sum of their gains is greatest.
///
/// A pair whose gain is not above zero is never made.
pub fn best_pairs(
    rows: usize,
    columns: usize,
    gain: impl Fn(usize, usize) -> f32,
) -> Vec<(usize, usize)> {
    let edges = (0..rows).map(|row| {
        let costs = (0..columns).map(|column| (column, -f64::from(gain(row, column))));
        // Each row has a column of its own, which stands for staying single.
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
        matching.add(row);
    }
    let held = matching.columns[..columns].iter().enumerate();
    held.filter_map(|(index, column)| Some((column.holder?.row, index)))
        .collect()
}

struct Matching {
    /// For each row, the columns that it may take and their costs. Few boxes overlap, so they are few.
    edges: Vec<Vec<(usize, f64)>>,
    columns: Vec<Column>,
}

#[derive(Clone, Copy, Default)]
struct Column {
    holder: Option<Claim>,
    /// Added to a cost, it makes each row's own column its cheapest.
    price: f64,
    /// The row whose search last came by, and the column's place among that search's paths.
    visit: Option<(usize, usize)>,
}

#[derive(Clone, Copy)]
struct Claim {
    row: usize,
    cost: f64,
}

/// The cheapest known way to free a column for a claim.
#[derive(Clone, Copy)]
struct Path {
    column: usize,
    claim: Claim,
    length: f64,
    previous: Option<usize>,
    settled: bool,
}

impl Matching {
    /// Gives a row a column, moving earlier rows along the cheapest chain that ends at a free one.
    fn add(&mut self, row: usize) {
        let (paths, last) = self.search(row);
        for path in paths.iter().filter(|path| path.settled) {
            self.columns[path.column].price += paths[last].length - path.length;
        }
        for index in std::iter::successors(Some(last), |&index| paths[index].previous) {
            self.columns[paths[index].column].holder = Some(paths[index].claim);
        }
    }

    /// Dijkstra's search from a row. Returns the paths, and the one that ends at a free column.
    fn search(&mut self, start: usize) -> (Vec<Path>, usize) {
        let mut paths: Vec<Path> = Vec::new();
        let (mut row, mut base, mut previous) = (start, 0.0, None);
        loop {
            for &(index, cost) in &self.edges[row] {
                let column = &mut self.columns[index];
                let path = Path {
                    column: index,
                    claim: Claim { row, cost },
                    length: base + cost + column.price,
                    previous,
                    settled: false,
                };
                match column.visit {
                    Some((search, place)) if search == start => {
                        if !paths[place].settled && path.length < paths[place].length {
                            paths[place] = path;
                        }
                    }
                    _ => {
                        column.visit = Some((start, paths.len()));
                        paths.push(path);
                    }
                }
            }
            let open = paths.iter_mut().enumerate().filter(|(_, p)| !p.settled);
            let (place, nearest) = open
                .min_by(|(_, a), (_, b)| a.length.total_cmp(&b.length))
                .expect("the starting row's own column is free");
            nearest.settled = true;
            let column = self.columns[nearest.column];
            let Some(holder) = column.holder else {
                return (paths, place);
            };
            base = nearest.length - holder.cost - column.price;
            (row, previous) = (holder.row, Some(place));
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
            let pairs = best_pairs(rows, columns, |row, column| gains[row][column]);
            assert!(pairs.iter().all(|&(row, column)| gains[row][column] > 0.0));
            let sum: f32 = pairs.iter().map(|&(row, column)| gains[row][column]).sum();
            assert_eq!(sum, best_by_trying_all(&gains, 0), "{gains:?}");
        }
    }
}
