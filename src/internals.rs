//! What the tests in tests/ use of the private modules. This is no API: it is compiled only for
//! those tests, so that an ordinary build reports the code that sightd itself does not use.

macro_rules! export {
    ($($module:ident),*) => {$(
        pub mod $module {
            pub use crate::$module::*;
        }
    )*};
}

export!(
    analysis,
    annotate,
    backend,
    daemon,
    engine,
    frame,
    geometry,
    health,
    infer,
    ingest,
    libraries,
    model,
    object,
    ops,
    rtsp_server,
    secret
);
