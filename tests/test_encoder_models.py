"""A model runs as its makers ran it, on the input that it was given. The models are tiny and random."""

import numpy as np
import pytest
import torch
import transformers

import efface
from efface.text.encoder import EncoderSpec, embed_texts, encode_with, load_model
from tests.language_models import SIZES, tiny, tiny_tokenizer
from tests.media_models import TEXT, VISION, picture, save_tiny_media

TEXTS = ["the nurse", "a dog sees this cat each nurse helps"]
PIXELS = transformers.ViTImageProcessor(size={"height": 16, "width": 16})


def saved(model, processor):
    model.save_pretrained("m")
    processor.save_pretrained("m")
    return model.eval()


def embed_images(images):
    spec = EncoderSpec("m", kind="image")
    return encode_with(load_model(spec), images, spec)


@pytest.fixture(autouse=True)
def _seeded_without_gradients(here):
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_a_half_precision_checkpoint_runs_in_float32():
    model, tokenizer = tiny("bert")
    model = saved(model.bfloat16(), tokenizer).float().bert
    expected = [model(**tokenizer(text, return_tensors="pt"))[0][0, 0] for text in TEXTS]
    np.testing.assert_allclose(embed_texts(TEXTS, "m"), np.stack(expected), atol=1e-5)


def test_a_model_that_reads_its_padding_encodes_one_text_at_a_time():
    config = transformers.FNetConfig(intermediate_size=16, num_hidden_layers=1, pad_token_id=0, **SIZES)
    model = saved(transformers.FNetModel(config), tokenizer := tiny_tokenizer("bert"))
    expected = [model(torch.tensor([tokenizer(text).input_ids]))[0][0, 0] for text in TEXTS]
    with pytest.warns(efface.EffaceWarning, match="one at a time"):
        np.testing.assert_allclose(embed_texts(TEXTS, "m"), np.stack(expected), atol=1e-5)


def test_a_model_that_masks_at_random_is_refused():
    config = transformers.ViTMAEConfig(**VISION | {"patch_size": 2, "initializer_range": 0.2})
    saved(transformers.ViTMAEModel(config), PIXELS)
    with pytest.raises(efface.InputError, match="at random"):
        embed_images([picture(0)])


@pytest.mark.parametrize(
    "config",
    [
        transformers.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1]),
        transformers.SiglipVisionConfig(**VISION),
        transformers.BeitConfig(**VISION),
    ],
    ids=lambda config: config.model_type,
)
def test_an_image_model_gives_its_own_pooled_output(config):
    model, images = saved(transformers.AutoModel.from_config(config), PIXELS), [picture(0), picture(1)]
    expected = model(**PIXELS(images, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(embed_images(images), expected, atol=1e-4)


def test_a_text_tower_gives_its_own_pooled_output():
    config = transformers.CLIPTextConfig(**TEXT, pad_token_id=0)
    model = saved(transformers.CLIPTextModel(config), tokenizer := tiny_tokenizer("bert"))
    expected = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(embed_texts(TEXTS, "m"), expected, atol=1e-5)


def test_siglip_reads_lower_case_and_a_path_stays_text():
    model, processor = save_tiny_media("siglip", "m")
    picture(0).save("cat.png")
    texts = ["The NURSE", "cat.png", "data:image/png"]
    tokens = processor.tokenizer(
        list(map(str.lower, texts)), padding="max_length", max_length=12, return_tensors="pt"
    )
    expected = model(tokens.input_ids, torch.zeros(1, 3, 16, 16), tokens.attention_mask).text_embeds
    np.testing.assert_allclose(embed_texts(texts, "m"), expected, atol=1e-5)
    np.testing.assert_allclose(embed_texts(texts[1:2], "m"), expected[1:2], atol=1e-5)
