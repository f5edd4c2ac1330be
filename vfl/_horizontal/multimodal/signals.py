"""Features of sound and of sensors, which need no pretrained model."""

import math
from collections.abc import Iterable
from typing import Any

import scipy.signal
import torch
from torch import Tensor

from vfl._base.arguments import boolean, real, whole
from vfl._base.errors import InputError
from vfl._horizontal.multimodal.dataset import as_floats, each_of

_RATE, _LOWEST_HZ = 16_000, 20
_QUIETEST = torch.finfo(torch.float32).eps
_PCM = {"uint8": (2**7, 2**7), "int16": (0, 2**15), "int32": (0, 2**31)}
"""The value of silence, and the full scale."""


def sensor_features(windows: Iterable[Any], *, standardize: bool = True) -> list[Tensor | None]:
    """Return a (time, axes) tensor for each window of sensor readings.

    Parameters
    ----------
    windows
        Arrays of (time, axes). None marks a missing window, and stays None.
    standardize
        Gives each axis of a window mean 0 and variance 1, which discards orientation and amplitude.
    """
    standardize, features = boolean("standardize", standardize), list[Tensor | None]()
    for at, window in enumerate(each_of("windows", windows)):
        if window is None:
            features.append(None)
            continue
        steps = as_floats(f"Window {at}", window)
        if steps.ndim not in (1, 2) or not steps.numel():
            raise InputError(f"Window {at} needs (time, axes), not {tuple(steps.shape)}.")
        steps = steps.reshape(len(steps), -1)
        features.append(_standardized(steps) if standardize else steps)
    return features


def audio_features(
    clips: Iterable[Any],
    sample_rate: int,
    *,
    n_mels: int = 80,
    window_ms: float = 25,
    hop_ms: float = 10,
    standardize: bool = True,
) -> list[Tensor | None]:
    """Return log-mel energies, as (frames, n_mels), for each clip mixed to mono at 16 kHz.

    Parameters
    ----------
    clips
        Arrays of (samples,) or (samples, channels). Integers are read as PCM. None marks a missing
        clip, and stays None.
    sample_rate
        The clips' samples per second.
    n_mels, window_ms, hop_ms
        The number of mel bands, and the length and stride of a frame in milliseconds.
    standardize
        Gives each band of a clip mean 0 and variance 1.
    """
    rate = whole("sample_rate", sample_rate, 1000, 10**6)
    standardize = boolean("standardize", standardize)
    window = round(real("window_ms", window_ms, 1, 1000) * _RATE / 1000)
    hop = round(real("hop_ms", hop_ms, 1, 1000) * _RATE / 1000)
    size = 2 ** math.ceil(math.log2(window))
    bank = _mel_bank(whole("n_mels", n_mels, 1, 1024), size)
    taper, features = torch.hamming_window(window, periodic=False), list[Tensor | None]()
    for at, clip in enumerate(each_of("clips", clips)):
        if clip is None:
            features.append(None)
            continue
        samples = _mono(f"Clip {at}", clip, rate)
        samples = torch.nn.functional.pad(samples, (0, max(0, window - len(samples))))
        frames = samples.unfold(0, window, hop)
        power = torch.fft.rfft((frames - frames.mean(1, keepdim=True)) * taper, size).abs() ** 2
        energies = (power @ bank).clamp(min=_QUIETEST).log()
        features.append(_standardized(energies) if standardize else energies)
    return features


def _standardized(steps: Tensor) -> Tensor:
    # In single precision, a constant axis would come out as its mean's rounding error, magnified.
    steps = steps.double()
    return ((steps - steps.mean(0)) / (steps.std(0, correction=0) + 1e-5)).float()


def _mono(what: str, clip: Any, rate: int) -> Tensor:
    samples = as_floats(what, clip)
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or not 0 < samples.shape[1] <= len(samples):
        raise InputError(
            f"{what} needs (samples,) or (samples, channels), not {tuple(samples.shape)}. "
            "Pass a list of clips."
        )
    samples = samples.mean(1)
    if pcm := _PCM.get(str(getattr(clip, "dtype", "")).removeprefix("torch.")):
        samples = (samples - pcm[0]) / pcm[1]
    if rate == _RATE:
        return samples
    return torch.from_numpy(scipy.signal.resample_poly(samples.numpy(), _RATE, rate))


def _mel_bank(n_mels: int, size: int) -> Tensor:
    """(frequencies, n_mels): triangles that are evenly spaced on the mel scale."""
    mels = (torch.fft.rfftfreq(size, 1 / _RATE, dtype=torch.float64) / 700).log1p()
    edges = torch.linspace(math.log1p(_LOWEST_HZ / 700), mels[-1], n_mels + 2, dtype=torch.float64)
    bank: Tensor = (1 - (mels[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp(min=0)
    if not bank.any(0).all():
        raise InputError("A mel band would be empty. Lower n_mels, or raise window_ms.")
    return bank.float()
