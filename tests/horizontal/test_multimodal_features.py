import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy import stats
from transformers import audio_utils

import vfl
from vfl.horizontal import (
    audio_features,
    image_features,
    sensor_features,
    text_features,
    video_features,
)

torch.set_num_threads(1)
PIXELS = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "pump", "rattles"]


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("mobilenet")
    config = transformers.MobileNetV2Config(depth_multiplier=0.05, finegrained_output=False)
    module = transformers.MobileNetV2Model(config)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1  # With its first statistics, every output would be near zero.
    module(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1)
    module.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "MobileNetV2ImageProcessor", "size": {"shortest_edge": 32}, '
        '"crop_size": {"height": 32, "width": 32}}'
    )
    return folder, module.eval()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 6}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    module = transformers.BertModel(config, add_pooling_layer=False)
    module.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder, module.eval()


def test_log_mel_matches_the_filterbank_of_transformers():
    clip = np.random.default_rng(0).normal(0.1, 0.2, 4000)
    bank = audio_utils.mel_filter_bank(
        257, 80, 20, 8000, 16_000, mel_scale="kaldi", triangularize_in_mel_space=True
    )
    options = {"power": 2, "center": False, "log_mel": "log", "remove_dc_offset": True}
    expected = audio_utils.spectrogram(
        clip, np.hamming(400), 400, 160, 512, mel_filters=bank, **options
    ).T
    [raw] = audio_features([clip], 16_000, standardize=False)
    np.testing.assert_allclose(raw, expected, atol=1e-3)
    [standardized, missing, silent] = audio_features([clip, None, np.zeros(9)], 16_000)
    np.testing.assert_allclose(standardized, stats.zscore(expected), atol=1e-3)
    assert missing is None
    assert torch.equal(silent, torch.zeros(1, 80))


def test_a_tone_is_the_same_at_any_rate_and_in_any_format():
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 1000 * np.arange(rate // 5) / rate)

    stereo = (np.stack([tone(44_100)] * 2, 1) * 2**15).astype(np.int16)
    [first] = audio_features([tone(16_000)], 16_000, standardize=False)
    [second] = audio_features([stereo], 44_100, standardize=False)
    assert torch.equal(first.argmax(1), second.argmax(1))
    torch.testing.assert_close(first.amax(1), second.amax(1), atol=0.01, rtol=0)


def test_each_axis_of_each_window_is_standardised():
    windows = np.random.default_rng(0).normal(5, 3, (4, 20, 3)).astype(np.float16)
    expected = stats.zscore(windows.astype(float), axis=1)
    np.testing.assert_allclose(torch.stack(sensor_features(windows)), expected, atol=1e-4)
    np.testing.assert_array_equal(sensor_features(windows, standardize=False)[1], windows[1])
    assert not sensor_features([np.full(77, 9.81)])[0].any()


def test_images_and_frames_get_the_pooled_output_of_the_backbone(mobilenet, tmp_path):
    folder, module = mobilenet
    with torch.no_grad():
        expected = module(torch.tensor(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
    assert expected.std(0).mean() > 0.1
    Image.fromarray(PIXELS[2]).save(tmp_path / "photo.png")
    images = [
        None,
        PIXELS[0],
        Image.fromarray(PIXELS[1]),
        tmp_path / "photo.png",
        PIXELS[3, :3, :, 0],
    ]
    missing, *found, gray = image_features(images, folder, batch_size=2)
    torch.testing.assert_close(torch.cat(found), expected[:3], atol=0.02, rtol=0)
    assert missing is None
    assert gray.shape == (1, expected.shape[1])
    assert not gray.requires_grad

    whole, short, empty = video_features([PIXELS, iter(PIXELS[1:2]), []], folder, every=2)
    torch.testing.assert_close(torch.cat([whole, short]), expected[[0, 2, 4, 1]], atol=0.02, rtol=0)
    assert empty is None


def test_texts_get_their_own_tokens_states(bert):
    folder, module = bert
    short, missing, long = text_features(["Pump", None, "the pump rattles " * 9], folder)
    for found, tokens in [(short, [2, 6, 3]), (long, [2, 5, 6, 7, 5, 3])]:
        torch.testing.assert_close(found, module(torch.tensor([tokens])).last_hidden_state[0])
    assert missing is None


def test_a_model_that_would_give_nonsense_is_refused(bert, tmp_path):
    folder, module = bert
    with pytest.raises(vfl.Error, match="not an encoder of images"):
        image_features(PIXELS, folder)
    module.config.save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"never opened")
    with pytest.raises(vfl.Error, match="safetensors"):
        text_features(["pump"], tmp_path)
    module.save_pretrained(tmp_path)
    with pytest.raises(vfl.Error, match=r"vocabulary|cannot be loaded"):
        text_features(["pump"], tmp_path)
    module.save_pretrained(tmp_path, state_dict=dict(list(module.state_dict().items())[1:]))
    with pytest.raises(vfl.Error, match="drawn at random"):
        text_features(["pump"], tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: audio_features(np.zeros(500), 16_000), "list of clips"),
        (lambda _: audio_features([np.zeros((2, 500))], 16_000), r"\(samples, channels\)"),
        (lambda _: audio_features([np.zeros(500)], 16_000, n_mels=400), "band would be empty"),
        (lambda _: sensor_features([[1, np.inf]]), "infinite"),
        (lambda model: text_features("one text", model), "must be a list"),
        (lambda model: text_features([np.nan], model), "Use None"),
        (lambda model: image_features([PIXELS[0] / 255], model), "uint8"),
        (lambda model: image_features([model / "config.json"], model), "cannot be read"),
        (lambda model: image_features(PIXELS, model / "absent"), "no folder"),
        (lambda model: video_features(["film.mp4"], model), "Decode"),
    ],
)
def test_bad_input_is_explained(call, message, mobilenet):
    with pytest.raises(vfl.Error, match=message):
        call(mobilenet[0])
