//! Networks in ONNX Runtime, for both back ends.
//!
//! A session serves one batch size and one input size. cuDNN plans its convolutions again whenever
//! a session's shapes change, and a captured CUDA graph replays copies from memory that a run of
//! another shape would reuse.
#![allow(unsafe_code)]

mod batch_check;
mod binding;
mod graph;
mod library;
mod node_placement;
mod provider;
mod tensorrt;
mod text;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ort::session::builder::SessionBuilder;
use ort::session::{IoBinding, RunOptions, Session};

use super::cpu::Cpu;
use crate::geometry::Size;
use crate::model::network::{ImageGraph, InputSpec, TrialOutput};
use crate::ops::stage::{Stage, StageTimer};
use crate::ops::tensor::{CudaStream, Tensor, TensorInterop};
use crate::ops::{self, Error};
use binding::{OutputSpec, Tensors};
pub use graph::Graph;
pub use library::check;
use node_placement::NodePlacement;
use provider::Layout;
pub use provider::Provider;
use tensorrt::EngineCache;
pub use text::TextSession;

/// The first runs allocate, which a CUDA graph cannot capture.
const WARM_UP_RUNS: usize = 3;
/// A capture takes milliseconds, and is spoilt if another thread waits for the whole device just then.
const CAPTURE_ATTEMPTS: u32 = 3;
/// Smaller batches run only while the GPU has time to spare, so compiling fused kernels is not worth it.
const MIN_FUSED_BATCH: usize = 8;

/// A network, and where it is to run.
pub struct SessionFactory {
    network: ImageGraph,
    provider: Provider,
    /// Where TensorRT's engines are kept.
    cache: Option<PathBuf>,
}

/// What a trial run on a test pattern showed about the network.
pub struct TrialRun {
    input_size: Size,
    outputs: Vec<OutputSpec>,
    /// The first image's part of each output.
    pub values: Vec<TrialOutput>,
    /// How many more captures may fail before the network runs without CUDA graphs.
    capture_attempts: u32,
    /// For large batches.
    fastest_layout: Layout,
    /// The trial's own session and its batch size, until a runner takes it over.
    session: Option<(usize, Session)>,
}

/// A session with its tensors. It must only be run with the queue that it was made with.
pub struct Runner<Q: TensorInterop> {
    // These three point into the tensors, so they are dropped first.
    graph: Option<Graph>,
    binding: IoBinding,
    session: Session,
    options: RunOptions,
    stream: Option<CudaStream>,
    tensors: Tensors<Q>,
    /// What is bound instead, for the CPU provider on the CUDA back end.
    on_host: Option<Tensors<Cpu>>,
}

impl SessionFactory {
    /// `provider` defaults to the queue's own. TensorRT's engines are kept under `cache`.
    pub fn new(
        queue: &impl TensorInterop,
        network: ImageGraph,
        provider: Option<Provider>,
        cache: Option<&Path>,
    ) -> Result<Self> {
        let provider = Provider::choose(provider, queue.cuda_stream()?.is_some())?;
        Ok(Self {
            network: if provider == Provider::Cpu {
                network
            } else {
                network.for_gpu()
            },
            provider,
            cache: cache.map(Path::to_owned),
        })
    }

    pub fn provider(&self) -> Provider {
        self.provider
    }

    pub fn fixed_batch(&self) -> Option<usize> {
        self.network.fixed_batch()
    }

    /// Makes the batch size of a network that was exported for one image dynamic, if that does not
    /// change its results. A GPU runs a small network several times faster in batches.
    pub fn allow_batches(&mut self, input_size: Size) {
        let Some(dynamic) = self.network.with_dynamic_batch() else {
            return;
        };
        match batch_check::check(&self.network, &dynamic, input_size) {
            Ok(()) => self.network = dynamic,
            Err(error) => {
                tracing::debug!("the batch size cannot be made dynamic: {error:#}");
                tracing::warn!(
                    file = %self.network.file().display(),
                    "the network takes one image at a time, which is slow on a GPU; export it with \
                     a dynamic batch size"
                );
            }
        }
    }

    /// Runs the network once on a test pattern, and refuses it if a GPU provider leaves real work
    /// to the CPU.
    pub fn trial<Q: TensorInterop>(&self, queue: &Q, input_size: Size) -> Result<TrialRun> {
        let batch = self.network.fixed_batch().unwrap_or(1);
        let mut inputs = self.network.inputs(batch, input_size)?;
        // A network that divides by the image's own deviation would give NaN for a blank one.
        inputs[0].fill_pattern = vec![0.25, 0.5, 0.75, 0.5, 0.375];
        self.compile(queue, &inputs, |engines| {
            let mut builder = self.builder(queue, &inputs, engines, Layout::ChannelsFirst)?;
            let folder = (self.provider != Provider::Cpu)
                .then(tempfile::tempdir)
                .transpose()?;
            if let Some(folder) = &folder {
                builder = builder
                    .with_profiling(folder.path().join("profile"))
                    .map_err(ort::Error::<()>::from)?;
            }
            let mut session = self.commit(builder)?;
            let (outputs, mut items) = run_once(&self.network, &mut session, &inputs)?;
            let (mut can_capture_graph, mut fastest_layout) = (false, Layout::ChannelsFirst);
            if folder.is_some() {
                let placement = NodePlacement::parse(&std::fs::read(session.end_profiling()?)?)?;
                placement.require_gpu()?;
                can_capture_graph = self.provider == Provider::Cuda
                    && placement.can_capture_graph()
                    && self.network.has_static_shapes();
                if self.provider == Provider::Cuda && placement.has_fp16_convolutions() {
                    fastest_layout = Layout::ChannelsLast;
                }
            }
            Ok(TrialRun {
                input_size,
                outputs,
                values: items.swap_remove(0),
                capture_attempts: if can_capture_graph {
                    CAPTURE_ATTEMPTS
                } else {
                    0
                },
                fastest_layout,
                session: Some((batch, session)),
            })
        })
    }

    /// A runner for batches of `batch`, warmed up.
    pub fn runner<Q: TensorInterop + StageTimer>(
        &self,
        queue: &mut Q,
        trial: &mut TrialRun,
        batch: usize,
    ) -> Result<Runner<Q>> {
        let layout = match batch {
            MIN_FUSED_BATCH.. => trial.fastest_layout,
            _ => Layout::ChannelsFirst,
        };
        if layout == Layout::ChannelsLast {
            // The trial's session has the other layout.
            trial.session = None;
            match self.new_runner(queue, trial, batch, layout) {
                Ok(runner) => return Ok(runner),
                Err(error) => tracing::warn!("the network runs without fused kernels: {error:#}"),
            }
            trial.fastest_layout = Layout::ChannelsFirst;
        }
        self.new_runner(queue, trial, batch, Layout::ChannelsFirst)
    }

    fn new_runner<Q: TensorInterop + StageTimer>(
        &self,
        queue: &mut Q,
        trial: &mut TrialRun,
        batch: usize,
        layout: Layout,
    ) -> Result<Runner<Q>> {
        let inputs = self.network.inputs(batch, trial.input_size)?;
        let mut tensors = Tensors::new(queue, &inputs, &trial.outputs)?;
        queue.wait()?;
        let (stream, mut host) = (queue.cuda_stream()?, Cpu::default());
        let is_on_host = stream.is_some() && self.provider == Provider::Cpu;
        let mut on_host = is_on_host
            .then(|| Tensors::new(&mut host, &inputs, &trial.outputs))
            .transpose()?;

        let (binding, mut session) = self.compile(queue, &inputs, |engines| {
            let mut session = match trial.session.take_if(|(size, _)| *size == batch) {
                Some((_, session)) => session,
                None => self.commit(self.builder(queue, &inputs, engines, layout)?)?,
            };
            // SAFETY: the runner owns the tensors, drops them last, and is borrowed whole by a run.
            let binding = unsafe {
                match &mut on_host {
                    Some(tensors) => tensors.bind(&host, &session, &inputs, &trial.outputs),
                    None => tensors.bind(queue, &session, &inputs, &trial.outputs),
                }
            }?;
            if self.provider != Provider::Cpu {
                for _ in 0..WARM_UP_RUNS {
                    session.run_binding(&binding).context("it fails to run")?;
                }
            }
            Ok((binding, session))
        })?;
        // The queue's one wait covers the network too.
        let mut options = RunOptions::new()?;
        options.disable_device_sync()?;
        let mut graph = None;
        if let Some(stream) = stream.filter(|_| trial.capture_attempts > 0) {
            let enqueue = || {
                Ok(session
                    .run_binding_with_options(&binding, &options)
                    .map(drop)?)
            };
            // SAFETY: the runner drops the graph before its session and tensors, and launches it only
            // with this queue.
            match unsafe { Graph::capture(stream, enqueue) } {
                Ok(captured) => graph = Some(captured),
                Err(error) => {
                    trial.capture_attempts -= 1;
                    if trial.capture_attempts == 0 {
                        tracing::warn!("the network runs without a CUDA graph: {error:#}");
                    }
                    // A run that was cut short can leave its error in the session.
                    drop((binding, session));
                    return self.new_runner(queue, trial, batch, layout);
                }
            }
        }
        tracing::debug!(batch, canvas = %trial.input_size, graph = graph.is_some(), ?layout, "a network's session is ready");
        Ok(Runner {
            graph,
            binding,
            session,
            options,
            stream,
            tensors,
            on_host,
        })
    }

    /// Calls `build`, which makes a session and runs it, outside the deadline for a batch.
    fn compile<Q: TensorInterop, T>(
        &self,
        queue: &Q,
        inputs: &[InputSpec],
        mut build: impl FnMut(Option<&EngineCache>) -> Result<T>,
    ) -> Result<T> {
        queue.while_compiling(|| match &self.cache {
            Some(cache) if self.provider == Provider::Tensorrt => {
                let engines = EngineCache::new(cache, self.network.file(), inputs)?;
                engines.rebuild_once(|| build(Some(&engines)))
            }
            _ => build(None),
        })
    }

    fn builder<Q: TensorInterop>(
        &self,
        queue: &Q,
        inputs: &[InputSpec],
        engines: Option<&EngineCache>,
        layout: Layout,
    ) -> Result<SessionBuilder> {
        let builder = provider::builder(inputs)?;
        let Some(stream) = queue
            .cuda_stream()?
            .filter(|_| self.provider != Provider::Cpu)
        else {
            return Ok(provider::on_cpu(builder)?);
        };
        let tensorrt = (self.provider == Provider::Tensorrt).then(|| tensorrt::options(engines));
        // SAFETY: a session only runs while this queue is borrowed: here, or in `Runner::run`,
        // which checks that it is the same one.
        unsafe { provider::on_gpu(builder, stream, tensorrt.transpose()?, layout) }
    }

    fn commit(&self, builder: SessionBuilder) -> Result<Session> {
        provider::commit(builder, self.network.session_source()?)
    }
}

/// Runs `session` on `inputs` in host memory. Returns its outputs' specs, and each image's outputs.
fn run_once(
    network: &ImageGraph,
    session: &mut Session,
    inputs: &[InputSpec],
) -> Result<(Vec<OutputSpec>, Vec<Vec<TrialOutput>>)> {
    let mut host = Cpu::default();
    let mut tensors = Tensors::new(&mut host, inputs, &[])?;
    // SAFETY: the binding is dropped first, and the tensors are not touched meanwhile.
    let mut binding = unsafe { tensors.bind(&host, session, inputs, &[]) }?;
    for name in network.outputs() {
        binding.bind_output_to_device(name, &Default::default())?;
    }
    let values = session.run_binding(&binding).context("it fails to run")?;
    let batch = inputs[0].shape[0];
    let (mut specs, mut items) = (Vec::new(), Vec::from_iter((0..batch).map(|_| Vec::new())));
    for name in network.outputs() {
        let value = &values[name.as_str()];
        let spec = OutputSpec::of(name, value, batch, network.kind())?;
        for (index, item) in items.iter_mut().enumerate() {
            item.push(spec.item(value, index)?);
        }
        specs.push(spec);
    }
    Ok((specs, items))
}

impl<Q: TensorInterop + StageTimer> Runner<Q> {
    pub fn batch(&self) -> usize {
        self.tensors.inputs[0].batch()
    }

    /// Lets `fill` write the images, queues the network, and returns the outputs that it will write.
    ///
    /// Only the CPU provider on the CUDA back end waits for the queue, to fetch the images.
    pub fn run(
        &mut self,
        queue: &mut Q,
        fill: impl FnOnce(&mut Q, &mut Tensor<Q>) -> ops::Result<()>,
    ) -> ops::Result<&[Tensor<Q>]> {
        ops::require(queue.cuda_stream()? == self.stream, || {
            "a network was given another's queue".into()
        })?;
        let images = &mut self.tensors.inputs[0];
        fill(queue, images)?;
        if let Some(host) = &mut self.on_host {
            let readback = queue.read(&images.bytes, images.bytes.capacity())?;
            queue.wait()?;
            host.inputs[0].bytes.copy_from_slice(queue.fetch(&readback));
            queue.begin_stage(Stage::Network)?;
        }
        if let Some(graph) = &self.graph {
            graph.launch()?;
        } else if let Err(error) = self
            .session
            .run_binding_with_options(&self.binding, &self.options)
        {
            // A fault of the device shows here, and is fatal. Any other error affects only this
            // batch.
            queue.wait()?;
            return Err(Error::Refused(format!("the network failed: {error}")));
        }
        let on_host = self.on_host.iter().flat_map(|host| &host.outputs);
        for (output, computed) in self.tensors.outputs.iter_mut().zip(on_host) {
            queue.write(&mut output.bytes, &computed.bytes)?;
        }
        Ok(&self.tensors.outputs)
    }
}
