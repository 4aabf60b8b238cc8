"""Hugging Face configs as letterbox fields. tests/peers compares them with the processors themselves."""

import json
import tomllib

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import padserve
from padserve.cli import main
from padserve.repository.files import parse_toml
from tests.support.letterboxes import noise
from tests.support.needs import ROOT

RESNET = ROOT / "examples/resnet-50"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PADDED = {"align": "start", "real_pad_value": 0}


def of(name, **config):
    return {"image_processor_type": f"{name}ImageProcessor", **config}


def timm(**config):
    return {"pretrained_cfg": {"input_size": [3, 224, 224], **config}}


@pytest.fixture
def read(tmp_path):
    def read(config, /, **beside):
        for name, content in {"preprocessor_config": config, **beside}.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (tmp_path / f"{name}.json").write_bytes(data)
        return padserve.preprocessor(tmp_path)

    return read


def test_resnet_is_pillows_resize_a_crop_and_a_normalization():
    photo = Image.fromarray(noise(333, 517, 3))
    levels = np.asarray(photo.resize((397, 256), Image.Resampling.BICUBIC))[16:240, 86:310]
    x, _ = padserve.letterbox(photo, **padserve.preprocessor(RESNET))
    np.testing.assert_allclose(x, ((levels / 255 - MEAN) / STD).transpose(2, 0, 1), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "fields"),
    [
        (of("ViT", size=384), {"size": [384, 384], "resize": "stretch", "interpolation": "linear", "mean": [0.5] * 3}),
        (of("DeiT"), {"size": [224, 224], "scaled": [256, 256], "interpolation": "cubic"}),
        (of("CLIP", size=336, crop_size=336), {"size": [336, 336], "short_side": 336, "background": 255}),
        (of("ConvNext"), {"size": [384, 384], "resize": "stretch"}),
        (of("Detr", size=480, max_size=640), {"short_side": 480, "long_side": 640, "multiple": 1, **PADDED}),
        (of("Detr", size=32, default_to_square=True), {"short_side": 32, "multiple": 1, **PADDED}),
        (of("RTDetr"), {"size": [640, 640], "mean": [0] * 3, "std": [1] * 3}),
        (of("Sam"), {"size": [1024, 1024], "long_side": 1024, **PADDED}),
        (of("ViT", do_rescale=False, image_mean=127.5, image_std=51), {"mean": 0.5, "std": 0.2}),
        (timm(crop_pct=0.95), {"size": [224, 224], "short_side": 235, "align": "center_even", "mean": MEAN}),
    ],
)
def test_fields(read, config, fields):
    assert fields.items() <= read(config).items()


def test_a_class_by_any_of_its_names_or_by_its_model(read):
    expected = read(of("Bit", size=256))
    for key, name in (
        ("feature_extractor_type", "BitFeatureExtractor"),
        ("image_processor_type", "BitImageProcessorFast"),
    ):
        assert read({key: name, "size": 256, "processor_class": "Other", "do_thumbnail": False}) == expected
    assert read({"size": 256}, config={"model_type": "dinov2"}) == expected
    assert read({"size": 256}, config={"model_type": "vit", **of("Bit")}) == expected
    assert read(of("ViT"), processor_config={"image_processor": of("Bit", size=256)}) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_reads_the_same(read, server, encoding):
    data = f"\r\n{json.dumps(of('Sam'))}\r\n".encode(encoding)
    assert read(data) == read(of("Sam")) == server.http.post("/v1/inspect", content=data).json()["letterbox"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (of("Qwen2VL"), "Qwen2VLImageProcessor"),
        ({"feature_extractor_type": "WhisperFeatureExtractor"}, "WhisperFeatureExtractor"),
        ({"size": 224}, "names no class"),
        (of("CLIP", auto_map={"AutoImageProcessor": "own.Processor"}), "auto_map"),
        (of("ViT", resample=0), "resample"),
        (of("ViT", do_flip_channel_order=True), "do_flip_channel_order"),
        (of("Detr", size_divisor=32), "size_divisor"),
        (of("Detr", size={"max_height": 9, "max_width": 9}), "max_height"),
        (of("Detr", pad_size={"height": 800, "width": 800}), "pad_size"),
        (of("CLIP", size=200), "crop_size"),
        (of("CLIP", do_resize=False), "crop_size"),
        (of("ViT", size="large"), "size"),
        (of("ViT", size={"height": 0, "width": 4}), "size must be at least 1"),
        (of("ViT", do_resize="false"), "do_resize must be true or false"),
        (of("ViT", image_mean=[124, 116, 104]), "image_mean"),
        (of("ViT", image_std=[1, 0, 1]), "std must not be 0"),
        (of("ViT", image_std=[1, 1]), "std has 2 entries"),
        (of("ViT", rescale_factor=0), "rescale_factor"),
        (timm(crop_mode="border"), "crop_mode"),
        (timm(input_size=[3, 224, 320]), "input_size"),
        (timm(interpolation="nearest"), "interpolation"),
        (b'{"size": 224,', "not valid JSON"),
        (b"", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b" " * (5 << 20), "4 MiB"),
        ([1], "no map"),
        ({"model_type": "vit", "image_size": 224}, "neither a preprocessor_config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_matched_is_refused_by_name(read, config, words):
    with pytest.raises(padserve.PadError, match=f"preprocessor_config.json: .*{words}"):
        read(config)


def test_no_value_of_any_key_escapes_as_another_error(read):
    keys = ["size", "crop_size", "pad_size", "max_size", "crop_pct", "resample", "image_mean", "rescale_factor"]
    values = [None, True, -1, 1e-25, 1e300, float("nan"), "x", [], [[1]], {}, {"height": {}}, {"shortest_edge": [1]}]
    configs = [timm(**{key: value}) for key in ("input_size", "crop_pct", "crop_mode", "std") for value in values]
    for name in ("DeiT", "ConvNext", "Detr", "Sam"):
        configs += [of(name, size=224) | {key: value} for key in keys for value in values]
    for config in configs:
        try:
            fields = read(config)
        except padserve.PadError:
            continue
        assert padserve.letterbox(noise(2, 3, 3), **fields | {"size": 4})[0].ndim == 3


def test_a_path_that_holds_no_config(read, tmp_path):
    for path, words in ((tmp_path, "holds neither"), ("microsoft/resnet-50", "folder on this machine")):
        with pytest.raises(padserve.InvalidRequest, match=words):
            padserve.preprocessor(path)
    with pytest.raises(padserve.InvalidRequest, match="model_type is 'llava'"):
        read({"size": 224}, config={"model_type": "llava"})


def test_the_commands(tmp_path):
    fields = padserve.preprocessor(RESNET)
    for path in (RESNET, RESNET / "preprocessor_config.json"):
        table = CliRunner().invoke(main, ["inspect", str(path)]).output
        assert tomllib.loads(table) == {"letterbox": fields}
    assert parse_toml("resnet", table.encode()).letterbox.to_json() == fields
    np.save(source := tmp_path / "in.npy", noise(30, 44, 3))
    CliRunner().invoke(main, ["letterbox", str(source), str(tmp_path / "out.npy"), "--preprocessor", str(RESNET)])
    assert np.array_equal(np.load(tmp_path / "out.npy"), padserve.letterbox(noise(30, 44, 3), **fields)[0])


def test_over_http(server):
    with padserve.Client(server.url) as client:
        fields = client.inspect((RESNET / "preprocessor_config.json").read_bytes())["letterbox"]
        assert fields == padserve.preprocessor(RESNET)
        photo = Image.fromarray(noise(30, 44))
        assert np.array_equal(client.letterbox(photo, **fields)[0], padserve.letterbox(photo, **fields)[0])
    bodies = ({"size": 9}, {"size": 9, "model_type": "vit"}, {"a": 1})
    assert [server.http.post("/v1/inspect", json=body).status_code for body in bodies] == [422, 200, 400]
