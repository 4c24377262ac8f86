use crate::support::{fails, sightd, succeeds};

#[test]
fn prints_its_version() {
    let printed = succeeds(sightd().arg("--version"));
    assert_eq!(
        printed.trim(),
        concat!("sightd ", env!("CARGO_PKG_VERSION"))
    );
}

#[test]
fn refuses_a_misspelt_log_level() {
    let error = fails(sightd().args(["--log", "inof"]));
    assert!(error.contains("inof") && error.contains("debug"), "{error}");
}
