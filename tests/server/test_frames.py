"""Camera frames and regions through every door give what they give in process."""

import io
import json
import re

import numpy as np
import pytest
import tritonclient.http as triton
from click.testing import CliRunner
from PIL import Image

import padserve
from padserve.cli import main
from padserve.repository.files import parse_toml
from tests.server.test_letterbox import assert_same, file_of
from tests.support.letterboxes import as_picture, draw_frames, in_buffer, noise
from tests.support.needs import ROOT
from tests.support.picture_files import sample
from tests.support.server import Server

MODELS = {
    "camera": {"size": [16, 24], "format": "nv12", "matrix": "bt709", "full_range": True, "resize": "cover"},
    "planes": {"size": 9, "format": "planar", "interpolation": "nearest", "dtype": "float32", "real_pad_value": -1.5},
    "scans": {"size": 20, "background": [255, 250, 245], "resize": "stretch"},
    "strided": {"size": 9, "format": "i420", "visible": [10, 36]},
    "masked": {"size": [9, 12], "long_side": 10, "antialias": True, "layout": "chw", "return_mask": True},
    "mixed": {"size": 4, "dtype": "float32", "mean": 0.5, "std": 58},
}
FRAME, BOXES = noise(30, 44), [[1.5, 2, 30, 12.2, 0.9, 3], [-5, -5, 9, 40, 0.8, 1]]
RAW = {"content-type": "application/octet-stream"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, fields in MODELS.items():
        lines = [f"{key} = {json.dumps(value)}" for key, value in fields.items()]
        (folder / f"{name}.toml").write_text("\n".join(["[letterbox]", *lines]))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server("--models", folder, "--max-inflight-bytes", "32MiB") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with padserve.Client(server.url) as remote:
        yield remote


def test_every_field_through_the_client(client):
    for pixels, fields in draw_frames(120, longest=(4, 20), seed=7):
        assert_same(client.letterbox(as_picture(pixels), **fields), padserve.letterbox(as_picture(pixels), **fields))


def test_batches_files_and_the_limits_of_regions(client):
    for picture, fields in (
        (noise(3, 30, 44), {"format": "i420"}),
        ([padserve.Planes(FRAME[:20], FRAME[20:]), noise(9, 5, 3)], {"multiple": 2}),
        (sample("JPEG RGB", 200, 300), {"regions": BOXES, "draft": True}),
        (FRAME, {"regions": []}),
        (FRAME, {"regions": np.random.default_rng(0).random((4096, 4)) + np.array([0, 0, 9, 9])}),
    ):
        assert_same(client.letterbox(picture, 6, **fields), padserve.letterbox(picture, 6, **fields))
    with pytest.raises(padserve.InvalidRequest, match="mix two scales"):
        client.letterbox(FRAME, 4, dtype="float32", mean=0.5, std=255)


def test_named_models(client):
    palette = Image.open(io.BytesIO(sample("PNG with a clear colour")))
    for name, picture in (
        ("camera", FRAME),
        ("camera", padserve.Planes(FRAME[:20], FRAME[20:])),
        ("planes", noise(3, 7, 12)),
        ("scans", sample("PNG RGBA")),
        ("scans", palette),
        ("scans", Image.fromarray(noise(5, 7, 4))),
        ("strided", FRAME),
        ("scans", palette.convert("RGB").convert("CMYK")),
    ):
        for regions in (None, BOXES):
            expected = padserve.letterbox(picture, **MODELS[name], regions=regions)
            assert_same(client.letterbox(picture, model=name, regions=regions), expected)
    with pytest.raises(padserve.InvalidRequest, match="takes format nv12, not i420"):
        client.letterbox(padserve.Planes(FRAME[:20], noise(10, 22), noise(10, 22)), model="camera")
    with pytest.raises(padserve.InvalidRequest, match="is a file"):
        client.letterbox(sample("PNG RGB"), model="camera")


def test_bare_pixels_may_begin_as_a_file_does(server):
    for start in (b"\xff\xd8\xff", b"\x93NUMPY", b"--", b"{", b"\xff\xd8\xff"):
        frame = np.frombuffer(start + FRAME.tobytes()[len(start) :], np.uint8).reshape(FRAME.shape)
        reply = server.http.post("/v1/letterbox?size=9&Format=NV12&shape=30,44", content=frame.tobytes(), headers=RAW)
        assert reply.content == padserve.letterbox(frame, 9, format="nv12")[0].tobytes()
        assert [reply.headers[f"padserve-{name}"] for name in ("source-shape", "region")] == ["20,44", "0,0,44,20"]


@pytest.mark.parametrize("content_type", ["application/x-npy", "application/x-www-form-urlencoded"])
def test_a_npy_file_gets_one_back(server, content_type):
    file = io.BytesIO()
    np.save(file, np.asfortranarray(FRAME))
    reply = server.http.post(
        "/v1/letterbox?model=camera", content=file.getvalue(), headers={"content-type": content_type}
    )
    assert np.array_equal(np.load(io.BytesIO(reply.content)), padserve.letterbox(FRAME, **MODELS["camera"])[0])


@pytest.mark.parametrize(
    "regions",
    [
        "1.5,2,30,12.2;-5,-5,9,40",
        "1.5, 2, 30, 12.2, -5, -5, 9, 40",
        json.dumps(BOXES),
        ["1.5,2,30,12.2,0.9,3", "-5,-5,9,40,0.8,1"],
        [1.5, 2, 30, 12.2, -5, -5, 9, 40],
    ],
)
def test_regions_in_a_query(server, regions):
    picture = noise(20, 44, 3)
    expected, placed = padserve.letterbox(picture, 8, regions=BOXES)
    reply = server.http.post("/v1/letterbox", params={"size": 8, "regions": regions}, content=file_of(picture))
    assert reply.content == expected.tobytes()
    for name in ("paddings", "scale", "region"):
        told = json.loads(f"[{reply.headers[f'padserve-{name}']}]")
        assert told == np.ravel([getattr(each, name) for each in placed]).tolist()


def test_the_documented_formula_maps_a_point_back(server):
    route = server.http.get("/openapi.json").json()["paths"]["/v1/letterbox"]["post"]
    assert {"shape", "regions", "mean"} <= {each["name"] for each in route["parameters"] if "description" in each}
    query = "size=16,24&scaled=9,20&shape=30,44&regions=3,5,40,20"
    headers = server.http.post(f"/v1/letterbox?{query}", content=FRAME.tobytes()).headers
    names = {name: json.loads(f"[{headers[f'padserve-{name}']}]") for name in ("paddings", "scale", "region")}
    names |= {"x": 7, "y": 9}
    exec(re.search(r"```text\n(.*?)```", (ROOT / "docs/letterbox.md").read_text(), re.DOTALL)[1], names)
    [placed] = padserve.letterbox(FRAME, [16, 24], scaled=[9, 20], regions=[[3, 5, 40, 20]])[1]
    assert [names["x"], names["y"]] == placed.points([7, 9]).tolist()


def test_regions_in_json(server):
    document = {"tensor": {"dtype": "uint8", "data": FRAME.tolist()}, "size": 3, "regions": BOXES}
    reply, (expected, placed) = (
        server.http.post("/v1/letterbox", json=document).json(),
        padserve.letterbox(FRAME, 3, regions=BOXES),
    )
    assert reply["tensor"] == {"dtype": "uint8", "shape": [2, 3, 3], "data": expected.ravel().tolist()}
    assert reply["placements"] == [each.to_json() for each in placed]


@pytest.mark.parametrize(
    ("query", "headers", "status", "words"),
    [
        ("size=8", RAW, 422, "give their shape"),
        ("size=8&shape=20,44&format=nv12", RAW, 422, "lacks the chroma that the data holds"),
        ("size=8&shape=15,44&format=yuyv", RAW, 422, "write 15,44,2"),
        ("size=8&shape=30,44&visible=44,30", RAW, 422, "height comes first"),
        ("size=8&shape=30,44&return_mask=true", RAW, 422, "msgpack or JSON"),
        ("size=8&shape=44x30", RAW, 422, "HEIGHT,WIDTH"),
        ("size=8&shape=30,44", {"content-type": "image/png"}, 422, "application/octet-stream"),
        ("size=8", {"content-type": "application/x-npy"}, 400, "not a .npy file"),
        ("size=8&shape=30,44&regions=1,2,3,4,5,6,7,8,9", RAW, 422, "9 numbers"),
        ("size=8&shape=30,44&regions=1,2,3,4;5,nan,7,8", RAW, 422, "regions.1"),
        ("size=8&shape=30,44&regions=1,2,3,4", RAW | {"accept": "image/png"}, 422, "no regions"),
        ("size=1000&shape=30,44&regions=" + "1,2,3,4;" * 40, RAW, 413, "in flight"),
        ("size=1,40000&shape=30,44&regions=" + "1,2,3,4;" * 40, RAW, 413, "in flight"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals(server, query, headers, status, words):
    reply = server.http.post(f"/v1/letterbox?{query}", content=FRAME.tobytes(), headers=headers)
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert server.metric("padserve_inflight_bytes") == 0


@pytest.mark.parametrize("path", ["letterbox", "letterbox?size=8", "letterbox?size=8&shape=3,3", "pad"])
def test_a_multipart_upload_is_told_to_post_the_file(server, path):
    reply = server.http.post(f"/v1/{path}", files={"file": ("a.png", sample("PNG RGB"), "image/png")})
    assert (reply.status_code, "post the file itself" in reply.json()["error"]) == (400, True)


@pytest.mark.parametrize(
    ("name", "picture", "shape"), [("camera", FRAME, [-1, -1]), ("planes", noise(3, 7, 12), [3, -1, -1])]
)
def test_on_open_inference(server, name, picture, shape):
    given = triton.InferInput("data", list(picture.shape), "UINT8").set_data_from_numpy(picture)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as remote:
        whole, metadata = remote.infer(name, [given]), remote.get_model_metadata(name)
        parts = remote.infer(name, [given], parameters={"regions": json.dumps(BOXES)})
    assert metadata["inputs"][0]["shape"] == shape
    assert all(list(whole.as_numpy(each["name"]).shape) == each["shape"] for each in metadata["outputs"])
    assert np.array_equal(whole.as_numpy("output"), padserve.letterbox(picture, **MODELS[name])[0])
    expected, placed = padserve.letterbox(picture, **MODELS[name], regions=BOXES)
    assert np.array_equal(parts.as_numpy("output"), expected)
    for fact in placed[0].to_json():
        assert parts.as_numpy(fact).tolist() == [getattr(each, fact) for each in placed]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[letterbox]\nsize = 4\nregions = [[0, 0, 1, 1]]", "never in a file"),
        ("[letterbox]\nsize = 4\nmatrix = 'bt709'", "matrix is for the formats"),
        ("[input]\nshape = [-1, -1, 3]\n[letterbox]\nsize = 4\nformat = 'nv12'", "for format nv12"),
    ],
)
def test_a_bad_table_is_refused_at_the_start(text, words):
    with pytest.raises(padserve.InvalidRequest, match=words):
        parse_toml("bad", text.encode())


@pytest.mark.parametrize("table", ["[letterbox]", "[upstream]\nurl = 'http://127.0.0.1:1'\n[inputs.x.letterbox]"])
def test_a_file_with_a_mistaken_scale_loads_and_logs_it(table, caplog):
    for name, lines in {
        "fine": "dtype = 'float32'\nmean = 127.5",
        "mixed": "dtype = 'float32'\nmean = 0.5\nstd = 58",
        "flat": "dtype = 'int8'\nquantization = { scale = 1, zero_point = -128 }",
    }.items():
        parse_toml(name, f"{table}\nsize = 4\n{lines}".encode(), name)
    assert [message.split(": ")[:2] for message in caplog.messages] == [
        [name, "its calls will be refused"] for name in ("mixed", "flat")
    ]


def test_only_a_mistaken_models_own_calls_are_refused(server, client):
    with pytest.raises(padserve.InvalidRequest, match="mix two scales"):
        client.letterbox(FRAME, model="mixed")
    body = {"inputs": [{"name": "data", "datatype": "UINT8", "shape": [1, 1], "data": [0]}]}
    assert "mix two scales" in server.http.post("/v2/models/mixed/infer", json=body).json()["error"]
    assert server.http.post("/v2/models/scans/infer", json=body).status_code == 200


@pytest.mark.parametrize("format", ["nv12", "i420"])
def test_a_cameras_dump_with_a_stride_and_an_aligned_height(server, format):
    frame = noise(1620, 1920)
    query = f"size=64&resize=cover&align=end&format={format}&shape=1632,2048&visible=1080,1920"
    reply = server.http.post(f"/v1/letterbox?{query}", content=in_buffer(frame, format, 1088, 2048).tobytes())
    assert reply.content == padserve.letterbox(frame, 64, resize="cover", align="end", format=format)[0].tobytes()
    assert reply.headers["padserve-source-shape"] == "1080,1920"


def test_antialiasing_counts_its_weights_against_the_budget(server):
    line, query = bytes(1 << 19), f"/v1/letterbox?size=1&shape=1,{1 << 19}"
    assert [server.http.post(query + more, content=line).status_code for more in ("", "&antialias=1")] == [200, 413]


def test_a_slice_of_i420_is_refused_before_it_is_sent(client):
    for fields in ({"size": 8, "format": "i420"}, {"model": "strided"}):
        with pytest.raises(padserve.InvalidRequest, match="visible"):
            client.letterbox(FRAME[:, :40], **fields)


@pytest.mark.parametrize(
    ("picture", "fields"),
    [
        (FRAME, {"visible": [7, 9]}),
        (noise(2, 30, 44), {"format": "i420", "visible": [6, 10]}),
        (padserve.Planes(FRAME[:20], FRAME[20:]), {"visible": [6, 10], "regions": BOXES}),
        (sample("JPEG RGB", 200, 300), {"visible": [100, 50], "draft": True}),
        (FRAME, {"short_side": 13, "align": "center_even", "interpolation": "lanczos"}),
        ([FRAME, FRAME.T], {"short_side": 5, "long_side": 7, "multiple": 1, "antialias": True, "return_mask": True}),
        (FRAME, {"scaled": [3, 20], "regions": BOXES, "return_mask": True}),
        (Image.fromarray(noise(5, 7, 4)), {"background": 255}),
        (Image.fromarray(noise(5, 7, 4)), {}),
    ],
)
def test_buffers_sides_and_masks_through_the_client(client, picture, fields):
    got, expected = client.letterbox(picture, 8, **fields), padserve.letterbox(picture, 8, **fields)
    assert_same(got, expected)
    np.testing.assert_array_equal(got[2:], expected[2:], strict=True)


def test_a_models_mask(server, client):
    fields, given = MODELS["masked"], triton.InferInput("data", [30, 44], "UINT8").set_data_from_numpy(FRAME)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as remote:
        reply, metadata = remote.infer("masked", [given]), remote.get_model_metadata("masked")
    output, _, mask = padserve.letterbox(FRAME, **fields)
    assert metadata["outputs"][-1] == {"name": "mask", "datatype": "BOOL", "shape": [9, 12]}
    np.testing.assert_array_equal(reply.as_numpy("mask"), mask, strict=True)
    np.testing.assert_array_equal(client.letterbox(FRAME, model="masked")[2], mask, strict=True)
    assert len(client.letterbox(FRAME, model="masked", return_mask=False)) == 2
    assert client.letterbox(FRAME, model="scans", return_mask=True)[2].all()
    assert (
        server.http.post("/v1/letterbox?model=masked&shape=30,44", content=FRAME.tobytes()).content == output.tobytes()
    )


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command(server, folder, tmp_path, is_remote):
    (tmp_path / "frame.yuv").write_bytes(FRAME.tobytes())

    def run(target, flags):
        where = ["--url", server.url] if is_remote else ["--models", str(folder)]
        files = [str(tmp_path / name) for name in ("frame.yuv", target)]
        return CliRunner().invoke(main, ["letterbox", *files, "--shape", "30,44", *flags.split(), *where])

    expected, placed = padserve.letterbox(FRAME, **MODELS["camera"], regions=BOXES)
    for flags in ("--model camera", "--size 16,24 --format nv12 --matrix bt709 --full-range --resize cover"):
        printed = run("x.npy", f"{flags} --regions 1.5,2,30,12.2;-5,-5,9,40").output
        assert json.loads(printed) == [each.to_json() for each in placed]
        assert np.array_equal(np.load(tmp_path / "x.npy"), expected)
    assert "must end in .npy" in run("x.png", "--size 4 --regions 1,1,2,2").output
    assert "mix two scales" in run("x.npy", "--size 4 --dtype float32 --mean 0.5 --std 120").stderr
    assert "write 30,44" in run("x.npy", "--size 4 --format NV12 --shape 20,44").stderr
    run("y.npy", "--size 9 --visible 20,40 --short-side 4 --long-side 7 --antialias --return-mask")
    output, _, mask = padserve.letterbox(
        FRAME[:20, :40], 9, short_side=4, long_side=7, antialias=True, return_mask=True
    )
    assert np.array_equal(np.load(tmp_path / "y.npy"), output)
    assert np.array_equal(np.load(tmp_path / "y.mask.npy"), mask)
