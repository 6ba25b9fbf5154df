//! Rows and call trees against counting each stack by hand, with much recursion.

use std::collections::BTreeMap;

use crate::support::Scratch;
use crate::support::synthetic::{Random, Synthetic};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// For each row: its children and self periods, and the period of each of its chains.
type Rows = BTreeMap<String, (u64, u64, BTreeMap<String, u64>)>;

fn by_hand(stacks: &[(Vec<&str>, u64)], children: bool, from_roots: bool) -> Rows {
    let mut rows = Rows::new();
    for (stack, period) in stacks {
        for name in NAMES.into_iter().filter(|name| stack.contains(name)) {
            let own = stack.last() == Some(&name);
            let is_row = |frame: &&str| *frame == name;
            let mut chain = match (own, from_roots) {
                (false, _) if !children => continue,
                (true, _) => stack.clone(),
                (false, true) => stack[stack.iter().position(is_row).unwrap()..].to_vec(),
                (false, false) => stack[..=stack.iter().rposition(is_row).unwrap()].to_vec(),
            };
            if !from_roots {
                chain.reverse();
            }
            let row = rows.entry(name.into()).or_default();
            row.0 += period;
            row.1 += if own { *period } else { 0 };
            *row.2.entry(chain.join(";")).or_default() += period;
        }
    }
    rows
}

#[test]
fn recursion_counts_once_and_each_chain_has_its_weight() {
    let scratch = Scratch::new();
    for seed in 0..6 {
        let (mut random, mut recording) = (Random(seed), Synthetic::new(&["cycles"]));
        let mut stack = |period| {
            (
                (0..=random.below(6))
                    .map(|_| NAMES[random.below(4)])
                    .collect(),
                period,
            )
        };
        // Periods that add up to 10,000 make shares exact.
        let stacks: Vec<(Vec<&str>, u64)> = (0..100).map(|index| stack(2 * index + 1)).collect();
        stacks
            .iter()
            .for_each(|(stack, period)| _ = recording.stack(0, *period, &stack.join(";")));
        scratch.write("perf.data", recording.file());
        for (children, order) in [
            (true, "caller"),
            (true, "callee"),
            (false, "caller"),
            (false, "callee"),
        ] {
            let flag = if children {
                "--children"
            } else {
                "--no-children"
            };
            let text = scratch.ok(&format!("reperf report -q {flag} -F overhead_children,period,sym -t '|' -g folded,0,{order},period"));
            let (mut rows, mut current) = (Rows::new(), String::new());
            for line in text.lines().filter(|line| !line.is_empty()) {
                if let [share, own, name] = line.split('|').collect::<Vec<_>>()[..] {
                    current = name.trim_start_matches("[k] ").into();
                    let all = share.replace(['.', '%'], "").parse().unwrap();
                    rows.insert(
                        current.clone(),
                        (all, own.parse().unwrap(), BTreeMap::new()),
                    );
                } else {
                    let (period, chain) = line.split_once(' ').unwrap();
                    assert_eq!(
                        rows.get_mut(&current)
                            .unwrap()
                            .2
                            .insert(chain.into(), period.parse().unwrap()),
                        None
                    );
                }
            }
            assert_eq!(
                rows,
                by_hand(&stacks, children, order == "caller"),
                "{seed} {flag} {order}"
            );
        }
    }
}
