"""Serve an encoder and its eraser with fastembed. This file imports neither efface nor torch.

efface export gender.safetensors --model sentence-transformers/all-MiniLM-L6-v2 -o erased-model
python examples/serve_fastembed.py erased-model texts.txt erased.npy
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

folder, source, destination = sys.argv[1:]
dimension = onnxruntime.InferenceSession(f"{folder}/model.onnx").get_outputs()[0].shape[1]
# The graph has pooled and normalised before it erases, so fastembed does neither.
TextEmbedding.add_custom_model(
    "erased",
    pooling=PoolingType.DISABLED,
    normalization=False,
    sources=ModelSource(hf="erased"),
    dim=dimension,
    model_file="model.onnx",
)
model = TextEmbedding("erased", specific_model_path=folder)
erased = np.stack(list(model.embed(Path(source).read_text(encoding="utf-8").splitlines())))
np.save(destination, erased)
print(f"Encoded and erased {len(erased):,} texts.")
