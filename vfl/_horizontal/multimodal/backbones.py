"""Features of images, videos and texts from a frozen Hugging Face model."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vfl._base.arguments import whole
from vfl._base.errors import InputError, listing
from vfl._horizontal.multimodal.dataset import each_of
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.trainer import Device, usable_device

Source = str | os.PathLike[str]
_INSTALL = "Pretrained features need transformers and Pillow: pip install 'vfl[multimodal]'"


def image_features(
    images: Iterable[Any], model: Source, *, batch_size: int = 16, device: Device = "cpu"
) -> list[Tensor | None]:
    """Return a (1, features) tensor for each image: the model's last states, averaged over space.

    Parameters
    ----------
    images
        Files, Pillow images, or uint8 arrays of (height, width) or (height, width, 3). None marks a
        missing image, and stays None.
    model
        A Hugging Face name or folder, such as "google/mobilenet_v2_1.0_224". Its own processor
        resizes and normalises the images.
    batch_size, device
        How many inputs the model takes at once, and the torch device.
    """
    stills = (None if image is None else [image] for image in each_of("images", images))
    return _frame_features("Image", stills, model, 1, batch_size, device)


def video_features(
    videos: Iterable[Any],
    model: Source,
    *,
    every: int = 25,
    batch_size: int = 16,
    device: Device = "cpu",
) -> list[Tensor | None]:
    """Return a (frames, features) tensor for each video: the `image_features` of sampled frames.

    Parameters
    ----------
    videos
        Iterables of decoded frames, such as arrays. None marks a missing video, and stays None.
    model, batch_size, device
        As for `image_features`.
    every
        One frame in this many is used.
    """
    every = whole("every", every, 1, MAX_COUNT)
    return _frame_features("Video", each_of("videos", videos), model, every, batch_size, device)


def text_features(
    texts: Iterable[str | None],
    model: Source,
    *,
    max_tokens: int = 512,
    batch_size: int = 16,
    device: Device = "cpu",
) -> list[Tensor | None]:
    """Return a (tokens, features) tensor for each text: the model's last states for all its tokens.

    Parameters
    ----------
    texts
        Strings. None marks a missing text, and stays None.
    model
        A Hugging Face name or folder, such as "sentence-transformers/all-MiniLM-L6-v2".
    max_tokens
        A text is truncated to this length, special tokens included, or to the model's own limit.
    batch_size, device
        How many inputs the model takes at once, and the torch device.
    """
    longest, texts = whole("max_tokens", max_tokens, 3, MAX_COUNT), list(each_of("texts", texts))
    for at, text in enumerate(texts):
        if not (text is None or isinstance(text, str)):
            raise InputError(f"Text {at} is a {type(text).__name__}. Use None for a missing one.")
    backbone = _frozen(model, "input_ids", device)
    tokenizer = _loaded("AutoTokenizer", model, padding_side="right")
    # For a folder with no vocabulary, transformers makes a tokenizer that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) or tokenizer.pad_token is None:
        raise InputError(f"{model} needs a tokenizer with a vocabulary and a padding token.")
    positions = getattr(backbone.config, "max_position_embeddings", longest)
    longest = min(longest, tokenizer.model_max_length, positions)

    def encode(batch: list[str]) -> list[Tensor]:
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        real = tokens["attention_mask"].bool()
        states = backbone(**tokens.to(backbone.device)).last_hidden_state.cpu()
        return [own[kept] for own, kept in zip(states, real, strict=True)]

    present = ((at, text) for at, text in enumerate(texts) if text is not None)
    states = dict(_in_batches(encode, present, batch_size))
    return [states.get(at) for at in range(len(texts))]


def _frame_features(
    what: str, videos: Iterable[Any], model: Source, every: int, batch_size: int, device: Device
) -> list[Tensor | None]:
    backbone, rows = _frozen(model, "pixel_values", device), list[list[Tensor]]()
    processor = _loaded("AutoImageProcessor", model)

    def frames() -> Iterator[tuple[int, Tensor]]:
        for at, video in enumerate(videos):
            rows.append([])
            if video is not None:
                if isinstance(video, str | bytes) or not isinstance(video, Iterable):
                    raise InputError(f"{what} {at} must be its frames. Decode a file first.")
                for frame in itertools.islice(video, 0, None, every):
                    picture = _picture(f"{what} {at}", frame)
                    # Stated, since the channel axis of a tiny image would be guessed wrongly.
                    options = {"return_tensors": "pt", "input_data_format": "channels_last"}
                    yield at, processor(np.array(picture), **options)["pixel_values"]

    def encode(batch: list[Tensor]) -> list[Tensor]:
        if len({pixels.shape for pixels in batch}) > 1:
            return [row for pixels in batch for row in encode([pixels])]
        states = backbone(pixel_values=torch.cat(batch).to(backbone.device)).last_hidden_state
        return list((states.mean((2, 3)) if states.ndim == 4 else states.mean(1)).cpu())

    for at, row in _in_batches(encode, frames(), batch_size):
        rows[at].append(row)
    return [torch.stack(own) if own else None for own in rows]


def _in_batches(
    encode: Callable[[list[Any]], list[Tensor]], owned: Iterator[tuple[int, Any]], batch_size: int
) -> Iterator[tuple[int, Tensor]]:
    size = whole("batch_size", batch_size, 1, MAX_COUNT)
    while batch := list(itertools.islice(owned, size)):
        yield from zip([at for at, _ in batch], encode([item for _, item in batch]), strict=True)


def _picture(what: str, image: Any) -> Any:
    try:
        from PIL import Image, ImageOps
    except ModuleNotFoundError:
        raise InputError(_INSTALL) from None

    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as opened:
                return ImageOps.exif_transpose(opened).convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{what} cannot be read: {error}") from None
    if not isinstance(image, Image.Image):
        array = np.asarray(image.cpu() if isinstance(image, Tensor) else image)
        shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
        if not (array.dtype == np.uint8 and array.size and shaped):
            raise InputError(
                f"{what} needs uint8 pixels of (height, width) or (height, width, 3), not "
                f"{array.dtype} of {array.shape}."
            )
        image = Image.fromarray(array)
    return image.convert("RGB")


def _frozen(model: Source, takes: str, device: Device) -> Any:
    device = usable_device(device)
    # Safetensors alone, since torch's own format is a pickle.
    backbone, report = _loaded("AutoModel", model, use_safetensors=True, output_loading_info=True)
    if backbone.main_input_name != takes or backbone.config.is_encoder_decoder:
        kind = "text" if takes == "input_ids" else "images"
        raise InputError(f"{model} is not an encoder of {kind}.")
    # A pooler is never used here, and many checkpoints have none.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"{model} lacks the weights {listing(missing, 3)}. They would be drawn at random, and "
            "each party would get other features."
        )
    return backbone.float().to(device).eval().requires_grad_(False)


def _loaded(kind: str, model: Source, **options: Any) -> Any:
    try:
        import transformers
    except ModuleNotFoundError:
        raise InputError(_INSTALL) from None

    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"model must be a name on the hub or a folder, not {type(model).__name__}."
        )
    if (isinstance(model, os.PathLike) or Path(model).is_absolute()) and not Path(model).is_dir():
        raise InputError(f"There is no folder {model}.")
    try:
        loader = getattr(transformers, kind)
        return loader.from_pretrained(os.fspath(model), trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"{model} cannot be loaded: {error}") from error
