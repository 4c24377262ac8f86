//! What a camera's task needs of a connection. Tests pass in one that they feed by hand.

use crate::frame::GpuTarget;
use crate::ingest::{
    Connection, ConnectionPhase, DecodeReport, DecodedFrame, Decoder, DisconnectReason, Feedback,
    GopRing, Losses, SourceSettings,
};

/// Opens a connection without blocking. A failure comes out of [`FrameSource::next`].
pub type Connect<S> = Box<dyn Fn(&SourceSettings, Option<GpuTarget>, GopRing) -> S + Send>;

/// One connection to a camera or a file. Dropping it disconnects. The methods are those of
/// [`Connection`].
pub trait FrameSource: Send + Sync + 'static {
    /// Must be cancel-safe.
    fn next(&self) -> impl Future<Output = Result<DecodedFrame, DisconnectReason>> + Send;

    fn poll(&self) -> DecodeReport;

    fn tell(&self, feedback: Feedback);

    fn stop_decoder(&self);

    fn start_decoder(&self, target: Option<GpuTarget>);

    fn take_losses(&self) -> Losses;

    fn phase(&self) -> ConnectionPhase;

    fn decoder(&self) -> Option<Decoder>;
}

impl FrameSource for Connection {
    async fn next(&self) -> Result<DecodedFrame, DisconnectReason> {
        Connection::next(self).await
    }

    fn poll(&self) -> DecodeReport {
        Connection::poll(self)
    }

    fn tell(&self, feedback: Feedback) {
        Connection::tell(self, feedback);
    }

    fn stop_decoder(&self) {
        Connection::stop_decoder(self);
    }

    fn start_decoder(&self, target: Option<GpuTarget>) {
        Connection::start_decoder(self, target);
    }

    fn take_losses(&self) -> Losses {
        Connection::take_losses(self)
    }

    fn phase(&self) -> ConnectionPhase {
        Connection::phase(self)
    }

    fn decoder(&self) -> Option<Decoder> {
        Connection::decoder(self)
    }
}
