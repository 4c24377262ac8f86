//! Compiles the kernels with NVRTC. A file that is specialised by defines gives each a default, so
//! that it compiles alone.

use rayon::prelude::*;
use sightd::internals::backend::cuda::Compiler;

#[test]
#[ignore = "needs NVRTC"]
fn every_cuda_kernel_compiles_for_every_architecture() {
    let files = std::fs::read_dir("kernels")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let sources: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|end| end == "cu"))
        .collect();
    assert!(!sources.is_empty());
    sources.par_iter().for_each(|path| {
        let text = std::fs::read_to_string(path).unwrap();
        for architecture in [75, 86, 90, 120] {
            match Compiler::new(architecture, None).unwrap().compile(
                &path.to_string_lossy(),
                &text,
                &[],
            ) {
                Ok(code) => assert!(!code.is_empty()),
                Err(error) => panic!("for sm_{architecture}: {error}"),
            }
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn compiled_cuda_code_is_cached_and_a_damaged_entry_is_replaced() {
    let cache = tempfile::tempdir().unwrap();
    let compiler = Compiler::new(75, Some(cache.path())).unwrap();
    let compile = || {
        compiler
            .compile("one.cu", "extern \"C\" __global__ void one() {}", &[])
            .unwrap()
    };
    let code = compile();
    let entry = std::fs::read_dir(cache.path().join("kernels"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let written = || std::fs::metadata(&entry).unwrap().modified().unwrap();

    let first = written();
    assert_eq!(compile(), code);
    assert_eq!(written(), first);

    let whole = std::fs::read(&entry).unwrap();
    std::fs::write(&entry, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(compile(), code);
    assert_eq!(std::fs::read(&entry).unwrap(), whole);
}
