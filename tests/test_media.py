"""Images and speech. The references run one input at a time through transformers."""

import io
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from efface.text.encoder import embed_texts
from efface.workflows import encode
from tests.language_models import save_tiny
from tests.media_models import RATE, chord, picture, save_tiny_media, write_audio

PICTURES = [picture(seed) for seed in range(5)]
NAMES = ["cat/1.png", "cat/_DSC2.PNG", "dog/3.bmp", "dog/old/4.png", "loose.png"]
QUERIES = ["the cat", "a nurse helps the dogs", "the cat " * 20]


def vectors(path):
    return np.stack(pd.read_parquet(path).embedding)


def as_bytes(image, kind="png", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@pytest.fixture
def photos(here):
    for name, image in zip(NAMES, PICTURES, strict=True):
        (here / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(here / "photos" / name)
    return here / "photos"


@torch.no_grad()
def class_tokens(images):
    model, processor = save_tiny_media("vit", "vit")
    return np.concatenate([model.vit(**processor(image, return_tensors="pt"))[0][:, 0] for image in images])


def test_a_folder_gives_paths_classes_and_vectors(run, refuses, here, photos):
    expected = class_tokens(PICTURES)
    (photos / "dog").rename("elsewhere")
    (photos / "dog").symlink_to(here / "elsewhere")
    (photos / "cat/._1.png").write_bytes(b"a resource fork")
    (photos / "cat/5.heic").write_bytes(b"")
    assert "cat/5.heic" in run("encode photos --image path --model vit --batch-size 2 -o v.parquet").err
    out = pd.read_parquet("v.parquet")
    assert out.path.tolist() == NAMES and out.label.fillna("").tolist() == ["cat", "cat", "dog", "dog", ""]
    np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-5)
    assert refuses("encode photos --image label --model vit -o v.parquet", "column of paths")


def test_paths_bytes_and_dataset_records_give_the_same_vectors(run, here, photos):
    expected, contents = class_tokens(PICTURES), list(map(as_bytes, PICTURES))
    columns = {
        "beside": NAMES,
        "from_here": [f"photos/{name}" for name in NAMES],
        "absolute": [str(photos / name) for name in NAMES],
        "content": contents,
        "record": [
            {"bytes": None, "path": NAMES[0]},
            *({"bytes": each, "path": "gone"} for each in contents[1:]),
        ],
    }
    pd.DataFrame(columns).to_parquet("photos/t.parquet")
    for name in columns:
        run(f"encode photos/t.parquet --image {name} --model vit -o v.parquet")
        np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-5)
    assert pd.read_parquet("v.parquet").content.tolist() == contents
    (here / "parts").mkdir()
    for number, rows in enumerate((slice(2), slice(2, 5))):
        pd.DataFrame(columns)[rows].to_parquet(f"parts/{number}.parquet", index=False)
    run("encode parts --image from_here --model vit -o out")
    np.testing.assert_allclose(vectors("out"), expected, atol=1e-5)


def test_images_are_read_as_a_viewer_shows_them(run):
    grey, exif = PICTURES[0].convert("L"), Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    ink = Image.merge("LA", [Image.new("L", grey.size), grey])
    stored_and_shown = {
        as_bytes(PICTURES[0].rotate(90, expand=True), exif=exif): PICTURES[0],
        as_bytes(Image.fromarray(np.asarray(grey, np.uint16) * 257)): grey,
        as_bytes(ink): grey.point(lambda alpha: 255 - alpha),
        as_bytes(grey.convert("P")): grey,
        as_bytes(grey.resize((1, 1))): grey.resize((1, 1)).resize((16, 16)),
    }
    expected = class_tokens([image.convert("RGB") for image in stored_and_shown.values()])
    pd.DataFrame({"image": list(stored_and_shown)}).to_parquet("t.parquet")
    run("encode t.parquet --image image --model vit -o v.parquet")
    np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-5)


@torch.no_grad()
def test_a_model_with_no_class_token_takes_the_mean(run, refuses, photos):
    model, processor = save_tiny_media("resnet", "m")
    run("encode photos --image path --model m -o v.parquet")
    expected = model(**processor(PICTURES, return_tensors="pt")).pooler_output.flatten(1)
    np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-5)
    assert refuses("encode photos --image path --model m --pooling cls -o v.parquet", "no class token")


@pytest.mark.parametrize("kind", ["siglip", "clip"])
@torch.no_grad()
def test_an_image_text_model_puts_images_and_queries_in_one_space(run, refuses, photos, kind):
    model, processor = save_tiny_media(kind, "m")
    tokens = processor.tokenizer(
        QUERIES, padding="max_length", truncation=True, max_length=12, return_tensors="pt"
    )
    pixels = processor.image_processor(PICTURES, return_tensors="pt").pixel_values
    expected = model(tokens.input_ids, pixels, tokens.attention_mask)
    pd.DataFrame({"query": QUERIES}).to_csv("q.csv")
    run("encode photos --image path --model m -o v.parquet")
    run("encode q.csv --text query --model m --batch-size 1 -o q.parquet")
    np.testing.assert_allclose(vectors("v.parquet"), expected.image_embeds, atol=1e-5)
    np.testing.assert_allclose(vectors("q.parquet"), expected.text_embeds, atol=1e-5)
    np.testing.assert_allclose(embed_texts(QUERIES[:2], "m"), expected.text_embeds[:2], atol=1e-5)
    assert refuses(
        "encode q.csv --text query --model m --max-length 5 -o q.npy", "--max-length does not apply"
    )


@torch.no_grad()
def test_whisper_pools_a_clips_own_frames_in_every_window(run, here):
    model, extractor = save_tiny_media("whisper", "m")
    clips = [chord(200, 0.5), chord(300, 3.2), chord(400, 0.07)]
    (here / "calls").mkdir()
    for number, clip in enumerate(clips):
        write_audio(f"calls/{number}.wav", clip)

    def frames(samples, count):
        features = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        return model.encoder(features)[0][0, :count]

    halves = torch.cat([frames(half, 80) for half in np.split(clips[1], 2)])  # at 50 frames a second
    run("encode calls --audio path --model m --batch-size 2 -o v.parquet")
    expected = [each.mean(0) for each in (frames(clips[0], 25), halves, frames(clips[2], 4))]
    np.testing.assert_allclose(vectors("v.parquet"), np.stack(expected), atol=1e-4)


@torch.no_grad()
def test_speech_is_mixed_down_and_resampled_whatever_its_batch(run):
    model, extractor = save_tiny_media("wav2vec2", "m")
    write_audio("0.wav", chord(200, 1))
    write_audio("1.wav", chord(200, 1, 44_100)[:, None] + np.outer(chord(330, 1, 44_100), [1, -1]), 44_100)
    write_audio("2.wav", chord(300, 0.3, 8000), 8000)
    pd.DataFrame({"audio": [Path(f"{number}.wav").read_bytes() for number in range(3)]}).to_parquet(
        "t.parquet"
    )
    run("encode t.parquet --audio audio --model m -o v.parquet")
    inputs = [
        extractor(chord(*each), sampling_rate=RATE, return_tensors="pt") for each in ((200, 1), (300, 0.3))
    ]
    expected = np.concatenate([model(**each)[0].mean(1) for each in inputs])
    np.testing.assert_allclose(vectors("v.parquet"), expected[[0, 0, 1]], atol=0.01)
    assert np.abs(expected[0] - expected[1]).max() > 0.1


@pytest.mark.parametrize("flags", ["", "--ray local"])
def test_an_unreadable_file_is_named_and_the_work_before_it_is_kept(
    run, refuses, here, photos, monkeypatch, flags
):
    expected, counts, real = class_tokens(PICTURES), [], encode.encode

    def counted(inputs, spec):
        counts.append(len(found := real(inputs, spec)))
        return found

    monkeypatch.setattr(encode, "MEDIA_CHUNK_ROWS", 1)
    monkeypatch.setattr(encode, "encode", counted)
    monkeypatch.setattr("efface.workflows.encode.connected", lambda *_: nullcontext(map))
    line = f"encode photos --image path --model vit -o v.parquet {flags}"
    PICTURES[4].save(photos / NAMES[0])
    (photos / NAMES[3]).write_bytes(as_bytes(PICTURES[3])[:200])
    assert refuses(line, "row 3", NAMES[3]) and not (here / "v.parquet").exists()
    for row in (0, 3):
        PICTURES[row].save(photos / NAMES[row])
    run(line)
    assert len(counts) == 3 + 3  # rows 1 and 2 were done
    np.testing.assert_allclose(vectors("v.parquet"), expected, atol=1e-5)


def test_bad_input_is_refused(refuses, here, photos):
    save_tiny_media("vit", "vit")
    save_tiny_media("wav2vec2", "speech")
    save_tiny("bert", "bert")
    write_audio("fine.wav", chord(200, 0.1))
    write_audio("short.wav", chord(200, 0.01))
    good = "photos/loose.png"
    columns = {"gone": [good, "no.png"], "blank": [good, None], "number": [1, 2], "other": [good, "fine.wav"]}
    pd.DataFrame(columns | {"short": ["fine.wav", "short.wav"]}).to_parquet("t.parquet")
    for flags, phrases in {
        "--image gone --model vit": ["row 1", "no.png"],
        "--image blank --model vit": ["row 1", "no image"],
        "--image number --model vit": ["row 0", "no image"],
        "--image other --model vit": ["row 1", "fine.wav", "no image format"],
        "--audio other --model speech": ["row 0", "loose.png"],
        "--audio short --model speech": ["row 1", "shorter"],
        "--image other --model bert": ["not a model for image"],
        "--text other --model vit": ["not a model for text"],
        "--audio other --model vit": ["Whisper"],
        "--audio other --model speech --prompt a": ["--prompt does not apply"],
        "--image other --text other --model vit": ["exactly one"],
        "--model vit": ["exactly one"],
    }.items():
        assert refuses(f"encode t.parquet {flags} -o v.npy", *phrases)
    assert not list(here.glob("*v.npy*"))
