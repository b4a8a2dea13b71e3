"""Serve an eraser with ONNX Runtime. This file does not import efface.

efface export gender.safetensors -o gender.onnx
python examples/serve_onnx.py gender.onnx vectors.npy erased.npy
"""

import sys

import numpy as np
import onnxruntime

model, source, destination = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
(erased,) = session.run(["erased"], {"vectors": np.load(source).astype(np.float32)})
np.save(destination, erased)
print(f"Erased {len(erased):,} rows.")
