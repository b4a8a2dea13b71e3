"""Encoding and exporting with published models. `make real-models` runs this, and `make test` does not."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from scipy.signal import resample

from tests.data import MODEL, TEXTS
from tests.language_models import topics
from tests.media_models import RATE, chord, picture, write_audio
from tests.test_encoder_export import served_by_fastembed
from tests.test_media import vectors

SIGLIP, COLOURS = "google/siglip-base-patch16-224", ["blue", "green", "red"]


def save_images(folder, images):
    for colour, image in zip(COLOURS, images, strict=True):
        (folder / colour).mkdir(parents=True)
        image.save(folder / colour / "1.png")


@torch.no_grad()
def test_siglip_finds_each_colour(run, here):
    images = [Image.new("RGB", (300, 200), colour) for colour in COLOURS]
    save_images(here / "photos", images)
    queries = [f"a plain {colour} picture" for colour in COLOURS]
    pd.DataFrame({"query": queries}).to_csv("q.csv")
    run(f"encode photos --image path --model {SIGLIP} -o v.parquet")
    run(f"encode q.csv --text query --model {SIGLIP} -o q.parquet")
    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=queries, images=images, padding="max_length", return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    np.testing.assert_allclose(vectors("v.parquet"), expected.image_embeds, atol=1e-5)
    np.testing.assert_allclose(vectors("q.parquet"), expected.text_embeds, atol=1e-5)
    assert (vectors("q.parquet") @ vectors("v.parquet").T).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
@torch.no_grad()
def test_an_image_model_gives_its_own_pooled_output_on_ray(run, here, name):
    save_images(here / "photos", images := [picture(seed) for seed in range(3)])
    run(f"encode photos --image path --model {name} -o v.parquet --ray local")
    inputs = transformers.AutoProcessor.from_pretrained(name)(images, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output.flatten(1)
    np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
@torch.no_grad()
def test_a_speech_model_pools_a_clips_own_frames_on_ray(run, here, name):
    hiss = resample(np.random.default_rng(0).standard_normal(18_000, np.float32), 24_000)  # below 6 kHz
    clip = chord(200, 1.5) + 0.02 * hiss
    write_audio("0.wav", clip)
    write_audio("1.wav", resample(clip, 66_150), 44_100)
    write_audio("2.wav", chord(500, 31))
    (here / "parts").mkdir()
    pd.DataFrame({"path": ["0.wav", "1.wav", "2.wav"]}).to_csv("parts/t.csv")
    run(f"encode parts --audio path --model {name} -o out --ray local")
    model = transformers.AutoModel.from_pretrained(name)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(
        clip, sampling_rate=RATE, return_tensors="pt"
    )
    states = (model.encoder if "whisper" in name else model)(**inputs).last_hidden_state
    same, resampled, other = vectors("out")
    np.testing.assert_allclose(same, states[0, :75].mean(0), atol=1e-4)
    assert np.linalg.norm(resampled - same) < 0.2 * np.linalg.norm(other - same)


@pytest.mark.parametrize(
    ("name", "flags", "method"),
    [
        (MODEL, "", "leace"),
        (MODEL, "--pooling cls", "igbp"),
        ("intfloat/e5-small-v2", "--prompt query:", "leace"),
        ("distilbert/distilgpt2", "--pooling last --prompt Text:", "leace"),
    ],
)
def test_fastembed_serves_what_encode_and_apply_give(run, monkeypatch, name, flags, method):
    texts, pets = topics(200)
    texts[:3] = TEXTS[:2] + TEXTS[3:]
    pd.DataFrame({"text": texts, "pet": pets}).to_csv("t.csv")
    run(f"encode t.csv --text text --model {name} {flags} -o v.parquet")
    run(f"fit v.parquet --attribute pet --method {method} -o e", expect=None)
    run("apply e v.parquet -o erased.npy")
    run(f"export e --model {name} -o served")
    expected = np.load("erased.npy")
    errors = np.linalg.norm(served_by_fastembed("served", texts, monkeypatch) - expected, axis=1)
    assert np.quantile(errors / np.linalg.norm(expected, axis=1), 0.95) < 1e-4
