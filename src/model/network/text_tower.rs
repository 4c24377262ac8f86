//! An embedding model's text tower, and the tokenizer that feeds it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::{EncodeOptions, Tokenizer};

use super::embedding::{EmbeddingFolder, TOKENIZER_FILES, embedding_output};
use super::folder::{CONFIG_FILES, read_json};
use super::onnx::{Graph, SessionSource};
use super::source::ModelSource;
use crate::ops::tensor::Scalar;

const IDS_INPUT: &str = "input_ids";
const MASK_INPUT: &str = "attention_mask";
const SIGLIP_CONTEXT: usize = 64;
const MAX_CONTEXT: usize = 8192;
const MAX_TOKENIZER_BYTES: u64 = 128 << 20;

/// The factor from a cosine to a logit. An exported tower does not hold its own, so it gets a round
/// figure near the built-in model's.
pub fn logit_scale(source: &ModelSource) -> f32 {
    let siglip = source.built_in().and_then(|model| model.siglip());
    siglip.map_or(100.0, |siglip| siglip.logit_scale)
}

pub struct TextTower {
    graph: Graph,
    tokenizer: Tokenizer,
    format: TextFormat,
    takes_mask: bool,
    pub output: String,
}

/// What the tower was trained on.
struct TextFormat {
    /// The number of tokens that every text is padded to. SigLIP reads its embedding off the last.
    context: usize,
    is_lower_case: bool,
    pad_token: String,
}

#[derive(Deserialize)]
struct Config {
    text_config: Option<TextConfig>,
}

#[derive(Deserialize)]
struct TextConfig {
    max_position_embeddings: Option<usize>,
}

#[derive(Deserialize)]
struct TokenizerConfig {
    do_lower_case: Option<bool>,
    pad_token: TokenConfig,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenConfig {
    Text(String),
    Table { content: String },
}

impl TextFormat {
    fn read(folder: &Path) -> Result<Self> {
        let config: Config = read_json(&folder.join(CONFIG_FILES[0]))?;
        let tokenizer: TokenizerConfig = read_json(&folder.join(TOKENIZER_FILES[1]))?;
        let stated = config
            .text_config
            .and_then(|text| text.max_position_embeddings);
        let (TokenConfig::Text(pad_token) | TokenConfig::Table { content: pad_token }) =
            tokenizer.pad_token;
        Ok(Self {
            context: stated.unwrap_or(SIGLIP_CONTEXT),
            is_lower_case: tokenizer.do_lower_case.unwrap_or(true),
            pad_token,
        })
    }
}

impl TextTower {
    /// Blocks while it downloads a model from the Hub.
    pub fn open(source: &ModelSource) -> Result<Self> {
        if let Some(model) = source.built_in()
            && let Some(siglip) = model.siglip()
        {
            let format = TextFormat {
                context: SIGLIP_CONTEXT,
                is_lower_case: true,
                pad_token: "<pad>".into(),
            };
            let graph = Graph::new(model.fetch()?, Some(siglip.text_graph));
            return Self::new(graph, &siglip.tokenizer.fetch()?, format, None);
        }
        let folder = EmbeddingFolder::locate(source)?;
        let image_info = Graph::new(folder.image_tower, None).info()?;
        Self::new(
            Graph::new(folder.text_tower, None),
            &folder.root.join(TOKENIZER_FILES[0]),
            TextFormat::read(&folder.root)?,
            embedding_output("image", &image_info)?.vector_len(),
        )
    }

    fn new(
        graph: Graph,
        tokenizer: &Path,
        mut format: TextFormat,
        image_dimensions: Option<usize>,
    ) -> Result<Self> {
        let info = graph.info()?;
        let output = embedding_output("text", &info)?;
        if let Some((image, text)) = image_dimensions.zip(output.vector_len()) {
            ensure!(
                image == text,
                "its towers do not belong together: one gives {image} values, and the other {text}"
            );
        }
        for input in &info.inputs {
            ensure!(
                [IDS_INPUT, MASK_INPUT].contains(&input.name.as_str())
                    && input.scalar == Some(Scalar::I64),
                "its text tower takes {input}, and sightd gives {IDS_INPUT} and {MASK_INPUT} as 64-bit integers"
            );
            format.context = input.vector_len().unwrap_or(format.context);
        }
        ensure!(
            (1..=MAX_CONTEXT).contains(&format.context),
            "its text tower takes {} tokens, and the limit is {MAX_CONTEXT}",
            format.context
        );
        let json = crate::text::read(tokenizer, MAX_TOKENIZER_BYTES)?;
        Ok(Self {
            tokenizer: tokenizers::from_str(&json)
                .map_err(|error| anyhow!("cannot understand {}: {error}", tokenizer.display()))?,
            takes_mask: info.inputs.iter().any(|input| input.name == MASK_INPUT),
            output: output.name.clone(),
            graph,
            format,
        })
    }

    pub fn session_source(&self) -> Result<SessionSource<'_>> {
        self.graph.session_source()
    }

    /// The most tokens that it takes, with those that the tokenizer adds.
    pub fn context(&self) -> usize {
        self.format.context
    }

    /// The tokens of `text`, with neither padding nor truncation.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        // The tokenizer has tokens for runs of spaces and for line ends, which no user means.
        let mut text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if self.format.is_lower_case {
            text = text.to_lowercase();
        }
        // With the last option, "<eos>" in a text is five characters like any others.
        let options = EncodeOptions::default()
            .without_padding()
            .without_truncation()
            .with_encode_special_tokens(true);
        let encodings = self.tokenizer.encode(text, &options).wait();
        let encodings = encodings.map_err(|error| anyhow!("its tokenizer fails: {error}"))?;
        Ok(encodings
            .iter()
            .flat_map(|encoding| encoding.ids())
            .copied()
            .collect())
    }

    /// The named inputs for at most [`context`](Self::context) tokens.
    pub fn inputs(&self, tokens: &[u32]) -> Result<Vec<(&'static str, Vec<i64>)>> {
        let pad_token = &self.format.pad_token;
        let pad = self.tokenizer.token_to_id(pad_token);
        let pad = pad.with_context(|| format!("its tokenizer has no pad token {pad_token:?}"))?;
        let padded = |mut values: Vec<i64>, pad| {
            values.resize(self.context(), pad);
            values
        };
        let ids = tokens.iter().copied().map(i64::from).collect();
        let mut inputs = vec![(IDS_INPUT, padded(ids, pad.into()))];
        if self.takes_mask {
            inputs.push((MASK_INPUT, padded(vec![1; tokens.len()], 0)));
        }
        Ok(inputs)
    }
}
