"""A text encoder and its eraser as one ONNX graph, in a folder that embedding servers load."""

import json
import logging
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from efface._utils.atomic import replacing
from efface.eraser import Eraser
from efface.eraser.check import compare_encoders
from efface.errors import InputError, require
from efface.integrations._library import (
    SAMPLE_TEXTS,
    agree,
    build_in_redaction,
    check_suits,
    default_prompt,
    modules,
    normalize_first,
    tokenizers,
)
from efface.integrations.huggingface import check_is_new, torch
from efface.integrations.onnx import MAX_BYTES, add_eraser, onnx, weight_bytes
from efface.text.encoder import EncoderSpec, describe, encode_with, load_as_recorded

onnxruntime = require("onnxruntime", "onnx")
require("onnxscript", "onnx")
INPUTS = ("input_ids", "attention_mask")
UNERASED, OUTPUT, PER_TOKEN = "unerased", "sentence_embedding", "last_hidden_state"
DEFAULT_MAX_LENGTH = 512  # for a model with no limit, since servers need one


class _Encoder(torch.nn.Module):
    """From tokens to what `encode` returns."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        features = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
        return features["sentence_embedding"][:, : self.model.truncate_dim]


def _fitted_model(eraser: Eraser, spec: EncoderSpec) -> tuple[Any, EncoderSpec]:
    """The model, with the eraser's recorded settings for any that the caller left out."""
    record = eraser.encoder
    model, spec = load_as_recorded(
        replace(spec, max_length=spec.max_length or record.get("max_length")), record
    )
    if not (
        isinstance(model[0], modules.Transformer) and not model.supports("image") and model.tokenizer.is_fast
    ):
        raise InputError(
            f"{spec.model} is not one text transformer with a fast tokenizer, so it cannot be exported. "
            "Leave --model out to export the eraser alone."
        )
    if default_prompt(model) and not all(getattr(module, "include_prompt", True) for module in model):
        raise InputError(f"{spec.model} leaves its prompt out of its pooling, which the export cannot do.")
    if difference := compare_encoders(describe(model, spec), record).get("encoder"):
        raise InputError(f"The eraser was fitted on other vectors. {difference}")
    check_suits(model, eraser)
    build_in_redaction(model, eraser)
    model.max_seq_length = describe(model, spec)["max_length"] or DEFAULT_MAX_LENGTH
    model[0].auto_model.set_attn_implementation("eager")  # torch cannot export T5's fused attention
    return model.eval(), spec


def _write_tokenizer(model: Any, folder: Path) -> Any:
    """The tokenizer adds the prompt and redacts, so that no server can leave either out."""
    original = model.tokenizer
    tokenizer = tokenizers.Tokenizer.from_str(original.backend_tokenizer.to_str())
    if prompt := default_prompt(model):
        normalize_first(tokenizer, tokenizers.normalizers.Prepend(prompt))
    tokenizer.enable_truncation(model.max_seq_length, direction=original.truncation_side)
    tokenizer.enable_padding(
        direction=original.padding_side, pad_id=original.pad_token_id, pad_token=original.pad_token
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # the model's own class would rebuild it, without the prompt
        "model_input_names": INPUTS,
        "model_max_length": model.max_seq_length,
        **{name: getattr(original, name) for name in ("pad_token", "padding_side", "truncation_side")},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    return tokenizer


def _write_settings(model: Any, folder: Path) -> None:
    """What servers read beside the graph. Some demand a pooling, and every pooling gives the same vector."""
    config = model[0].auto_model.config
    settings = json.loads(config.to_json_string())
    # Text Embeddings Inference requires these names, and refuses a file that has a name beside its alias.
    for name, alias in (("hidden_size", "n_embd"), ("num_hidden_layers", "n_layer")):
        if alias not in settings:
            settings[name] = getattr(config.get_text_config(), name)
    if "max_position_embeddings" not in settings:  # some models cannot be loaded with that name added
        settings["max_trained_positions"] = model.max_seq_length
    settings["architectures"] = config.architectures or [type(model[0].auto_model).__name__]
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": model.max_seq_length}))
    (folder / "1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


def _tokens(tokenizer: Any, texts: list[str]) -> dict[str, np.ndarray]:
    batch = tokenizer.encode_batch(texts)
    ids, masks = [each.ids for each in batch], [each.attention_mask for each in batch]
    return dict(zip(INPUTS, (np.array(ids, np.int64), np.array(masks, np.int64)), strict=True))


def _exported(model: Any, example: dict[str, np.ndarray], name: str) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # they concern torch's own code
            return torch.onnx.export(
                _Encoder(model).eval(),
                tuple(map(torch.tensor, example.values())),
                input_names=INPUTS,
                output_names=[UNERASED],
                dynamic_shapes=[{0: "batch", 1: "tokens"}] * len(INPUTS),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export {name} to ONNX ({reason}).") from error


def _add_per_token_output(graph: Any, dimension: int) -> None:
    """Each token gets its text's erased vector, for servers that always pool the tokens themselves."""
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    graph.node.extend(
        [
            helper.make_node("Constant", [], ["efface_token_axis"], value_ints=[1]),
            helper.make_node("Unsqueeze", [OUTPUT, "efface_token_axis"], ["efface_one_token"]),
            helper.make_node("Shape", [INPUTS[0]], ["efface_tokens"]),
            helper.make_node("Concat", ["efface_tokens", "efface_token_axis"], ["efface_shape"], axis=0),
            helper.make_node("Expand", ["efface_one_token", "efface_shape"], [PER_TOKEN]),
        ]
    )
    graph.output.append(helper.make_tensor_value_info(PER_TOKEN, floats, ["batch", "tokens", dimension]))


def _check_agrees(program: Any, tokenizer: Any, model: Any, spec: EncoderSpec) -> None:
    """On a padded batch, and on one long text. The eraser is left out, since it may hide a difference."""
    with tempfile.TemporaryDirectory(prefix="efface-") as folder:
        program.save(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for texts in (SAMPLE_TEXTS, [" ".join(SAMPLE_TEXTS * 12)]):
        if not agree(session.run(None, _tokens(tokenizer, texts))[0], encode_with(model, texts, spec)):
            raise InputError(
                f"In ONNX, {spec.model} gives other vectors than `efface encode` does, so nothing was written. "
                "Serve it with sentence-transformers."
            )


def export_with_encoder(eraser: Eraser, spec: EncoderSpec, folder: Path) -> None:
    """Write a new folder with the tokenizer, and with one graph from its tokens to erased vectors.

    The encoder's pooling, prompt and maximum length are by default those that the eraser records.
    """
    check_is_new(folder)
    model, spec = _fitted_model(eraser, replace(spec, device="cpu"))
    with replacing(folder) as draft:
        draft.mkdir()
        _write_settings(model, draft)
        tokenizer = _write_tokenizer(model, draft)
        program = _exported(model, _tokens(tokenizer, SAMPLE_TEXTS), spec.model)
        _check_agrees(program, tokenizer, model, spec)
        whole = program.model_proto
        del whole.graph.output[:]
        for node in whole.graph.node:
            del node.metadata_props[:]  # stack traces, with the user's paths
        add_eraser(whole, eraser, UNERASED, OUTPUT)
        _add_per_token_output(whole.graph, eraser.width)
        is_large = weight_bytes(whole) > MAX_BYTES
        onnx.save(whole, draft / "model.onnx", save_as_external_data=is_large, location="model.onnx_data")
