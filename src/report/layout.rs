//! Places a graph in columns, inputs to the left, after Sugiyama. Vertices are numbered inputs first.

/// An edge takes this many rows where it passes through a column.
const EDGE_ROOM: f64 = 0.3;
const SWEEPS: usize = 12;

pub struct Layout {
    /// Each vertex has its column and row. After the vertices come the points through which long edges pass.
    pub points: Vec<(usize, f64)>,
    /// Each edge is a list of points, from the input to the user.
    pub edges: Vec<Vec<usize>>,
}

/// Leaves out each edge that a longer path implies. Without this, a toolchain's edges would hide all the others.
pub fn reduce(inputs: &mut [Vec<usize>]) {
    let mut reaches: Vec<Vec<u64>> = Vec::with_capacity(inputs.len());
    for (vertex, inputs) in inputs.iter_mut().enumerate() {
        let mut reach = vec![0; vertex / 64 + 1];
        for &input in inputs.iter() {
            for (all, more) in reach.iter_mut().zip(&reaches[input]) {
                *all |= more;
            }
        }
        inputs.retain(|input| reach[input / 64] >> (input % 64) & 1 == 0);
        for input in inputs.iter() {
            reach[input / 64] |= 1 << (input % 64);
        }
        reaches.push(reach);
    }
}

/// No column has more than `tallest` vertices. With `route`, long edges go around the vertices and not behind them.
pub fn arrange(inputs: &[Vec<usize>], tallest: usize, route: bool) -> Layout {
    let mut points: Vec<_> = columns(inputs, tallest).into_iter().map(|column| (column, 0.0)).collect();
    // All the edges of one input share their route for as long as they can.
    let mut routes: Vec<_> = (0..inputs.len()).map(|input| vec![input]).collect();
    let mut edges = Vec::new();
    for (user, input) in inputs.iter().enumerate().flat_map(|(user, all)| all.iter().map(move |&input| (user, input))) {
        let length = if route { points[user].0 - points[input].0 } else { 1 };
        while routes[input].len() < length {
            points.push((points[input].0 + routes[input].len(), 0.0));
            routes[input].push(points.len() - 1);
        }
        edges.push([&routes[input][..length], &[user]].concat());
    }

    let mut neighbours = [vec![Vec::new(); points.len()], vec![Vec::new(); points.len()]];
    for link in edges.iter().flat_map(|edge| edge.windows(2)) {
        neighbours[0][link[0]].push(link[1]);
        neighbours[1][link[1]].push(link[0]);
    }
    let mut by_column = vec![Vec::new(); points.iter().map(|point| point.0 + 1).max().unwrap_or(0)];
    for (point, &(column, _)) in points.iter().enumerate() {
        by_column[column].push(point);
    }
    for sweep in 0..=SWEEPS {
        by_column.reverse();
        for column in &by_column {
            let ideal_rows = column.iter().map(|&point| match &neighbours[sweep % 2][point][..] {
                [] => (points[point].1, point),
                near => (near.iter().map(|&other| points[other].1).sum::<f64>() / near.len() as f64, point),
            });
            let height = |point| if point < inputs.len() { 1.0 } else { EDGE_ROOM };
            for (row, point) in stack(ideal_rows.collect(), height) {
                points[point].1 = row;
            }
        }
    }
    let top = points.iter().map(|point| point.1).fold(f64::INFINITY, f64::min);
    points.iter_mut().for_each(|point| point.1 -= top);
    Layout { points, edges }
}

/// Each vertex goes as far right as its users let it, so that a source stands beside its build.
fn columns(inputs: &[Vec<usize>], tallest: usize) -> Vec<usize> {
    let mut from_right = vec![0; inputs.len()];
    let mut filled = vec![0; inputs.len() + 1];
    for vertex in (0..inputs.len()).rev() {
        while filled[from_right[vertex]] >= tallest {
            from_right[vertex] += 1;
        }
        filled[from_right[vertex]] += 1;
        for &input in &inputs[vertex] {
            from_right[input] = from_right[input].max(from_right[vertex] + 1);
        }
    }
    let last = from_right.iter().copied().max().unwrap_or(0);
    from_right.into_iter().map(|column| last - column).collect()
}

/// Moves points as little as possible from their ideal rows so that none overlap. This is the pool adjacent violators
/// algorithm: neighbours that would overlap form a pool, which lies at the mean of their ideal rows.
fn stack(mut ideal_rows: Vec<(f64, usize)>, height: impl Fn(usize) -> f64) -> Vec<(f64, usize)> {
    ideal_rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut pools = Vec::<(f64, usize)>::new();
    let mut used = 0.0;
    for (row, point) in &mut ideal_rows {
        let packed = used + height(*point) / 2.0;
        used += height(*point);
        let mut shift = std::mem::replace(row, packed) - packed;
        let mut size = 1;
        while let Some((above, more)) = pools.pop_if(|(above, _)| *above > shift) {
            shift = (above * more as f64 + shift * size as f64) / (more + size) as f64;
            size += more;
        }
        pools.push((shift, size));
    }
    let shifts = pools.into_iter().flat_map(|(shift, size)| std::iter::repeat_n(shift, size));
    ideal_rows.into_iter().zip(shifts).map(|((packed, point), shift)| (packed + shift, point)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn only_implied_edges_are_left_out() {
        let mut inputs = [vec![], vec![0], vec![0], vec![0, 1], vec![0, 1, 2, 3]];
        reduce(&mut inputs);
        assert_eq!(inputs, [vec![], vec![0], vec![0], vec![1], vec![2, 3]]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn edges_point_right_and_no_vertices_overlap(links in prop::collection::btree_set((0..30usize, 0..30usize), 0..90), route: bool) {
            let mut inputs = vec![Vec::new(); 30];
            links.into_iter().filter(|(input, user)| input < user).for_each(|(input, user)| inputs[user].push(input));
            let Layout { points, edges } = arrange(&inputs, 4, route);
            prop_assert!(edges.iter().flat_map(|edge| edge.windows(2)).all(|link| points[link[0]].0 < points[link[1]].0));
            for (nth, a) in points[..30].iter().enumerate() {
                prop_assert!(points[..nth].iter().all(|b| a.0 != b.0 || (a.1 - b.1).abs() > 0.999));
            }
        }
    }
}
