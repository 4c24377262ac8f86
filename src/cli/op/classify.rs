//! `sightd op classify`: the classes of images or boxes, from a classifier or from prompts.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::JsonOutput;
use super::crops::{CropArgs, Subject};
use super::detect::score;
use crate::infer::{DEFAULT_MIN_PROBABILITY, ImageModelFiles, ImageTask, Prompts, TextModel, vote};
use crate::model::network::{ColourOrder, Labels, NamedNormalization, Normalization, Resize};
use crate::ops::Backend;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    crops: CropArgs,
    /// A class and its description, for an embedding model; give at least two
    #[arg(long = "prompt", value_name = "NAME=TEXT", value_parser = prompt)]
    prompts: Vec<(String, String)>,
    /// The least probability of an answer
    #[arg(long, value_name = "T", value_parser = score, default_value_t = DEFAULT_MIN_PROBABILITY)]
    threshold: f32,
    /// How many classes to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// The order of the input's planes [default: from the model's files]
    #[arg(long)]
    colour_order: Option<ColourOrder>,
    /// The range of the input's values [default: from the model's files]
    #[arg(long)]
    normalization: Option<NamedNormalization>,
    /// How the image is fitted to the input [default: from the model's files]
    #[arg(long)]
    resize: Option<Resize>,
    #[command(flatten)]
    output: JsonOutput,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    subject: Subject,
    /// `None` if the model is unsure.
    label: Option<&'a str>,
    /// The most probable first.
    classes: Vec<Class<'a>>,
}

#[derive(Serialize)]
struct Class<'a> {
    class: u32,
    label: Option<&'a str>,
    probability: f32,
}

fn prompt(text: &str) -> Result<(String, String)> {
    let (name, text) = text.split_once('=').context("expected NAME=TEXT")?;
    ensure!(!name.trim().is_empty(), "the class has no name");
    Ok((name.into(), text.into()))
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        ensure!(!self.crops.images.is_empty(), "give an image to classify");
        let (mut settings, prompts);
        if self.prompts.is_empty() {
            ensure!(
                self.crops.model.is_some(),
                "give a classifier with --model, or the classes with --prompt"
            );
            settings = self.crops.settings(ImageTask::Classify);
            prompts = None;
        } else {
            settings = self.crops.settings(ImageTask::Embed);
            let texts = self
                .prompts
                .iter()
                .map(|(name, text)| (&name[..], &text[..]));
            prompts = Some(Prompts::embed(
                &TextModel::new(settings.source.clone()),
                texts,
            )?);
        }
        settings.options.colour_order = self.colour_order;
        settings.options.normalization = self.normalization.map(Normalization::Named);
        settings.options.resize = self.resize;
        let files = ImageModelFiles::open(&settings)?;
        let labels = prompts.as_ref().map(Prompts::labels).or(files.labels());
        let labels = labels.context("it has no classes")?.clone();

        let results = self.crops.run(queue, files)?.into_iter();
        let answers = results.map(|(subject, vector)| match &prompts {
            Some(prompts) => self.answer(subject, &labels, &prompts.probabilities(&vector)),
            None => self.answer(subject, &labels, &vector),
        });
        self.output.write(&answers.collect::<Vec<_>>())
    }

    fn answer<'a>(
        &self,
        subject: Subject,
        labels: &'a Labels,
        probabilities: &[f32],
    ) -> Answer<'a> {
        let label = |class| labels.get(class).map(|label| &**label);
        let classes = (0..).zip(probabilities).map(|(class, &probability)| Class {
            class,
            label: label(class),
            probability,
        });
        let mut classes: Vec<_> = classes.collect();
        classes.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        classes.truncate(self.top);
        Answer {
            subject,
            label: vote([(1.0, probabilities)], labels, self.threshold).map(|label| &**label),
            classes,
        }
    }
}
