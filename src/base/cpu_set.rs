use std::fmt;
use std::str::FromStr;

/// Eight times the largest `NR_CPUS` that Linux can be built with.
const CPU_LIMIT: u32 = 1 << 16;

/// A sorted set of CPU numbers, written as in `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuSet(Vec<u32>);

/// Text that is not a list of CPUs.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a CPU or a range of CPUs below {CPU_LIMIT}; write a list such as 0-3,8")]
pub struct CpuSetError(String);

impl CpuSet {
    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    /// The CPUs in rising order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u32> + '_ {
        self.0.iter().copied()
    }

    /// The number of CPUs.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let sorted: std::collections::BTreeSet<u32> = cpus.into_iter().collect();
        Self(sorted.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(list: &str) -> Result<Self, CpuSetError> {
        let parts = list.split(',').map(str::trim).filter(|p| !p.is_empty());
        let ranges = parts.map(|part| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last < CPU_LIMIT => Ok(first..=last),
                _ => Err(CpuSetError(part.to_owned())),
            }
        });
        let ranges: Vec<_> = ranges.collect::<Result<_, _>>()?;
        Ok(ranges.into_iter().flatten().collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_normalized() {
        let cpus: CpuSet = "8, 0-2,3,8\n".parse().unwrap();
        assert_eq!(cpus.to_string(), "0-3,8");
    }

    #[test]
    fn bad_lists_are_refused() {
        for list in ["x", "3-1", "0-4000000000", "-1"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }
}
