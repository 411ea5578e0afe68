//! The methods that wait for the JVM to name them.

use memsampler_facts::runtime::RuntimeFact;

const MAX_WAITING: usize = 1 << 16;

pub(crate) struct PendingNames<T> {
    pub methods: Vec<T>,
    has_warned: bool,
}

impl<T> Default for PendingNames<T> {
    fn default() -> Self {
        Self { methods: Vec::new(), has_warned: false }
    }
}

impl<T> PendingNames<T> {
    /// Adds a method, and gives a warning for the first one that does not fit.
    pub fn add(&mut self, method: T) -> Option<RuntimeFact> {
        if self.methods.len() < MAX_WAITING {
            self.methods.push(method);
            return None;
        }
        (!std::mem::replace(&mut self.has_warned, true)).then(|| {
            RuntimeFact::Warning(format!(
                "some Java frames have no names: over {MAX_WAITING} methods were waiting for the JVM's perf map; leave \
                 --rundown on, or record for a shorter time"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_warns_once() {
        let mut pending = PendingNames::default();
        assert_eq!((0..MAX_WAITING + 9).filter_map(|method| pending.add(method)).count(), 1);
        assert_eq!(pending.methods.len(), MAX_WAITING);
    }
}
