//! The detectors that a stream's own keys make: that of `detect`, and copies of listed ones with the
//! stream's thresholds.
//!
//! Each is in [`Config::detectors`] as `NAME@STREAM`, after the first stream that has those settings.
//! No name that a user writes has an `@`. They share loaded models as any detectors do.

use std::fmt::Display;

use super::{Config, Error, MOTION};
use crate::analysis::settings::{DetectorMethod, DetectorSettings};
use crate::infer::NetworkSettings;
use crate::model::network::ModelSource;

/// The name of the detector that a stream's `detect` makes.
const DETECT: &str = "detect";

/// The name that logs and metrics give to the detector with this key of [`Config::detectors`].
pub fn detector_name(key: &str) -> &str {
    key.split_once('@').map_or(key, |(name, _)| name)
}

impl Config {
    /// Returns the key of a detector called `name` that has `settings`, which it adds if it is new.
    pub(super) fn detector_for(
        &mut self,
        stream: &str,
        name: &str,
        settings: DetectorSettings,
    ) -> String {
        let mut known = self.detectors.iter();
        if let Some((key, _)) =
            known.find(|&(key, known)| detector_name(key) == name && *known == settings)
        {
            return key.clone();
        }
        let mut key = format!("{name}@{stream}");
        // A user's own detector may be called `detect` too.
        while self.detectors.contains_key(&key) {
            key.push('@');
        }
        self.detectors.insert(key.clone(), settings);
        key
    }

    /// Returns the key of the detector that a stream's `detect` makes.
    pub(super) fn detect_for(&mut self, stream: &str, network: NetworkSettings) -> String {
        let settings = DetectorSettings {
            fps: None,
            skip_still: false,
            method: DetectorMethod::Network(network),
        };
        self.detector_for(stream, DETECT, settings)
    }

    /// Applies `--detect` and `--model` to a stream, in place of its own `detect` and `model`, and of
    /// its motion detector.
    pub fn override_detect(
        &mut self,
        stream: &str,
        labels: &[String],
        model: Option<ModelSource>,
    ) -> anyhow::Result<()> {
        let mut keys = self.streams[stream].detectors.clone();
        let is_detect = |key: &String| key.contains('@') && detector_name(key) == DETECT;
        let own = keys.iter().find(|key| is_detect(key));
        let own = own.and_then(|key| self.detectors[key].network());
        let mut network = own
            .cloned()
            .unwrap_or_else(|| NetworkSettings::new(ModelSource::default()));
        if !labels.is_empty() {
            network.labels = labels.to_vec();
        }
        if let Some(model) = model {
            network.model = model;
        }
        network.check_built_in_labels()?;
        keys.retain(|key| key != MOTION && !is_detect(key));
        keys.push(self.detect_for(stream, network));
        if let Some(stream) = self.streams.get_mut(stream) {
            stream.detectors = keys;
        }
        Ok(())
    }

    /// The stream whose keys made the detector `key`; `None` for one that has a table of its own.
    pub fn stream_of_detector(key: &str) -> Option<&str> {
        key.split('@').nth(1)
    }

    /// An error at the table that made the detector `key`.
    pub fn detector_error(&self, key: &str, problem: impl Display) -> Error {
        match Self::stream_of_detector(key) {
            Some(stream) if self.locations.get(&["streams", stream]).is_none() => {
                Error::new(format_args!("{problem:#}"))
            }
            Some(stream) => self.locations.error("streams", stream, problem),
            None => self.locations.error("detectors", key, problem),
        }
    }

    /// Removes the detector `key`, and keeps the streams that use it down, with `error` as the cause.
    /// It returns that error for each of them.
    pub fn withdraw_detector(&mut self, key: &str, error: &Error) -> Vec<Error> {
        self.detectors.remove(key);
        let field = if detector_name(key) == DETECT {
            DETECT
        } else {
            "detectors"
        };
        let mut errors = Vec::new();
        for (name, stream) in &mut self.streams {
            if stream.detectors.iter().any(|used| used == key) {
                *stream = super::StreamConfig::misconfigured(error);
                errors.push(
                    error
                        .clone()
                        .about(&["streams", name, field], error.problem()),
                );
            }
        }
        errors
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::tests::{folder, load};

    /// A config with these tables, in which every stream has a URL.
    fn config(text: &str) -> Result<Config, String> {
        let mut whole =
            String::from("[detectors.net]\nkind = 'onnx'\nmodel = 'detr'\nthresholds.car = 0.3\n");
        for line in text.lines() {
            whole += &format!("{line}\n");
            if line.starts_with("[streams.") {
                whole += "url = 'rtsp://camera.example'\n";
            }
        }
        load(&folder(&[("main.toml", &whole)]))
    }

    fn network<'a>(config: &'a Config, stream: &str) -> &'a NetworkSettings {
        let key = config.streams[stream].detectors.last().unwrap();
        config.detectors[key].network().unwrap()
    }

    #[test]
    fn detect_replaces_only_an_inherited_motion_detector() {
        for (defaults, stream, expected) in [
            ("", "detect = ['car']", &["detect"][..]),
            ("", "detect = []", &["motion"]),
            ("detect = ['car']", "", &["detect"]),
            ("detect = ['car']", "detect = []", &["motion"]),
            (
                "detectors = ['motion', 'net']",
                "detect = ['car']",
                &["net", "detect"],
            ),
            (
                "detect = ['car']",
                "detectors = ['motion']",
                &["motion", "detect"],
            ),
            (
                "",
                "detect = ['car']\ndetectors = ['motion']",
                &["motion", "detect"],
            ),
        ] {
            let config = config(&format!("[defaults]\n{defaults}\n[streams.a]\n{stream}")).unwrap();
            let keys = config.streams["a"].detectors.iter();
            let names: Vec<_> = keys.map(|key| detector_name(key)).collect();
            assert_eq!(names, expected, "{defaults}; {stream}");
        }
    }

    #[test]
    fn streams_that_detect_name_one_model_and_share_equal_detectors() {
        let config = config(
            "[streams.a]\ndetect = ['person']\n[streams.b]\ndetect = ['person']\n\
             [streams.c]\ndetect = ['car']\nthreshold = 0.7\n[streams.d]\ndetect = ['car']\nmodel = 'detr'",
        );
        let config = config.unwrap();
        assert_eq!(config.streams["a"].detectors, config.streams["b"].detectors);
        let model = |stream| network(&config, stream).model_settings();
        assert_eq!(model("a"), model("c"));
        assert_eq!(model("a").to_string(), "rf-detr-nano");
        assert_eq!(Some(model("d")), config.detectors["net"].model());
        assert_eq!(network(&config, "c").threshold, Some(0.7));
    }

    #[test]
    fn a_streams_thresholds_go_before_its_detectors() {
        let config = config(
            "[defaults]\ndetectors = ['net']\nthresholds.bus = 0.2\n\
             [streams.a]\nthreshold = 0.9\nthresholds.car = 0.6\n[streams.b]",
        );
        let config = config.unwrap();
        let (a, b) = (network(&config, "a"), network(&config, "b"));
        assert_eq!((a.threshold, b.threshold), (Some(0.9), None));
        assert_eq!((a.thresholds["car"], b.thresholds["car"]), (0.6, 0.3));
        assert_eq!((a.thresholds["bus"], b.thresholds["bus"]), (0.2, 0.2));
        assert_eq!(config.unused_detectors().count(), 0);
    }

    #[test]
    fn a_mistake_names_its_line_and_its_fix() {
        for (keys, key, fix) in [
            ("detect = ['persn']", "detect", "did you mean \"person\"?"),
            (
                "model = 'dert'\ndetect = ['car']",
                "model",
                "did you mean `detr`?",
            ),
            ("model = 'detr'", "model", "add `detect`"),
            ("threshold = 0.5", "threshold", "has no network"),
            (
                "thresholds.car = 50\ndetect = ['car']",
                "thresholds.car",
                "to 0.999",
            ),
        ] {
            let error = config(&format!("[streams.a]\n{keys}")).unwrap_err();
            assert!(
                error.starts_with(&format!("main.toml:7: streams.a.{key}: ")),
                "{error}"
            );
            assert!(error.contains(fix), "{error}");
        }
    }
}
