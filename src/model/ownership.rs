//! Which node of a cluster should own each region. Every node works it out alike.

use std::collections::BTreeMap;

/// Deals regions evenly over `nodes`, and moves as few as that allows. `owners` has each region's
/// owner now, and the result its next. With no node to take them, they all stay.
pub fn deal<'a, N: Ord + ?Sized>(owners: &[Option<&'a N>], nodes: &[&'a N]) -> Vec<Option<&'a N>> {
    if nodes.is_empty() {
        return owners.to_vec();
    }
    let mut owned: BTreeMap<_, usize> = nodes.iter().map(|node| (*node, 0)).collect();
    for owner in owners.iter().flatten() {
        owned.entry(owner).and_modify(|count| *count += 1);
    }
    // The odd regions go to those that have the most already.
    let mut by_load = nodes.to_vec();
    by_load.sort_by_key(|node| (std::cmp::Reverse(owned[node]), *node));
    let (each, odd) = (owners.len() / nodes.len(), owners.len() % nodes.len());
    let quota = |(rank, node)| (node, each + usize::from(rank < odd));
    let mut room: BTreeMap<_, _> = by_load.into_iter().enumerate().map(quota).collect();

    let mut keeps = |owner: &&'a N| {
        room.get_mut(owner).filter(|room| **room > 0).map(|room| *room -= 1).is_some()
    };
    let kept: Vec<_> = owners.iter().map(|owner| owner.filter(&mut keeps)).collect();
    let mut takers = room.into_iter().flat_map(|(node, room)| std::iter::repeat_n(node, room));
    kept.into_iter().map(|owner| owner.or_else(|| takers.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [u8; 6] = [0, 1, 2, 3, 4, 5];

    #[test]
    fn regions_even_out_whichever_node_moves_first_and_then_stay() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let nodes: Vec<_> = NAMES[..random.usize(1..6)].iter().collect();
            let mut owners: Vec<_> =
                (0..random.usize(1..20)).map(|_| NAMES.get(random.usize(..8))).collect();
            let (regions, mut releases) = (owners.len(), 0);
            loop {
                let next = deal(&owners, &nodes);
                let due = (0..regions).filter(|region| owners[*region] != next[*region]);
                let Some(region) = random.choice(due.collect::<Vec<_>>()) else { break };
                // An owner lets go first, and the plan is made again before anyone claims.
                releases += usize::from(owners[region].is_some());
                owners[region] = next[region].filter(|_| owners[region].is_none());
                assert!(releases <= regions, "seed {seed} does not settle");
            }
            for node in &nodes {
                let count = owners.iter().filter(|owner| **owner == Some(node)).count();
                assert!(count.abs_diff(regions / nodes.len()) <= 1, "seed {seed}");
            }
            assert!(owners.iter().all(|owner| owner.is_some_and(|node| nodes.contains(&node))));
        }
    }

    #[test]
    fn a_new_node_takes_only_its_share() {
        let before = ["a", "b", "a", "b", "a", "b"].map(Some);
        let after = ["a", "b", "a", "b", "c", "c"].map(Some);
        assert_eq!(deal(&before, &["a", "b", "c"]), after);
        assert_eq!(deal(&before, &[]), before);
    }
}
