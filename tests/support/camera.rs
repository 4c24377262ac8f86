//! A real RTSP server on loopback, from gstreamer-rtsp-server.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use gstreamer as gst;
use gstreamer::glib;
use gstreamer_rtsp_server::{RTSPFilterResult, RTSPMediaFactory, RTSPServer, prelude::*};

pub const FRAMES_PER_SECOND: u32 = 15;
pub const H264: &str = "x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max=15 \
                        ! rtph264pay name=pay0 config-interval=-1";

/// A pipeline description for a white ball that moves over a grey background, in I420.
pub fn ball(width: u32, height: u32) -> String {
    format!(
        "videotestsrc is-live=true pattern=ball background-color=0xff404040 \
         ! video/x-raw,format=I420,width={width},height={height},framerate={FRAMES_PER_SECOND}/1"
    )
}

/// An RTSP camera. Dropping it closes every session, as a reboot does.
pub struct Camera {
    server: RTSPServer,
    /// The main context of the thread that serves all clients, once a client has connected.
    serving: Arc<Mutex<Option<glib::MainContext>>>,
    main_loop: glib::MainLoop,
    listener: glib::Source,
    thread: Option<JoinHandle<()>>,
}

impl Camera {
    /// A moving ball in H.264.
    pub fn start(width: u32, height: u32) -> Self {
        Self::launch(&format!("{} ! {H264}", ball(width, height)))
    }

    /// Serves a pipeline whose payloaders are named `pay0`, `pay1` and so on.
    pub fn launch(description: &str) -> Self {
        Self::launch_with(description, |_, _| {})
    }

    /// `configure` runs before the server listens, to choose a port or ask for a password.
    pub fn launch_with(
        description: &str,
        configure: impl FnOnce(&RTSPServer, &RTSPMediaFactory),
    ) -> Self {
        gst::init().unwrap();
        let (server, factory) = (RTSPServer::new(), RTSPMediaFactory::new());
        server.set_address("127.0.0.1");
        server.set_service("0");
        factory.set_launch(&format!("( {description} )"));
        configure(&server, &factory);
        let serving = Arc::<Mutex<_>>::default();
        let noted = serving.clone();
        server.connect_client_connected(move |_, client| {
            let noted = noted.clone();
            client.connect_options_request(move |_, _| {
                *noted.lock().unwrap() = glib::main_current_source().and_then(|s| s.context());
            });
        });
        server
            .mount_points()
            .unwrap()
            .add_factory("/video", factory);

        let context = glib::MainContext::new();
        let listener = server.attach(Some(&context)).unwrap();
        let main_loop = glib::MainLoop::new(Some(&context), false);
        let running = main_loop.clone();
        Self {
            server,
            serving,
            main_loop,
            listener: context.find_source_by_id(&listener).unwrap(),
            thread: Some(std::thread::spawn(move || running.run())),
        }
    }

    pub fn port(&self) -> u16 {
        self.server.bound_port().try_into().unwrap()
    }

    pub fn url(&self) -> String {
        format!("rtsp://127.0.0.1:{}/video", self.port())
    }

    /// Closes the clients on their own thread. A client that is closed from another may read
    /// forever.
    fn close_clients(&self) {
        let serving = self.serving.lock().unwrap().take();
        let Some(serving) = serving.filter(|_| !self.server.client_filter(None).is_empty()) else {
            return;
        };
        let (server, (done, is_done)) = (self.server.clone(), mpsc::channel());
        serving.invoke(move || {
            server.client_filter(Some(&mut |_, _| RTSPFilterResult::Remove));
            let _ = done.send(());
        });
        // The thread ends with its last client, which may just have left.
        let _ = is_done.recv_timeout(Duration::from_secs(1));
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        self.listener.destroy();
        self.close_clients();
        if let Some(sessions) = self.server.session_pool() {
            sessions.filter(Some(&mut |_, _| RTSPFilterResult::Remove));
        }
        // Quit from inside the loop, since a loop that has not started yet would miss the call.
        let main_loop = self.main_loop.clone();
        glib::idle_source_new(None, glib::Priority::DEFAULT, move || {
            main_loop.quit();
            glib::ControlFlow::Break
        })
        .attach(Some(&self.main_loop.context()));
        if let Some(thread) = self.thread.take() {
            thread.join().unwrap();
        }
    }
}
