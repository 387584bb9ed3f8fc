//! Places under a cap. One is taken before the work starts, so the cap holds however calls interleave.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Free again once it is dropped.
pub struct Place(#[expect(dead_code, reason = "its holders are counted")] Arc<()>);

#[derive(Default)]
pub struct Places(Mutex<HashMap<String, Weak<()>>>);

impl Places {
    pub fn take(&self, owner: &str, most: usize) -> Option<Place> {
        let mut all = self.0.lock();
        all.retain(|_, taken| taken.strong_count() > 0);
        let taken = all.entry(owner.to_owned()).or_default();
        if taken.strong_count() >= most {
            return None;
        }
        let place = taken.upgrade().unwrap_or_default();
        *taken = Arc::downgrade(&place);
        Some(Place(place))
    }

    pub fn count(&self, owner: &str) -> usize {
        self.0.lock().get(owner).map_or(0, Weak::strong_count)
    }
}
