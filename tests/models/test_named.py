import math

import numpy as np
import pytest

import padserve
from padserve.errors import PadError
from padserve.repository.folder import load_models
from tests.models.tflite_cases import PAIRS
from tests.models.tflite_files import Graph, build, pad_graph
from tests.support.needs import ROOT, need_module

LAYER = "[[layers]]\npaddings = 1\n"


@pytest.fixture
def load(tmp_path):
    def load_files(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_models(tmp_path)

    return load_files


def _toml(spec, *layers):
    return "[input]\n" + "\n[[layers]]\n".join([spec, *layers]).replace("; ", "\n")


def _run_example(name, tensor):
    (layer,) = load_models(ROOT / "examples" / "models")[name].layers
    return padserve.pad(tensor, **layer.to_json(), backend="reference")


def test_letterbox_example():
    padded = _run_example("letterbox640", np.ones((480, 640, 3), np.uint8))
    assert padded.shape == (640, 640, 3)
    assert padded[[79, 80, 559, 560], 0, 0].tolist() == [114, 1, 1, 114]


def test_multiple_example():
    assert _run_example("multiple32", np.ones((1, 3, 33, 64))).shape == (1, 3, 64, 64)


@pytest.mark.parametrize("seconds", [1, 31])
def test_whisper_example(seconds):
    audio = np.arange(16_000 * seconds, dtype=np.float32)
    np.testing.assert_array_equal(_run_example("whisper30s", audio), np.r_[audio, np.zeros(480_000)][:480_000])


def test_tokens_example():
    assert _run_example("tokens_left", np.array([[7, 8]])).tolist() == [[0] * 126 + [7, 8]]
    assert _run_example("tokens_left", np.arange(130)).tolist() == list(range(2, 130))


def test_toml_entry(load):
    spec = 'dtype = "QASYMM8"; shape = [-1, 3]; quantization = {scale = 0.5}'
    models = load({"two.v1.toml": _toml(spec, "paddings = 1; real_pad_value = -inf", "fit.multiple = [8, 1]")})
    assert models["two.v1"].to_json() == {
        "name": "two.v1",
        "input": {"dtype": "uint8", "shape": [-1, 3], "quantization": {"scale": 0.5, "zero_point": 0}},
        "layers": [{"paddings": 1, "real_pad_value": -math.inf}, {"fit": {"multiple": [8, 1]}}],
    }


def test_a_file_saved_on_windows(load):
    model = load({"Border.TOML": ("\ufeff# größer\n" + LAYER).replace("\n", "\r\n")})["Border"]
    assert model.to_json() == {"name": "Border", "input": None, "layers": [{"paddings": 1}]}
    assert (model.input.dtype, model.input.shape, model.input.quantization) == (None, None, None)


def test_other_files_are_passed_over(load, tmp_path, caplog):
    (tmp_path / "old.toml").mkdir()
    assert load({"README.md": "?", "._a.toml": b"\0\5", "a.toml.txt": LAYER}) == {}
    assert "holds no model" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[[layers]]\npadings = 1", "layers.0: unknown key 'padings'; did you mean 'paddings'"),
        ("[[layer]]\npaddings = 1", "unknown key 'layer'; did you mean 'layers'"),
        ('[Upstream]\nurl = "http://localhost:8000"', "did you mean 'upstream'. The keys are .*upstream"),
        ("[server]", "the keys are input, layers, letterbox, upstream, batch, audit, inputs, outputs"),
        ('[letterbox]\nsize = 8\ndtype = "flot"', "must be uint8, float32, float16, bfloat16, or int8 with"),
        (_toml('dtpye = "uint8"', "paddings = 1"), "input: unknown key 'dtpye'"),
        ("[layers]\npaddings = 1", "double brackets"),
        ("", "at least one"),
        (LAYER * 17, "17 layers, and the limit is 16"),
        (LAYER + "mode = edge", "not valid TOML.*line 3"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (LAYER.encode("utf-16"), "saved as UTF-8"),
        (_toml('dtype = "qsymm8"', "paddings = 1"), "qsymm8 needs quantization"),
        (_toml('dtype = "float32"; quantization.scale = 1', "paddings = 1"), "for integer types"),
        (_toml("shape = [3]; quantization = {scale = [1, 2], axis = 0}", "paddings = 0"), "2 scales"),
        (_toml("shape = [-1]; quantization = {scale = [1, 2], axis = 0}", "paddings = 1"), "cannot be padded"),
        (_toml('dtype = "uint8"', "paddings = 1; pad_value = 300"), "300 does not fit uint8"),
        (_toml('dtype = "uint8"', "paddings = [[1, 1], [0, 0]]; channel_values = [1, -1]"), "does not fit uint8"),
        (_toml("shape = [-1, -1, -1]", "paddings = [[1, 1], [1, 1]]"), "do not suit 3 axes"),
        (_toml("shape = [-1, -1]", "paddings = 1; axes = [2]"), "rank 2"),
        (_toml("shape = [-1, -1]", "fit.multiple = 32"), "give axes, or a list"),
        (_toml("shape = [-1, 9]", "fit.shape = [8, 8]"), "axis 1 has length 9"),
        (_toml("shape = [-1, 3]", "paddings = 0; channel_values = [1, 2]"), "2 entries"),
        (_toml("shape = [-1]", "fit.shape = 8", "fit.shape = 4"), "layers.1: axis 0 has length 8"),
        (_toml("", "paddings = [[1, 1], [1, 1]]", "fit.multiple = [2, 2, 2]"), "any rank.*3 entries for 2 axes"),
        (_toml("", 'paddings = [[-1, 1]]; dialect = "tflite"'), "cannot crop"),
        (_toml("", "paddings = 1; axes = [0, 0]"), "an axis twice"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_is_named_with_its_cause(load, content, cause):
    with pytest.raises(PadError, match=f"bad.toml: .*{cause}"):
        load({"bad.toml": content})


@pytest.mark.parametrize(
    "content",
    [
        _toml("shape = [-1]", 'paddings = [[9, 9]]; mode = "reflect"; dialect = "tflite"'),
        _toml("shape = [-1]", "paddings = -5"),
        _toml("shape = [-1]", "fit.multiple = 8", 'paddings = 1; mode = "edge"'),
        _toml("shape = [-1, -1]", "fit.shape = [8, 3]; channel_values = [1, 2, 3]"),
        _toml("quantization = {scale = [1, 2], axis = 3}", "paddings = 1; axes = [0]"),
        _toml("", "paddings = 1; pad_value = nan"),
    ],
)
def test_what_some_request_could_suit_is_loaded(load, content):
    assert list(load({"fine.toml": content})) == ["fine"]


def test_operators_keep_their_numbers_when_one_is_left_out(load, caplog):
    at_run_time = pad_graph(paddings=lambda graph: graph.input("int32", (2, 2)))
    data = build(at_run_time, pad_graph(dtype="int8", scale=0.5, zero_point=-3), pad_graph(dtype="string"))
    assert [model.to_json() for model in load({"net.tflite": data}).values()] == [
        {
            "name": "net.1",
            "input": {"dtype": "int8", "shape": [-1, -1], "quantization": {"scale": 0.5, "zero_point": -3}},
            "layers": [{"dialect": "tflite", "mode": "constant", "paddings": PAIRS, "pad_value": -3}],
        }
    ]
    first, second = caplog.messages
    assert "net.0 (PAD 'padded') is left out: it gets paddings only at run time" in first
    assert "net.2" in second
    assert "string" in second


def test_an_onnx_file(load):
    need_module("onnx")
    from tests.models.onnx_cases import GOOD

    data, layer = GOOD["torch chain"]
    entry = load({"net.ONNX": data})["net.0"].to_json()
    assert entry == {"name": "net.0", "input": {"dtype": "float32", "shape": [-1, -1]}, "layers": [layer]}


def test_a_model_file_without_pads_gives_a_warning(load, caplog):
    assert list(load({"a.toml": LAYER, "net.tflite": build(Graph())})) == ["a"]
    assert "net.tflite has no pad operator" in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pad.toml": LAYER}, "pad.toml: the name 'pad' is taken"),
        ({"a.0.toml": LAYER, "a.tflite": build(pad_graph())}, "a.tflite: the name 'a.0' is taken by a.0.toml"),
        ({"a.tflite": build(pad_graph())[:100]}, "a.tflite: .*cut short"),
        ({"a.onnx": b""}, "a.onnx: .*empty"),
    ],
)
def test_what_stops_the_start(load, files, cause):
    with pytest.raises(PadError, match=cause):
        load(files)


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(PadError, match="nowhere cannot be read: No such file"):
        load_models(tmp_path / "nowhere")
    (tmp_path / "link.toml").symlink_to("nowhere")
    with pytest.raises(PadError, match=r"link\.toml: the file cannot be read"):
        load_models(tmp_path)


def test_the_newer_fields(load):
    layers = ["axes = [1, 2]; fit = {min_shape = 4, square = true}; channel_values = [1, 2]; channel_axis = 0"]
    layers += ["axes = 1; fit.buckets = [8, 6]", 'axes = 0; dialect = "xla"; paddings = [[0, 0, 1]]']
    assert load({"a.toml": _toml("shape = [2, 3, 5]", *layers)})["a"].shapes[1] == (3, 6, 5)
    assert load({"a.toml": _toml("shape = [2, -1, 5]", *layers)})["a"].shapes[1] == (3, -1, -1)
