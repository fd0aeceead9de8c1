//! How a node stands in its cluster, for health checks and metrics. Nothing here asks etcd.

use super::Cluster;
use super::records::Status;

impl Cluster {
    pub fn unserved_regions(&self) -> usize {
        let chart = self.chart.borrow();
        chart.etcd.standing().filter(|name| chart.status(name) != Some(&Status::Serving)).count()
    }

    pub fn is_handing_over(&self) -> bool {
        self.duties.lock().is_none()
    }
}
