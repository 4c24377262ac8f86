//! A network's run as a CUDA graph, which takes the host 0.1 ms to launch instead of 3 to 10.
//!
//! ONNX Runtime can capture graphs itself, but only in CUDA's global mode, in which an allocation, a
//! free or a wait on any other thread fails. sightd captures in the thread-local mode, so cameras and
//! decoders go on meanwhile.

use std::mem::MaybeUninit;

use anyhow::Result;
use cudarc::driver::sys::{self, CUgraphNodeType, CUstreamCaptureMode};
use cudarc::driver::{DriverError, result};

use crate::ops::tensor::CudaStream;

/// It must be dropped on a thread whose CUDA context is current, after its last launch has ended.
pub struct Graph {
    stream: sys::CUstream,
    captured: sys::CUgraph,
    /// Null until the graph is instantiated.
    executable: sys::CUgraphExec,
    /// ONNX Runtime ends a run with a host function that frees the pinned buffers that the run copied
    /// from. Every launch reads those buffers again, so the function is called only at the drop.
    host_functions: Vec<sys::CUDA_HOST_NODE_PARAMS>,
}

impl Graph {
    /// Records what `enqueue` puts on `stream`, and runs none of it.
    ///
    /// # Safety
    /// The CUDA stream, and all the memory that the work uses, must outlive the graph.
    pub unsafe fn capture(
        stream: CudaStream,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let stream = stream.handle as sys::CUstream;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the caller vouches for the CUDA stream. The capture is ended whatever `enqueue`
        // returns, and its result belongs to `graph`.
        unsafe {
            result::stream::begin_capture(stream, mode)?;
            let enqueued = enqueue();
            let mut graph = Self {
                stream,
                captured: result::stream::end_capture(stream)?,
                executable: std::ptr::null_mut(),
                host_functions: Vec::new(),
            };
            enqueued?;
            graph.take_host_functions()?;
            sys::cuGraphInstantiateWithFlags(&mut graph.executable, graph.captured, 0).result()?;
            Ok(graph)
        }
    }

    fn take_host_functions(&mut self) -> Result<(), DriverError> {
        let mut count = 0;
        // SAFETY: the graph is alive, `nodes` has room for `count` of its nodes, and each output is
        // read only after a call that succeeded.
        unsafe {
            sys::cuGraphGetNodes(self.captured, std::ptr::null_mut(), &mut count).result()?;
            let mut nodes = vec![std::ptr::null_mut(); count];
            if count > 0 {
                sys::cuGraphGetNodes(self.captured, nodes.as_mut_ptr(), &mut count).result()?;
            }
            for node in nodes {
                let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
                sys::cuGraphNodeGetType(node, &mut kind).result()?;
                if kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST {
                    let mut function = MaybeUninit::uninit();
                    sys::cuGraphHostNodeGetParams(node, function.as_mut_ptr()).result()?;
                    self.host_functions.push(function.assume_init());
                    sys::cuGraphDestroyNode(node).result()?;
                }
            }
        }
        Ok(())
    }

    pub fn launch(&self) -> Result<(), DriverError> {
        // SAFETY: the caller of `capture` vouched for the CUDA stream and the memory.
        unsafe { result::graph::launch(self.executable, self.stream) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both handles are the graph's own, and each host function is called this once.
        // Destroying fails only after a device fault, which a queue reports.
        unsafe {
            if !self.executable.is_null() {
                let _ = result::graph::exec_destroy(self.executable);
            }
            let _ = result::graph::destroy(self.captured);
            for function in &self.host_functions {
                if let Some(call) = function.fn_ {
                    call(function.userData);
                }
            }
        }
    }
}
