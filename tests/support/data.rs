//! Finds the files of the data set.

use std::path::PathBuf;

/// A file of the data set, for tests marked `#[ignore = "needs SIGHTD_TEST_DATA"]`.
pub fn test_data(path: &str) -> PathBuf {
    let root = std::env::var_os("SIGHTD_TEST_DATA").expect("SIGHTD_TEST_DATA is set");
    PathBuf::from(root).join(path)
}
