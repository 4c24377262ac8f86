//! `sightd op embed`: the embeddings of images, boxes and texts.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::JsonOutput;
use super::crops::{CropArgs, Subject};
use crate::infer::{ImageModelFiles, ImageTask, TextModel, check_text};
use crate::ops::Backend;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    crops: CropArgs,
    /// Embed this text; may be given several times
    #[arg(long = "text", value_name = "TEXT")]
    texts: Vec<String>,
    #[command(flatten)]
    output: JsonOutput,
}

#[derive(Serialize)]
struct Embeddings<'a> {
    model: &'a str,
    images: Vec<ImageEmbedding>,
    texts: Vec<TextEmbedding<'a>>,
}

#[derive(Serialize)]
struct ImageEmbedding {
    #[serde(flatten)]
    subject: Subject,
    embedding: Vec<f32>,
}

#[derive(Serialize)]
struct TextEmbedding<'a> {
    text: &'a str,
    embedding: Vec<f32>,
}

impl Args {
    pub fn run<B: Backend>(self, queue: &mut B) -> Result<()> {
        ensure!(
            !(self.crops.images.is_empty() && self.texts.is_empty()),
            "there is nothing to embed; give an image or --text"
        );
        for text in &self.texts {
            check_text(text)?;
        }
        let settings = self.crops.settings(ImageTask::Embed);
        let files = ImageModelFiles::open(&settings)?;
        let id = files
            .embedding_id()
            .context("it has no embeddings")?
            .clone();

        let text_model = TextModel::new(settings.source);
        let mut texts = Vec::new();
        for text in &self.texts {
            let embedding = text_model.embed(text)?;
            texts.push(TextEmbedding { text, embedding });
        }
        drop(text_model);
        let images = self.crops.run(queue, files)?.into_iter();
        let images = images.map(|(subject, embedding)| ImageEmbedding { subject, embedding });
        self.output.write(&Embeddings {
            model: id.as_str(),
            images: images.collect(),
            texts,
        })
    }
}
