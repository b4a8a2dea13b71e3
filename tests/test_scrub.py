"""Scrubbing, on tiny models. The references run one text at a time, with no padding and nothing replayed."""

import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
import transformers
from concept_erasure import LeaceEraser
from sentence_transformers import SentenceTransformer

import efface
from tests.data import ROOT, fast
from tests.language_models import SIZES, save_tiny, tagged, tiny, tiny_model, tiny_tokenizer, topics

KINDS = ["gpt2", "bert", "llama"]
WORDS, TAGS = tagged()
SAVED = {version: ROOT / f"tests/saved/scrubber-{version}.safetensors" for version in (1, 2)}


@torch.no_grad()
def outputs(model, tokenizer, texts, layer):
    """The layer's output for each text."""
    found = []

    def keep(module, inputs, output):
        found.append((output[0] if isinstance(output, tuple) else output)[0].double().numpy())

    with model.base_model.get_submodule(layer).register_forward_hook(keep):
        for text in texts:
            ids = tokenizer(text if isinstance(text, str) else " ".join(text), return_tensors="pt").input_ids
            model.base_model(input_ids=ids)
    return found


def token_tags(kind, words=WORDS, tags=TAGS):
    """From how the tiny vocabulary is built: a word that ends in s has two tokens."""
    edge, found = [None] * (kind == "bert"), []
    for sentence, labels in zip(words, tags, strict=True):
        sizes = [1 + (word.endswith("s") and word != "this") for word in sentence]
        found += [*edge, *np.repeat(np.array(labels, object), sizes), *edge]
    return np.array(found, object)


def gap(X, labels):
    """The greatest difference between class means, in standard deviations."""
    means = [X[np.equal(labels, label)].mean(0) for label in set(labels) - {None}]
    return np.ptp(means, axis=0).max() / X.std()


def assert_scrubbed(scrubber, model, tokenizer, labels):
    for layer in scrubber.erasers:
        assert gap(np.concatenate(outputs(model, tokenizer, WORDS, layer)), labels) > 0.1
        with scrubber.apply(model):
            assert gap(np.concatenate(outputs(model, tokenizer, WORDS, layer)), labels) < 1e-4


@pytest.fixture(scope="module")
def fitted():
    model, tokenizer = tiny("gpt2")
    return model, tokenizer, efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)


@pytest.mark.parametrize("kind", KINDS)
def test_class_means_are_equal_in_every_block(kind, recwarn):
    model, tokenizer = tiny(kind)
    tokenizer.padding_side = "left"
    scrubber = efface.scrub(model.train(), tokenizer, WORDS, sensitive_features=TAGS, batch_tokens=100)
    assert model.training and not any(module._forward_hooks for module in model.modules())
    assert len(scrubber.erasers) == 3 and not recwarn.list
    assert_scrubbed(scrubber, model.eval(), tokenizer, token_tags(kind))


def test_agrees_with_concept_erasure_fitted_layer_by_layer(fitted):
    model, tokenizer, scrubber = fitted
    one_hot = torch.tensor(pd.get_dummies(token_tags("gpt2")).to_numpy(float))
    with ExitStack() as hooks:
        for index, block in enumerate(model.transformer.h):
            X = torch.tensor(np.concatenate(outputs(model, tokenizer, WORDS, f"h.{index}")))
            eraser = LeaceEraser.fit(X, one_hot, shrinkage=False, svd_tol=1e-6)
            hooks.enter_context(block.register_forward_hook(lambda _, __, x, e=eraser: e(x.double()).float()))
        expected = outputs(model, tokenizer, WORDS[:5], "ln_f")
    with scrubber.apply(model):
        found = outputs(model, tokenizer, WORDS[:5], "ln_f")
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-3)


def test_each_block_runs_once_for_each_batch():
    model, tokenizer = tiny("llama", blocks=6)
    runs = []
    for block in model.model.layers:  # inside the block, since a replayed block's own hooks still run
        block.mlp.register_forward_hook(lambda module, inputs, output: runs.append(len(output)))
    efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS, batch_tokens=200)
    assert sum(texts for texts in runs if texts > 1) == 6 * len(WORDS)


def test_named_layers_are_fitted_in_running_order():
    model, tokenizer = tiny("gpt2")
    layers = ["ln_f", -1, "transformer.h.1.mlp", "h.1.attn", "wte"]
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS, layers=layers)
    assert list(scrubber.erasers) == ["wte", "h.1.attn", "h.1.mlp", "h.2", "ln_f"]
    labels = token_tags("gpt2")
    with scrubber.apply(model):
        for layer in scrubber.erasers:
            assert gap(np.concatenate(outputs(model, tokenizer, WORDS, layer)), labels) < 1e-4


def test_blocks_that_return_several_outputs():
    config = transformers.T5Config(vocab_size=SIZES["vocab_size"], d_model=24, d_ff=24, d_kv=8, num_layers=3)
    torch.manual_seed(0)
    whole, tokenizer = transformers.T5Model(config).eval(), tiny_tokenizer("t5")
    with pytest.raises(efface.InputError, match="get_encoder"):
        efface.scrub(whole, tokenizer, WORDS, sensitive_features=TAGS)
    scrubber = efface.scrub(whole.get_encoder(), tokenizer, WORDS, sensitive_features=TAGS, batch_tokens=100)
    assert_scrubbed(scrubber, whole.get_encoder(), tokenizer, token_tags("t5"))


def test_blocks_that_cannot_be_replayed_are_run_again():
    model, tokenizer = tiny("gpt2")
    first = {}
    model.transformer.h[0].register_forward_hook(lambda module, inputs, output: first.update(output=output))
    model.transformer.h[2].mlp.register_forward_hook(lambda module, inputs, output: output + first["output"])
    with pytest.warns(efface.EffaceWarning, match="share state"):
        scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)
    assert_scrubbed(scrubber, model, tokenizer, token_tags("gpt2"))


@pytest.mark.parametrize("missing", [None, -100, np.nan])
def test_sparse_labels_are_erased_without_throwing_other_tokens_far(missing):
    """There are fewer labelled tokens than dimensions, so their own covariance is singular."""
    model, tokenizer = tiny("bert")
    tags = [[int(tag == "DET") if row < 3 else None for tag in each] for row, each in enumerate(TAGS)]
    given = [[missing if tag is None else tag for tag in each] for each in tags]
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=given, layers=[0])
    assert_scrubbed(scrubber, model, tokenizer, token_tags("bert", WORDS, tags))
    X = np.concatenate(outputs(model, tokenizer, WORDS, "encoder.layer.0"))
    assert scrubber.erasers["encoder.layer.0"](X).var(0).sum() < X.var(0).sum()


@pytest.mark.parametrize(("kind", "summary"), [("bert", 0), ("llama", -1)])
def test_labels_per_text_leave_tokens_and_summaries_alike(kind, summary):
    model, tokenizer = tiny(kind)
    texts, labels = topics()
    labels[0] = None
    scrubber = efface.scrub(model, tokenizer, pd.Series(texts), sensitive_features=pd.Series(labels))
    for layer in scrubber.erasers:
        with scrubber.apply(model):
            states = outputs(model, tokenizer, texts, layer)
        assert gap(np.concatenate(states), np.repeat(labels, list(map(len, states)))) < 1e-4
        assert gap(np.array([each.mean(0) for each in states]), labels) < 1e-4
        assert gap(np.array([each[summary] for each in states]), labels) < 1e-4


def with_sink(model):
    """As in a trained decoder, the first token's state is huge in one coordinate, from the first block on."""
    model.transformer.wpe.weight.data[0, 3] = 500
    return model


@pytest.mark.parametrize("per_word", [True, False])
def test_an_outsized_first_token_neither_steers_the_eraser_nor_is_moved_far(per_word):
    model, tokenizer = with_sink(tiny_model("gpt2")), tiny_tokenizer("gpt2")
    words, tags = [["the", *each] for each in WORDS], [["DET", *each] for each in TAGS]
    by_length = [len(each) > 6 for each in words]  # so the classes differ in their share of first tokens
    labels = tags if per_word else by_length
    scrubber = efface.scrub(model, tokenizer, words, sensitive_features=labels, batch_tokens=100)
    before = outputs(model, tokenizer, words, "h.2")
    with scrubber.apply(model):
        after = outputs(model, tokenizer, words, "h.2")
    rest = [each[1:] for each in after]
    expected = token_tags("gpt2") if per_word else np.repeat(by_length, list(map(len, rest)))
    assert gap(np.concatenate(rest), expected) < 1e-3
    assert np.linalg.norm(after[0][0] - before[0][0]) < 0.05 * np.linalg.norm(before[0][0])


def test_labels_on_nothing_but_the_sink_are_refused():
    words, labels = [[first, "cat", "see"] for first in ("the", "a")], [[tag, None, None] for tag in "xy"]
    with pytest.raises(efface.InputError, match="attention sink"):
        efface.scrub(
            with_sink(tiny_model("gpt2")), tiny_tokenizer("gpt2"), words * 2, sensitive_features=labels * 2
        )


def test_continuous_labels_lose_their_covariance():
    model, tokenizer = tiny("gpt2")
    lengths = [[1e6 + len(word) for word in words] for words in WORDS]
    scrubber = efface.scrub(model, tokenizer, WORDS, sensitive_features=lengths)
    z = token_tags("gpt2", WORDS, lengths).astype(float)
    with scrubber.apply(model):
        X = np.concatenate(outputs(model, tokenizer, WORDS, "h.2"))
    assert np.abs(np.corrcoef(z, X.T)[0, 1:]).max() < 1e-4


@pytest.mark.parametrize("method", ["inlp", "igbp"])
def test_other_estimators_are_fitted_on_the_scrubbed_layers_before(method, here):
    model, tokenizer = tiny("gpt2", blocks=2)
    estimator = fast()[method].set_params(max_rows=300)
    efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS, estimator=estimator).save("s")
    first, second = efface.Scrubber.load("s").erasers.values()
    assert (second.method, second.info["rows"]["used"]) == (method, 300) and not hasattr(estimator, "eraser_")
    with efface.integrations.torch.erase_inside(model.transformer.h[0], first):
        X = np.concatenate(outputs(model, tokenizer, WORDS, "h.1"))
    original = np.concatenate(outputs(model, tokenizer, WORDS, "h.1"))
    labels = token_tags("gpt2")
    assert gap(second(X), labels) < gap(X, labels) and gap(second(X), labels) < 0.5 * gap(original, labels)


@torch.no_grad()
def test_generation_with_a_cache_is_scrubbed_as_a_full_pass_is(fitted):
    model, tokenizer, scrubber = fitted
    ids = tokenizer("the cat sees", return_tensors="pt").input_ids
    options = {
        "max_new_tokens": 5,
        "min_new_tokens": 5,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    with scrubber.apply(model):
        generated = model.generate(ids, **options)
        expected = model(generated.sequences).logits[0, -6:-1]
    torch.testing.assert_close(torch.cat(generated.logits), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(model(generated.sequences).logits[0, -6:-1], expected, atol=0.1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(fitted, dtype, recwarn):
    _, tokenizer, scrubber = fitted
    half = tiny_model("gpt2").to(dtype)
    for each in (scrubber, efface.scrub(half, tokenizer, WORDS, sensitive_features=TAGS)):
        with each.apply(half.transformer):  # without its head
            assert gap(np.concatenate(outputs(half, tokenizer, WORDS, "h.2")), token_tags("gpt2")) < 0.02
    assert not recwarn.list


def test_a_scrubber_reaches_inside_a_sentence_transformer(here):
    save_tiny("bert", "m")
    model, (texts, labels) = SentenceTransformer("m"), topics()
    with efface.scrub(*tiny("bert"), texts, sensitive_features=labels).apply(model):
        assert gap(model.encode(texts), labels) < 1e-4


@torch.no_grad()
def test_a_compiled_model_that_has_run_is_scrubbed_and_can_be_fitted(fitted):
    model, (_, tokenizer, scrubber) = tiny_model("gpt2"), fitted
    ids = tokenizer("the cat sees", return_tensors="pt").input_ids
    model.transformer.compile(backend="eager")
    plain = model(ids).logits
    with scrubber.apply(model), scrubber.apply(fitted[0]):
        torch.testing.assert_close(model(ids).logits, fitted[0](ids).logits)
    torch.testing.assert_close(model(ids).logits, plain)
    model.transformer.h[1] = torch.compile(model.transformer.h[1], backend="eager")
    with efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS).apply(fitted[0]):
        assert gap(np.concatenate(outputs(fitted[0], tokenizer, WORDS, "h.2")), token_tags("gpt2")) < 1e-4


def test_an_offloaded_model_is_fitted_and_recognised(here, recwarn):
    model, tokenizer = tiny("llama")
    model.save_pretrained("m")
    places = dict.fromkeys(["model.embed_tokens", "model.layers"], "disk")
    places |= dict.fromkeys(["model.norm", "model.rotary_emb", "lm_head"], "cpu")
    offloaded = type(model).from_pretrained("m", device_map=places, offload_folder="offload")
    for fitted_on, applied_to in ((model, offloaded), (offloaded, model)):
        scrubber = efface.scrub(fitted_on, tokenizer, WORDS, sensitive_features=TAGS, layers=[0, 2])
        with scrubber.apply(applied_to):
            states = outputs(applied_to, tokenizer, WORDS, "layers.2")
        assert gap(np.concatenate(states), token_tags("llama")) < 1e-4
    assert offloaded.model.embed_tokens.weight.is_meta
    assert not [each for each in recwarn if each.category is efface.EffaceWarning]


@torch.no_grad()
def test_the_same_weights_are_scrubbed_under_another_wrapper(here, recwarn):
    config = transformers.T5Config(vocab_size=SIZES["vocab_size"], d_model=24, d_ff=24, d_kv=8, num_layers=2)
    torch.manual_seed(0)
    whole, tokenizer = transformers.T5ForConditionalGeneration(config).eval(), tiny_tokenizer("t5")
    whole.save_pretrained("m")
    alone = transformers.T5EncoderModel.from_pretrained("m")
    for fitted_on, applied_to in ((whole.encoder, alone), (alone, whole.encoder), (alone, whole)):
        with efface.scrub(fitted_on, tokenizer, WORDS, sensitive_features=TAGS).apply(applied_to):
            states = outputs(getattr(applied_to, "encoder", applied_to), tokenizer, WORDS, "block.1")
        assert gap(np.concatenate(states), token_tags("t5")) < 1e-4
    assert not [each for each in recwarn if each.category is efface.EffaceWarning]


def test_a_wrapper_of_two_models_is_refused(fitted):
    with pytest.raises(efface.InputError, match="several models"):
        fitted[2].apply(torch.nn.ModuleDict({"query": fitted[0], "document": tiny_model("gpt2")}))


def test_another_model_is_noticed(fitted):
    scrubber = fitted[2]
    for other in (tiny_model("llama"), tiny_model("gpt2", blocks=4)):
        with pytest.raises(efface.InputError, match="gpt2, 3 blocks of dimension 24"):
            scrubber.apply(other)
    with pytest.warns(efface.EffaceWarning, match="weights are not those"):
        scrubber.apply(tiny_model("gpt2", seed=1)).remove()


def test_long_texts_are_truncated_with_a_warning_and_empty_ones_skipped(fitted):
    model, tokenizer, _ = fitted
    with pytest.warns(efface.EffaceWarning, match="limit of 32 tokens"):
        scrubber = efface.scrub(
            model, tokenizer, ["the cat " * 40, "a", "", "dog"], sensitive_features=list("abab")
        )
    assert scrubber.info["tokens"] == 34


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitive_features": TAGS[1:]}, "60 texts but labels for 59"),
        ({"sensitive_features": [TAGS[0][1:], *TAGS[1:]]}, "Text 0 .* words but"),
        ({"sensitive_features": ["a"] * 60}, "one class"),
        ({"sensitive_features": None}, "a label for each text"),
        ({"texts": [" ".join(words) for words in WORDS]}, "list of words"),
        ({"texts": "the cat"}, "list of texts"),
        ({"texts": [None, *WORDS[1:]]}, "Text 0"),
        ({"layers": [3]}, "no block 3"),
        ({"layers": ["lm_head"]}, "no layer 'lm_head'"),
        ({"layers": ["h"]}, "runs 0 times"),
        ({"estimator": efface.LEACE(conditional=True)}, "conditional"),
        ({"estimator": "igbp"}, "efface estimator"),
        ({"model": "gpt2"}, "from_pretrained"),
    ],
)
def test_bad_input_is_refused(fitted, changes, message):
    arguments = {"model": fitted[0], "tokenizer": fitted[1], "texts": WORDS, "sensitive_features": TAGS}
    with pytest.raises(efface.InputError, match=message):
        efface.scrub(**arguments | changes)


def test_a_failed_fit_leaves_the_model_as_it_was():
    model, tokenizer = tiny("gpt2")
    model.transformer.h[2].mlp.c_proj.bias.data[0] = np.inf
    with pytest.raises(efface.InputError, match="' returned NaN or infinity"):
        efface.scrub(model, tokenizer, WORDS, sensitive_features=TAGS)
    assert not any(module._forward_hooks or "forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("version", SAVED)
def test_every_format_still_opens_and_scrubs(version, fitted, recwarn):
    with efface.Scrubber.load(SAVED[version]).apply(fitted[0]):
        assert gap(np.concatenate(outputs(*fitted[:2], WORDS, "h.2")), token_tags("gpt2")) < 1e-4
    assert not recwarn.list


def test_a_file_is_written_the_same_each_time_and_opens_without_torch(fitted, here):
    fitted[2].save("first")
    code = "from efface import Scrubber, scrub; Scrubber.load('first').save('second')"
    code += "; import sys; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (here / "first").read_bytes() == (here / "second").read_bytes()


def test_bad_files_are_told_apart(here):
    whole = SAVED[2].read_bytes()
    newer = safetensors.numpy.save({"x": np.zeros(1)}, {"efface_scrubber": json.dumps({"format_version": 3})})
    for content, message in [
        (whole[:40], "cut short"),
        (whole[:-40], "cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b"h.0", b"h.1"), "checksum"),
        ((ROOT / "tests/saved/format-3.safetensors").read_bytes(), "not a scrubber"),
        (b"text,label\n", "not a scrubber"),
        (newer, "newer format"),
    ]:
        (here / "s").write_bytes(content)
        with pytest.raises(efface.InputError, match=message):
            efface.Scrubber.load("s")
