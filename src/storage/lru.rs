//! A map that drops its least recently used entries to stay within a total cost.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

pub struct Lru<K, V> {
    capacity: usize,
    cost: usize,
    clock: u64,
    entries: BTreeMap<K, Slot<V>>,
    by_last_use: BTreeMap<u64, K>,
}

struct Slot<V> {
    value: V,
    cost: usize,
    last_use: u64,
}

impl<K: Ord + Copy, V: Clone> Lru<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, cost: 0, clock: 0, entries: BTreeMap::new(), by_last_use: BTreeMap::new() }
    }

    #[cfg(feature = "cluster")]
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&mut self, key: K) -> Option<V> {
        self.last_in(key..=key)
    }

    /// The value of the highest key in `keys`.
    pub fn last_in(&mut self, keys: impl RangeBounds<K>) -> Option<V> {
        let (key, slot) = self.entries.range_mut(keys).next_back()?;
        self.clock += 1;
        self.by_last_use.remove(&slot.last_use);
        self.by_last_use.insert(self.clock, *key);
        slot.last_use = self.clock;
        Some(slot.value.clone())
    }

    /// A value that costs more than the whole capacity is not kept.
    pub fn insert(&mut self, key: K, value: V, cost: usize) {
        self.remove(key..=key);
        if cost > self.capacity {
            return;
        }
        while self.cost + cost > self.capacity
            && let Some((_, &oldest)) = self.by_last_use.first_key_value()
        {
            self.remove(oldest..=oldest);
        }
        self.clock += 1;
        self.cost += cost;
        self.by_last_use.insert(self.clock, key);
        self.entries.insert(key, Slot { value, cost, last_use: self.clock });
    }

    pub fn take(&mut self, key: K) -> Option<V> {
        let value = self.get(key)?;
        self.remove(key..=key);
        Some(value)
    }

    pub fn remove(&mut self, keys: impl RangeBounds<K>) {
        for (_, slot) in self.entries.extract_if(keys, |_, _| true) {
            self.by_last_use.remove(&slot.last_use);
            self.cost -= slot.cost;
        }
    }
}
