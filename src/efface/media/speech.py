"""A speech model as a function from recordings to vectors."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import resample_poly

from efface.integrations.huggingface import safe_loading, torch, transformers
from efface.media.decoding import Clip

WINDOW_SECONDS = 30  # all that Whisper takes at once


class _Window(NamedTuple):
    clip: int
    features: Any
    own_share: float  # of the model's frames; the rest are padding


class SpeechEncoder:
    """The mean of the last states of Whisper, or of a model like wav2vec 2.0, over a recording's own frames."""

    def __init__(self, name: str, device: str | None) -> None:
        with safe_loading(name, device):
            model = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            self._is_whisper = model.config.model_type == "whisper"
            has_frames = (
                hasattr(model, "_get_feat_extract_output_lengths") and not model.config.is_encoder_decoder
            )
            if not (self._is_whisper or has_frames):
                raise ValueError("--audio takes Whisper, or a model like wav2vec 2.0, HuBERT or WavLM.")
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        encoder = model.get_encoder() if self._is_whisper else model
        self._model = encoder.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()

    def _windows(self, clips: Iterable[Clip]) -> Iterator[_Window]:
        """Only Whisper's are padded: padding changes the other models' frames, even under a mask."""
        rate = self._extractor.sampling_rate
        longest = self._extractor.n_samples if self._is_whisper else WINDOW_SECONDS * rate
        for number, clip in enumerate(clips):
            samples = resample_poly(clip.samples, rate, clip.rate)
            for window in np.array_split(samples, math.ceil(len(samples) / longest)):
                inputs = self._extractor(window, sampling_rate=rate, return_tensors="pt")
                own_share = len(window) / longest if self._is_whisper else 1
                yield _Window(number, inputs[self._model.main_input_name], own_share)

    def __call__(self, clips: Iterable[Clip], batch_size: int) -> np.ndarray:
        sums: dict[int, Any] = {}
        counts: dict[int, int] = {}
        for _, alike in itertools.groupby(self._windows(clips), lambda window: window.features.shape):
            while batch := list(itertools.islice(alike, batch_size)):
                with torch.inference_mode():
                    features = torch.cat([window.features for window in batch]).to(self._model.device)
                    states = self._model(features).last_hidden_state.cpu().numpy()
                for window, frames in zip(batch, states, strict=True):
                    own = frames[: math.ceil(round(window.own_share * len(frames), 6))]
                    sums[window.clip] = sums.get(window.clip, 0) + own.sum(0, dtype=np.float64)
                    counts[window.clip] = counts.get(window.clip, 0) + len(own)
        return np.array([sums[clip] / counts[clip] for clip in sums], np.float32)
