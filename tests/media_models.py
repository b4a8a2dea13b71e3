"""Tiny image, image-text and speech models with random weights, and files for them."""

import numpy as np
import soundfile
import torch
import transformers
from PIL import Image

from tests.language_models import VOCABULARY, tiny_tokenizer

LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}
TEXT = LAYERS | {
    "vocab_size": len(VOCABULARY),
    "max_position_embeddings": 12,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
RATE = 16_000


def _parts(kind):
    if kind in ("siglip", "clip"):
        name, tokenizer = {"siglip": "Siglip", "clip": "CLIP"}[kind], tiny_tokenizer("bert")
        config = getattr(transformers, f"{name}Config")(
            text_config=TEXT | {"pad_token_id": 0}, vision_config=VISION
        )
        pixels = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
        return transformers.AutoModel.from_config(config), getattr(transformers, f"{name}Processor")(
            pixels, tokenizer
        )
    pixels = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    if kind == "vit":  # with this head it has no pooler, and loading it as an encoder makes a random one
        return transformers.ViTForImageClassification(transformers.ViTConfig(**VISION)), pixels
    if kind == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic"
        )
        return transformers.ResNetModel(config), pixels
    if kind == "whisper":  # its window is 2 seconds
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
        sizes = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
        config = transformers.WhisperConfig(d_model=16, max_source_positions=100, init_std=0.2, **sizes)
        return transformers.WhisperModel(config), transformers.WhisperFeatureExtractor(chunk_length=2)
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, **LAYERS)
    return transformers.Wav2Vec2Model(config), transformers.Wav2Vec2FeatureExtractor()


def save_tiny_media(kind, folder):
    """Returns the model and its processor."""
    torch.manual_seed(0)
    model, processor = _parts(kind)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def picture(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(20 + seed, 30, 3), dtype=np.uint8))


def chord(pitch, seconds, rate=RATE):
    """The same sound at any sampling rate. It fades in and out."""
    time = np.arange(round(seconds * rate)) / rate
    notes = sum(np.sin(2 * np.pi * pitch * multiple * time) for multiple in (1, 2.5, 7))
    return (0.2 * notes * np.sin(np.pi * time / seconds)).astype(np.float32)


def write_audio(path, samples, rate=RATE):
    soundfile.write(path, samples, rate, "FLOAT")
