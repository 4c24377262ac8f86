//! Follows the requests and responses of one RTSP connection. It logs in, and knows why the
//! connection failed, which rtspsrc's own errors do not say.

use std::time::Duration;

use gstreamer_rtsp::{RTSPHeaderField as Header, RTSPMethod as Method};
use gstreamer_sdp::SDPMessageRef;

use super::extension::Message;
use super::sdp::{self, Selection};
use crate::source::address::CameraUrl;
use crate::source::auth::Authenticator;
use crate::source::disconnect::DisconnectReason;
use crate::source::settings::{CameraSettings, Transport};
use crate::source::status::Status;

pub(super) const UNSUPPORTED_TRANSPORT: u16 = 461;
/// RFC 2326, section 12.37.
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Failure {
    /// No request was sent to this address.
    NoConnection(CameraUrl),
    /// The other transport may work.
    Transport(DisconnectReason),
    Final(DisconnectReason),
}

pub(super) struct Exchange {
    /// Where the requests go, which a redirect changes.
    url: CameraUrl,
    transport: Transport,
    authenticator: Authenticator,
    /// The latest request, and its response once that has arrived.
    request: Option<Method>,
    status: Option<Status>,
    is_playing: bool,
    keep_alive_method: Method,
    pub session_timeout: Duration,
    pub selection: Option<Selection>,
    /// The sender that the answer to SETUP names.
    pub ssrc: Option<u32>,
}

impl Exchange {
    pub fn new(settings: &CameraSettings, transport: Transport) -> Result<Self, DisconnectReason> {
        Ok(Self {
            url: settings.url.clone(),
            transport,
            authenticator: Authenticator::new(settings)?,
            request: None,
            status: None,
            is_playing: false,
            keep_alive_method: Method::OPTIONS,
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            selection: None,
            ssrc: None,
        })
    }

    pub fn before_request(&mut self, request: &mut Message) {
        let mut method = request.request_line().0;
        // rtspsrc's GET_PARAMETER is the only request that it can be asked to send.
        if method == Method::GET_PARAMETER || (self.is_playing && method == Method::OPTIONS) {
            request.make_empty_request(self.keep_alive_method);
            method = Method::GET_PARAMETER;
        }
        if method == Method::SETUP
            && self
                .selection
                .as_ref()
                .is_some_and(|video| video.hides_savp)
        {
            let transport = request
                .text(Header::Transport)
                .replace("RTP/AVP", "RTP/SAVP");
            request.set_header(Header::Transport, Some(transport.into()));
        }
        let (_, name, uri) = request.request_line();
        let authorization = self.authenticator.authorization(name, &uri);
        request.set_header(Header::Authorization, authorization);
        self.request = Some(method);
        self.status = None;
    }

    /// Returns whether the request should be repeated, with a new `Authorization`.
    pub fn after_response(&mut self, response: &mut Message) -> Result<bool, Failure> {
        let status = self.status.insert(response.status()).clone();
        let challenges = response.header(Header::WwwAuthenticate);
        let repeats = self.authenticator.note_response(&status, &challenges);
        if self.is_playing {
            // The video may well go on, whatever the camera thinks of a keep-alive.
            if status.code != 200 && repeats != Ok(true) {
                self.keep_alive_method = Method::OPTIONS;
            }
            return Ok(repeats.unwrap_or(false));
        }
        if repeats.map_err(Failure::Final)? {
            return Ok(true);
        }
        match (self.request.unwrap_or(Method::empty()), status.code) {
            (_, 301 | 302) => self.follow_redirect(&response.text(Header::Location), status)?,
            // Whichever of these rtspsrc follows, the login must not go along.
            (_, 300..=399) => self.authenticator.note_redirect(None),
            (Method::OPTIONS, _) => self.note_methods(response),
            (Method::SETUP, 200) => self.note_setup(response)?,
            (Method::PLAY, 200) => self.is_playing = true,
            _ => {}
        }
        Ok(false)
    }

    fn follow_redirect(&mut self, location: &str, status: Status) -> Result<(), Failure> {
        let target = self.url.redirected_to(location);
        self.authenticator.note_redirect(target.as_ref());
        self.url = target.ok_or(Failure::Final(DisconnectReason::Rejected(status)))?;
        self.request = None;
        Ok(())
    }

    /// rtspsrc sends no request that the camera has not listed, and cameras leave some out.
    fn note_methods(&mut self, response: &mut Message) {
        let listed = response.text(Header::Public);
        if listed.contains("GET_PARAMETER") {
            self.keep_alive_method = Method::GET_PARAMETER;
        }
        let needed = format!("DESCRIBE,SETUP,TEARDOWN,GET_PARAMETER,{listed}");
        response.set_header(Header::Public, Some(needed.into()));
    }

    fn note_setup(&mut self, response: &mut Message) -> Result<(), Failure> {
        let (transport, session) = (
            response.text(Header::Transport),
            response.text(Header::Session),
        );
        let is_udp = parameter(&transport, "client_port")
            .or(parameter(&transport, "server_port"))
            .is_some()
            && !transport.contains("TCP");
        if self.transport == Transport::Tcp && is_udp {
            let refusal = Status::new(UNSUPPORTED_TRANSPORT, "Unsupported Transport");
            return Err(Failure::Transport(DisconnectReason::Rejected(refusal)));
        }
        let uses_mikey = |video: &Selection| video.track.requires_srtp && !video.hides_savp;
        if !self.selection.as_ref().is_some_and(uses_mikey) {
            let plain = transport.replace("RTP/SAVP", "RTP/AVP");
            response.set_header(Header::Transport, Some(plain.into()));
        }
        self.ssrc = parameter(&transport, "ssrc").and_then(|hex| u32::from_str_radix(hex, 16).ok());
        let seconds = parameter(&session, "timeout").and_then(|text| text.parse::<u32>().ok());
        if let Some(seconds @ 1..) = seconds {
            self.session_timeout = Duration::from_secs(seconds.into());
        }
        Ok(())
    }

    pub fn note_sdp(&mut self, description: &mut SDPMessageRef) -> Result<(), DisconnectReason> {
        self.selection = None;
        self.selection = Some(sdp::select_video(description)?);
        Ok(())
    }

    pub fn awaits_keep_alive(&self) -> bool {
        self.request == Some(Method::GET_PARAMETER) && self.status.is_none()
    }

    /// Why rtspsrc has failed before any packet arrived.
    pub fn failure(&self) -> Failure {
        let unreachable = |problem: &str| DisconnectReason::Unreachable(problem.into());
        let Some(request) = self.request else {
            return Failure::NoConnection(self.url.clone());
        };
        match (request, self.status.clone()) {
            _ if self.is_playing && self.transport == Transport::Udp => {
                Failure::Transport(unreachable(
                    "none of its UDP packets arrives, and it refuses TCP; let them through the firewall",
                ))
            }
            _ if self.is_playing => Failure::Final(DisconnectReason::Closed),
            (Method::OPTIONS, None) => Failure::Final(unreachable(
                "it does not answer in RTSP; check the port, and whether the URL should start with \
                 rtsps:// or http://",
            )),
            (Method::SETUP, None | Some(Status { code: 200, .. })) => {
                Failure::Transport(unreachable(
                    "it gives no usable answer when asked for the video; check its limit on viewers",
                ))
            }
            (_, None) => Failure::Final(DisconnectReason::Closed),
            (_, Some(Status { code: 200, .. })) => Failure::Final(sdp::no_video_track()),
            // Cameras refuse a transport with all sorts of codes, but these mean that they are busy.
            (Method::SETUP | Method::PLAY, Some(status)) if !matches!(status.code, 453 | 503) => {
                Failure::Transport(DisconnectReason::Rejected(status))
            }
            (_, Some(status)) => Failure::Final(DisconnectReason::Rejected(status)),
        }
    }
}

/// The value of `name=` among a header's parameters.
fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').filter_map(|pair| pair.split_once('='));
    pairs.find_map(|(own, value)| (own.trim() == name).then_some(value.trim()))
}
