//! How many cameras each node should have.

use std::cmp::Reverse;

#[derive(Clone, Copy, Debug)]
pub(super) struct NodeCapacity {
    pub capacity: Option<u32>,
    /// The number of cameras that the node has now.
    pub held: usize,
}

/// Divides `cameras` in proportion to capacity, and within it. A node without a capacity has no
/// limit, and the mean weight of the others.
pub(super) fn shares(cameras: usize, nodes: &[NodeCapacity]) -> Vec<usize> {
    let stated = || nodes.iter().filter_map(|node| node.capacity).map(u64::from);
    let (total, count) = (stated().sum::<u64>(), stated().filter(|&c| c > 0).count());
    let mean = total.checked_div(count as u64).unwrap_or(1);
    let weights: Vec<_> = nodes
        .iter()
        .map(|node| node.capacity.map_or(mean, u64::from))
        .collect();
    if cameras as u64 <= weights.iter().sum::<u64>() {
        return apportion(cameras, &weights, nodes);
    }
    let unlimited: Vec<_> = nodes
        .iter()
        .map(|node| node.capacity.is_none().into())
        .collect();
    let rest = apportion(cameras - total as usize, &unlimited, nodes);
    let full =
        |(node, rest): (&NodeCapacity, usize)| node.capacity.map_or(rest, |all| all as usize);
    nodes.iter().zip(rest).map(full).collect()
}

/// The largest remainder method, except that nodes that already have the larger number are rounded
/// up first, so that no camera moves for the sake of rounding.
fn apportion(cameras: usize, weights: &[u64], nodes: &[NodeCapacity]) -> Vec<usize> {
    let total = weights.iter().sum::<u64>().max(1);
    let exact = |node: usize| cameras as u64 * weights[node];
    let mut shares: Vec<_> = (0..nodes.len())
        .map(|node| (exact(node) / total) as usize)
        .collect();
    let mut rounded: Vec<_> = (0..nodes.len())
        .filter(|&node| exact(node) % total > 0)
        .collect();
    rounded.sort_by_key(|&node| Reverse((nodes[node].held > shares[node], exact(node) % total)));
    let left = cameras - shares.iter().sum::<usize>();
    for node in rounded.into_iter().take(left) {
        shares[node] += 1;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(cameras: usize, capacities: &[Option<u32>]) -> Vec<usize> {
        let nodes: Vec<_> = capacities
            .iter()
            .map(|&capacity| NodeCapacity { capacity, held: 0 })
            .collect();
        shares(cameras, &nodes)
    }

    #[test]
    fn shares_follow_capacity_and_stay_within_it() {
        assert_eq!(of(31, &[None; 3]), [11, 10, 10]);
        assert_eq!(of(30, &[Some(100), Some(200), Some(0)]), [10, 20, 0]);
        assert_eq!(of(30, &[Some(10), Some(5)]), [10, 5]);
        assert_eq!(of(30, &[Some(10), Some(30), None]), [5, 15, 10]);
        assert_eq!(of(90, &[Some(10), Some(30), None]), [10, 30, 50]);
        assert_eq!(of(5, &[Some(0), None]), [0, 5]);
        assert_eq!(of(5, &[Some(0)]), [0]);
        assert_eq!(of(5, &[Some(u32::MAX); 2]), [3, 2]);
        assert_eq!(of(5, &[]), [0; 0]);
    }

    #[test]
    fn the_odd_camera_stays_where_it_is() {
        let nodes = [3, 3, 4].map(|held| NodeCapacity {
            capacity: None,
            held,
        });
        assert_eq!(shares(10, &nodes), [3, 3, 4]);
    }
}
