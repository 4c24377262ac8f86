//! Decoding with NVDEC into CUDA memory.

use gstreamer::{self as gst, prelude::*};
use sightd::internals::backend::cuda::Device;
use sightd::internals::frame::PictureSettings;
use sightd::internals::frame::{Frame, Location};
use sightd::internals::geometry::Size;
use sightd::internals::ingest::{
    Activity, Connection, Decode, Decoder, DecoderLimits, Decoders, Feedback, GopRing, Idle,
    ReadMode, Role, SourceSettings,
};

use crate::clips::Clip;
use crate::decoders::single_session;
use crate::nvdec_stand_in::{device, device_with_decoder};
use crate::reading::{
    end_of, file_settings, frames, in_own_process, open, plane, plane_in, rerun_in_own_process,
    settings,
};

#[test]
fn insisting_on_nvdec_without_a_gpu_is_an_error() {
    let clip = Clip::plain();
    let end = end_of(&SourceSettings {
        decode: Decode::Nvdec,
        ..file_settings(&clip)
    });
    assert_eq!(
        end.to_string(),
        "decode is \"nvdec\", but the back end is not CUDA"
    );
}

/// Encoded by GStreamer, since a GPU host may have no FFmpeg. Colour bars with moving noise.
fn encoded(size: Size) -> Clip {
    let Size { width, height } = size;
    encode(&format!(
        "videotestsrc num-buffers=6 ! video/x-raw,format=I420,width={width},height={height}"
    ))
}

/// The raw video of a pipeline description, with a keyframe every six frames.
fn encode(source: &str) -> Clip {
    let clip = Clip::with_bytes("bars.mp4", b"");
    let pipeline = gst::parse::launch(&format!(
        "{source} ! x264enc speed-preset=ultrafast key-int-max=6 ! mp4mux ! filesink location={}",
        clip.display()
    ))
    .unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    let ends = [gst::MessageType::Eos, gst::MessageType::Error];
    let end = pipeline
        .bus()
        .unwrap()
        .timed_pop_filtered(None, &ends)
        .unwrap();
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(end.type_(), gst::MessageType::Eos, "{end:?}");
    clip
}

/// Reads the frame in the primary context, which fails if the decoder made a context of its own.
#[allow(unsafe_code)]
fn download(device: &Device, frame: &Frame) -> Vec<u8> {
    let Location::Device { address, len } = frame.location() else {
        panic!("the frame is in host memory");
    };
    let context = cudarc::driver::CudaContext::new(device.ordinal() as usize).unwrap();
    context.bind_to_thread().unwrap();
    let mut bytes = vec![0_u8; len];
    // SAFETY: `frame` keeps `len` bytes at `address` alive.
    unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut bytes, address) }.unwrap();
    bytes
}

/// From a file and from a camera, with all of the frames held at once.
fn assert_equal_to_software(device: &Device, size: Size) {
    let clip = encoded(size);
    let server = clip.serve();
    let expected = frames(&open(&file_settings(&clip)), 6);
    for settings in [file_settings(&clip), settings(&server.url(0))] {
        let connection = Connection::open(&settings, Some(device.target()), ReadMode::Offline);
        for (actual, expected) in frames(&connection, 6).iter().zip(&expected) {
            assert_eq!(connection.decoder(), Some(Decoder::Nvdec));
            let (format, bytes) = (actual.frame.format(), download(device, &actual.frame));
            let wanted = expected.frame.format();
            assert_eq!(
                (format.size, format.matrix, format.range),
                (size, wanted.matrix, wanted.range)
            );
            for at in 0..3 {
                assert!(
                    plane_in(&bytes, format, at) == plane(&expected.frame, at),
                    "component {at} of {format:?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_memory_is_in_sightds_context_and_holds_the_picture() {
    assert_equal_to_software(&device(), Size::new(322, 242));
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_each_gpu_gets_its_own_decoder_or_none() {
    // The driver counts its GPUs once, so this takes a process of its own.
    if in_own_process().is_none() {
        let mut again = rerun_in_own_process("");
        again.arg("--ignored").env("CUDASIM_DEVICES", "2");
        return assert!(crate::support::succeeds(&mut again).contains("1 passed"));
    }
    assert_equal_to_software(&device_with_decoder(1), Size::new(64, 48));
    let (clip, other) = (encoded(Size::new(64, 48)), Device::open(0, None).unwrap());
    let connection = Connection::open(
        &file_settings(&clip),
        Some(other.target()),
        ReadMode::Offline,
    );
    assert_eq!(frames(&connection, 1).len(), 1);
    assert_eq!(connection.decoder(), Some(Decoder::Software));
    drop(connection);
    sightd::internals::ingest::wait_for_teardowns();
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_falls_back_to_pinned_memory_for_a_size_that_nvdec_refuses() {
    let device = device();
    let clip = encoded(Size::new(32, 32));
    let server = clip.serve();
    for mut settings in [file_settings(&clip), settings(&server.url(0))] {
        let connection = Connection::open(&settings, Some(device.target()), ReadMode::Offline);
        assert!(matches!(
            frames(&connection, 6)[5].frame.location(),
            Location::Pinned(_)
        ));
        assert_eq!(connection.decoder(), Some(Decoder::Software));
        settings.decode = Decode::Nvdec;
        let insisting = Connection::open(&settings, Some(device.target()), ReadMode::Offline);
        assert!(insisting.next_blocking().is_err());
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_falls_back_to_software_within_one_session_and_loses_no_frame() {
    let device = device();
    let clip = encoded(Size::new(32, 32));
    let server = clip.serve();
    let connection = Connection::open(
        &single_session(&server),
        Some(device.target()),
        ReadMode::Offline,
    );
    assert_eq!(
        clip.positions(&frames(&connection, 8)),
        [0, 1, 2, 3, 4, 5, 0, 1]
    );
    assert_eq!(connection.decoder(), Some(Decoder::Software));
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_decoding_moves_on_and_off_the_gpu_within_one_session() {
    let device = device();
    let clip = encoded(Size::new(64, 48));
    let (server, expected) = (clip.serve(), frames(&open(&file_settings(&clip)), 1));
    let connection = open(&single_session(&server));
    for _ in 0..2 {
        connection.start_decoder(None);
        assert_eq!(clip.positions(&frames(&connection, 1)), [0]);
        connection.start_decoder(Some(device.target()));
        let frame = connection.next_blocking().unwrap().frame;
        assert_eq!(connection.decoder(), Some(Decoder::Nvdec));
        assert!(
            plane_in(&download(&device, &frame), frame.format(), 0) == plane(&expected[0].frame, 0)
        );
    }
    drop(connection);
    sightd::internals::ingest::wait_for_teardowns();
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_gives_a_turned_video_with_its_orientation() {
    let device = device();
    let clip = encoded(Size::new(160, 120)).turned();
    let connection = Connection::open(
        &file_settings(&clip),
        Some(device.target()),
        ReadMode::Offline,
    );
    assert!(
        frames(&connection, 6)
            .iter()
            .all(|each| PictureSettings::default().size_of(&each.frame) == Size::new(120, 160))
    );
}

#[test]
#[ignore = "needs a CUDA device with NVDEC"]
fn cuda_nvdec_crops_1088_rows_to_1080_on_real_hardware() {
    let device = device();
    let factory = gst::ElementFactory::find("nvh264dec").unwrap();
    assert_eq!(factory.plugin_name().as_deref(), Some("nvcodec"));
    assert_equal_to_software(&device, Size::new(1920, 1080));
    // A decoder that is still stopping would crash the process as it exits.
    sightd::internals::ingest::wait_for_teardowns();
}

#[test]
#[ignore = "needs a CUDA device with NVDEC"]
fn cuda_decoders_come_and_go_during_a_graph_capture_on_real_hardware() {
    use sightd::internals::backend::{cuda::Priority, onnx::Graph};
    use sightd::internals::ops::tensor::TensorInterop;

    let (device, clip) = (device(), encoded(Size::new(640, 360)));
    let decode = || {
        let target = Some(device.target());
        let connection = Connection::open(&file_settings(&clip), target, ReadMode::Offline);
        download(&device, &frames(&connection, 6)[5].frame);
        assert_eq!(connection.decoder(), Some(Decoder::Nvdec));
        drop(connection);
        sightd::internals::ingest::wait_for_teardowns();
    };
    let queue = device.queue(Priority::Low).unwrap();
    let stream = queue.cuda_stream().unwrap().unwrap();
    let on_other_thread = || {
        std::thread::scope(|scope| scope.spawn(decode).join().unwrap());
        Ok(())
    };
    // The decoder must be unharmed. Another test's wait for the device can spoil this capture.
    // SAFETY: the graphs are empty, and the queue outlives them.
    #[allow(unsafe_code)]
    unsafe {
        let _ = Graph::capture(stream, on_other_thread);
        Graph::capture(stream, || Ok(())).unwrap();
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_keyframes_are_compared_on_the_device_as_on_the_host() {
    let device = device();
    let part = |pattern: &str| {
        format!(
            "videotestsrc num-buffers=30 pattern={pattern} \
             ! video/x-raw,format=I420,width=322,height=242,framerate=6/1"
        )
    };
    let (first, second) = (part("smpte75"), part("smpte100"));
    let clip = encode(&format!(
        "{first} ! join. {second} ! join. concat name=join"
    ));
    let delivered = |target| {
        let connection = Connection::open(&file_settings(&clip), target, ReadMode::Offline);
        connection.tell(Feedback::Settings {
            idle: Idle::Always,
            priority: 1,
        });
        let mut delivered = Vec::new();
        while let Ok(frame) = connection.next_blocking() {
            delivered.push((frame.time, frame.role == Role::IdleKeyframe));
            connection.tell(Feedback::Analysed(Activity::Empty));
        }
        (delivered, connection.poll().wakes, connection.decoder())
    };
    let (on_device, wakes, decoder) = delivered(Some(device.target()));
    assert_eq!(decoder, Some(Decoder::Nvdec));
    assert_eq!(wakes.get("keyframe"), Some(&1), "{wakes:?}");
    assert!(on_device.len() < 60);
    assert_eq!(on_device, delivered(None).0);
    sightd::internals::ingest::wait_for_teardowns();
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_cameras_take_turns_on_one_decoder_and_each_gets_its_own_picture() {
    let device = device();
    let limits = DecoderLimits {
        max_decoders: Some(1),
        software_threads: None,
    };
    let decoders = Decoders::start(limits, true).unwrap();
    let clips = ["smpte75", "circular", "checkers-8"].map(|pattern| {
        encode(&format!(
            "videotestsrc num-buffers=6 pattern={pattern} \
             ! video/x-raw,format=I420,width=160,height=120,framerate=15/1"
        ))
    });
    let read_own_frames = |clip: &Clip| {
        let own = frames(&open(&file_settings(clip)), 6);
        let own: Vec<_> = own.iter().map(|each| plane(&each.frame, 0)).collect();
        let server = clip.serve();
        let mut settings = settings(&server.url(0));
        settings.decode = Decode::Nvdec;
        let target = Some(device.target());
        let connection = Connection::open_pooled(&settings, target, GopRing::default(), &decoders);
        for _ in 0..20 {
            let frame = connection.next_blocking().unwrap().frame;
            assert!(own.contains(&plane_in(&download(&device, &frame), frame.format(), 0)));
        }
    };
    std::thread::scope(|scope| {
        for clip in &clips {
            scope.spawn(|| read_own_frames(clip));
        }
    });
    let nvdec = decoders.usage_reader()()[0];
    assert_eq!(nvdec.lent + nvdec.free, 1);
    sightd::internals::ingest::wait_for_teardowns();
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_a_camera_that_does_not_fit_goes_to_software_and_returns() {
    let device = device();
    let limits = DecoderLimits {
        max_decoders: Some(1),
        software_threads: None,
    };
    let decoders = Decoders::start(limits, true).unwrap();
    let clip = encode(
        "videotestsrc num-buffers=6 ! video/x-raw,format=I420,width=160,height=120,framerate=4/1",
    );
    let server = clip.serve();
    let open_camera = |number| {
        let (settings, target) = (settings(&server.url(number)), Some(device.target()));
        Connection::open_pooled(&settings, target, GopRing::default(), &decoders)
    };
    let cameras = [0, 1, 2].map(open_camera);
    let has = |camera: &Connection, decoder| camera.decoder() == Some(decoder);
    let in_software = crate::support::wait_for("a camera to go to software", || {
        cameras
            .iter()
            .position(|camera| has(camera, Decoder::Software))
    });
    let camera = cameras.into_iter().nth(in_software).unwrap();
    crate::support::wait_until("it to return", || {
        camera.next_blocking().unwrap();
        has(&camera, Decoder::Nvdec)
    });
    drop(camera);
    sightd::internals::ingest::wait_for_teardowns();
}
