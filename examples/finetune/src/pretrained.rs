//! A model's files, as transformers reads and writes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use burn::module::{ModuleMapper, ModuleVisitor, Param};
use burn::prelude::*;
use burn::tensor::DType;
use hf_hub::{HFClientSync, split_id};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use tokenizers::Tokenizer;
use transformer::gpt2::{Gpt2, Gpt2Sizes};

const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
/// Some checkpoints leave this out of their tensors' names.
const PREFIX: &str = "transformer.";

pub struct Pretrained {
    pub sizes: Gpt2Sizes,
    pub end_of_text: u32,
    tokenizer: Tokenizer,
    /// The config, the tokenizer and the weights.
    files: [PathBuf; 3],
}

#[derive(Deserialize)]
struct Config {
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_inner: Option<usize>,
    n_layer: usize,
    n_head: usize,
    layer_norm_epsilon: f64,
    eos_token_id: u32,
}

impl Pretrained {
    /// `name` is a folder, or a model on the hub.
    pub fn find(name: &str) -> Result<Self> {
        let file = |file: &str| -> Result<PathBuf> {
            if Path::new(name).is_dir() {
                return Ok(Path::new(name).join(file));
            }
            let (owner, model) = split_id(name);
            let found =
                HFClientSync::new()?.model(owner, model).download_file().filename(file).send();
            found.with_context(|| {
                format!("{name:?} is no folder, and its {file} could not be had from the hub")
            })
        };
        let config = file(CONFIG)?;
        let (sizes, end_of_text) =
            read_config(&config).with_context(|| format!("cannot use {config:?}"))?;
        let files = [config, file(TOKENIZER)?, file(WEIGHTS)?];
        let tokenizer = tokenizers::from_file(&files[1]).map_err(Error::from_boxed);
        Ok(Self {
            sizes,
            end_of_text,
            tokenizer: tokenizer.with_context(|| format!("cannot read {:?}", files[1]))?,
            files,
        })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encodings =
            self.tokenizer.encode(text, &Default::default()).wait().map_err(Error::from_boxed)?;
        Ok(encodings[0].ids().to_vec())
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, &Default::default()).map_err(Error::from_boxed)
    }

    pub fn load(&self, device: &Device) -> Result<Gpt2> {
        let load = || {
            let bytes = std::fs::read(&self.files[2])?;
            let mut loader = Loader {
                file: SafeTensors::deserialize(&bytes)?,
                path: Vec::new(),
                outcome: Ok(()),
            };
            let model = Gpt2::new(self.sizes, device).map(&mut loader);
            loader.outcome.map(|()| model)
        };
        load().with_context(|| format!("cannot read {:?}", self.files[2]))
    }

    /// Makes the folder before any time is spent on training.
    pub fn prepare_to_save(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
        let source = self.files[2].parent().and_then(|source| source.canonicalize().ok());
        ensure!(
            source != Some(folder.canonicalize()?),
            "saving in {folder:?} would overwrite the model itself: give another --output"
        );
        Ok(())
    }

    pub fn save(&self, model: &Gpt2, folder: &Path) -> Result<()> {
        let save = || -> Result<()> {
            let mut collector = Collector::default();
            model.visit(&mut collector);
            let views = collector.tensors.iter().map(|(name, data)| {
                Ok((name, TensorView::new(Dtype::F32, data.shape().to_vec(), data.as_bytes())?))
            });
            let metadata = [("format".into(), "pt".into())].into();
            safetensors::serialize_to_file(
                views.collect::<Result<Vec<_>>>()?,
                Some(metadata),
                &folder.join(WEIGHTS),
            )?;
            for (name, source) in [CONFIG, TOKENIZER].into_iter().zip(&self.files) {
                std::fs::write(folder.join(name), std::fs::read(source)?)?;
            }
            Ok(())
        };
        save().with_context(|| format!("cannot save the model in {folder:?}"))
    }
}

/// Also gives the token that ends a text.
fn read_config(path: &Path) -> Result<(Gpt2Sizes, u32)> {
    let given: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let supported = serde_json::json!({
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "scale_attn_weights": true,
        "scale_attn_by_inverse_layer_idx": false,
        "tie_word_embeddings": true,
    });
    for (key, value) in supported.as_object().into_iter().flatten() {
        if let Some(other) = given.get(key).filter(|other| *other != value) {
            bail!("its `{key}` is {other}, and only {value} is supported");
        }
    }
    let config = Config::deserialize(given)?;
    let sizes = Gpt2Sizes {
        vocabulary: config.vocab_size,
        positions: config.n_positions,
        width: config.n_embd,
        hidden: config.n_inner.unwrap_or(4 * config.n_embd),
        layers: config.n_layer,
        heads: config.n_head,
        epsilon: config.layer_norm_epsilon,
    };
    Ok((sizes, config.eos_token_id))
}

/// The name of the parameter at `path`. Only a norm's differs from Burn's.
fn name_of(path: &[String]) -> String {
    path.join(".").replace("gamma", "weight").replace("beta", "bias")
}

struct Loader<'a> {
    file: SafeTensors<'a>,
    path: Vec<String>,
    outcome: Result<()>,
}

impl Loader<'_> {
    fn read(&self, shape: Shape) -> Result<TensorData> {
        let name = name_of(&self.path);
        let view =
            self.file.tensor(&format!("{PREFIX}{name}")).or_else(|_| self.file.tensor(&name))?;
        ensure!(
            view.shape() == shape.as_slice(),
            "{name} has shape {:?}, and the config gives it {:?}",
            view.shape(),
            shape.as_slice()
        );
        let dtype = match view.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!("{name} has dtype {other}"),
        };
        Ok(TensorData::from_bytes_vec(view.data().into(), shape, dtype).convert::<f32>())
    }
}

impl ModuleMapper for Loader<'_> {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.into());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        match self.read(param.lazy_shape()) {
            Ok(data) => Param::from_data(data, &param.lazy_device()),
            Err(error) => {
                self.outcome = Err(error);
                param
            }
        }
    }
}

#[derive(Default)]
struct Collector {
    path: Vec<String>,
    tensors: Vec<(String, TensorData)>,
}

impl ModuleVisitor for Collector {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.into());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.tensors.push((
            format!("{PREFIX}{}", name_of(&self.path)),
            param.val().into_data().convert::<f32>(),
        ));
    }
}
