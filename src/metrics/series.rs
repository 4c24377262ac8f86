//! Series that are exported for as long as their owner lives.

use std::ops::Deref;

use prometheus::core::{Collector, Metric, MetricVec, MetricVecBuilder};
use prometheus::{Registry, Result};

pub fn registered<C>(registry: &Registry, collector: Result<C>) -> Result<C>
where
    C: Collector + Clone + 'static,
{
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

/// One series of a family. There must be one owner at a time, since dropping it removes the series.
pub struct Series<M> {
    metric: M,
    remove: Box<dyn Fn() + Send + Sync>,
}

impl<M> Series<M> {
    pub fn new<B>(family: &MetricVec<B>, labels: &[&str]) -> Self
    where
        B: MetricVecBuilder<M = M> + 'static,
        M: Metric,
    {
        let metric = family.with_label_values(labels);
        let family = family.clone();
        let labels: Vec<_> = labels.iter().map(|&label| label.to_owned()).collect();
        let remove = Box::new(move || {
            let _ = family.remove_label_values(&labels);
        });
        Self { metric, remove }
    }
}

impl<M> Deref for Series<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.metric
    }
}

impl<M> Drop for Series<M> {
    fn drop(&mut self) {
        (self.remove)();
    }
}
