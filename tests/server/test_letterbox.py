"""Letterbox through every door gives what it gives in process."""

import asyncio
import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from click.testing import CliRunner
from PIL import Image

import padserve
from padserve.cli import main
from padserve.repository.files import parse_toml
from tests.support.needs import ROOT
from tests.support.server import Server

YOLO = {"size": 640, "pad_value": 114, "layout": "chw", "dtype": "float32"}
PNG = {"content-type": "image/png"}


def pixels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def file_of(array, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(array).save(file, kind)
    return file.getvalue()


def assert_same(got, expected):
    np.testing.assert_array_equal(got[0], expected[0], strict=True)
    assert got[1] == expected[1]


@pytest.fixture(scope="module")
def client(server):
    with padserve.Client(server.url) as remote:
        yield remote


@pytest.mark.parametrize(
    "fields",
    [
        YOLO,
        {"size": [33, 70], "multiple": 8, "align": "end", "pad_value": [1, 2, 3], "reverse_channels": True},
        {"size": 40, "dtype": "int8", "quantization": {"scale": 0.02, "zero_point": -5}, "mean": 0.5, "std": [1, 2, 3]},
        {"size": 200, "upscale": False, "dtype": "bfloat16", "draft": True},
    ],
)
def test_the_client_gives_what_the_call_in_process_does(client, fields, backend):
    wide, tall = pixels(37, 91, 3), pixels(120, 45, 3)
    for picture in (wide, tall[::-1], file_of(tall, "JPEG"), [wide, file_of(tall)], np.stack([wide, wide[::-1]])):
        assert_same(client.letterbox(picture, **fields, backend=backend), padserve.letterbox(picture, **fields))


def test_the_async_client_a_model_and_out(server):
    frame, out = pixels(72, 128, 3), np.empty((3, 640, 640), np.float32)

    async def call():
        async with padserve.AsyncClient(server.url) as remote:
            return await remote.letterbox(frame, model="yolo640", out=out)

    got = asyncio.run(call())
    assert got[0] is out
    assert_same(got, padserve.letterbox(frame, **YOLO))


def test_a_repeated_request_takes_its_own_pixels(client):
    for frame in pixels(4, 9, 7):
        assert_same(client.letterbox(frame, 16), padserve.letterbox(frame, 16))


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_a_file_in_json(server, prefix):
    picture = pixels(9, 20, 3)
    document = {"image": prefix + base64.b64encode(file_of(picture)).decode(), "size": 10}
    reply, (expected, placed) = server.http.post("/v1/letterbox", json=document).json(), padserve.letterbox(picture, 10)
    assert base64.b64decode(reply["tensor"]["data"]) == expected.tobytes()
    assert reply.items() >= placed.to_json().items()


def test_pixels_as_a_list_come_back_as_one(server):
    reply = server.http.post("/v1/letterbox", json={"tensor": {"dtype": "uint8", "data": [[7, 7]]}, "size": 2}).json()
    assert (reply["tensor"]["data"], reply["paddings"]) == ([7, 7, 0, 0], [[0, 1], [0, 0]])


@pytest.mark.parametrize("content_type", ["image/png", "IMAGE/JPEG; q", "application/x-www-form-urlencoded"])
def test_a_file_as_the_body(server, content_type):
    picture = pixels(30, 70, 3)
    expected, _ = padserve.letterbox(picture, [20, 30], pad_value=[1, 2, 3])

    def post(accept):
        headers = {"content-type": content_type, "accept": accept}
        return server.http.post("/v1/letterbox?Size=20,30&pad_value=1,2,3", content=file_of(picture), headers=headers)

    raw = post("*/*")
    assert raw.content == expected.tobytes()
    told = [raw.headers[f"padserve-{name}"] for name in ("dtype", "shape", "paddings", "source-shape", "scale")]
    assert told == ["uint8", "20,30,3", "3,4,0,0", "30,70", f"{13 / 30},{30 / 70}"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(post("image/png").content)), expected)
    np.testing.assert_array_equal(np.load(io.BytesIO(post("application/x-npy").content)), expected)


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    small = file_of(pixels(2, 2, 3))
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


@pytest.mark.parametrize(
    ("query", "body", "accept", "status", "words"),
    [
        ("size=8", b"GIF89a", "*/*", 400, "not a JPEG, PNG or WebP"),
        ("size=8", file_of(pixels(50, 50, 3))[:900], "*/*", 400, "damaged or cut"),
        ("size=8", png_claiming(20000, 20000), "*/*", 413, "20000 x 20000"),
        ("size=100000", png_claiming(2, 2), "*/*", 413, "the output would be"),
        ("size=640x480", png_claiming(2, 2), "*/*", 422, "HEIGHT,WIDTH"),
        ("", png_claiming(2, 2), "*/*", 422, "size is required"),
        ("model=yolo640&size=3", png_claiming(2, 2), "*/*", 422, "model or size"),
        ("model=letterbox640", png_claiming(2, 2), "*/*", 422, "/v1/pad"),
        ("model=yolo640", png_claiming(2, 2), "image/png", 422, "a PNG needs plain uint8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_of_a_file(server, query, body, accept, status, words):
    reply = server.http.post(f"/v1/letterbox?{query}", content=body, headers=PNG | {"accept": accept})
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text


@pytest.mark.parametrize(
    ("document", "field"),
    [
        ({"size": 4}, "image"),
        ({"size": 4, "image": "not base64!"}, "image"),
        ({"size": 4, "image": [1, 2]}, "image"),
        ({"size": 4, "tensor": {"dtype": "float32", "data": [[1]]}}, "tensor"),
    ],
)
def test_refusals_of_a_document(server, document, field):
    reply = server.http.post("/v1/letterbox", json=document)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_decoding_counts_against_the_budget():
    with Server("--max-inflight-bytes", "32MiB") as small:
        fits, too_many = (file_of(np.zeros((side, side, 3), np.uint8)) for side in (1000, 4000))
        assert small.http.post("/v1/letterbox?size=8", content=fits, headers=PNG).status_code == 200
        assert "in flight" in small.http.post("/v1/letterbox?size=8", content=too_many, headers=PNG).json()["error"]
        assert small.metric("padserve_inflight_bytes") == 0


def test_each_kind_of_model_points_to_the_other(client):
    with pytest.raises(padserve.InvalidRequest, match="yolo640 on /v1/letterbox"):
        client.pad(pixels(720, 1280, 3), model="letterbox640")
    with pytest.raises(padserve.InvalidRequest, match="/v1/letterbox"):
        client.pad(pixels(4, 4, 3), model="yolo640")
    assert {"name": "yolo640", "input": None, "layers": [], "letterbox": YOLO | {"size": [640, 640]}} in client.models()


@pytest.mark.parametrize("form", ["pixels", "file", "base64"])
def test_a_letterbox_model_on_open_inference(server, form):
    picture = pixels(30, 70, 3)
    file = np.array([base64.b64encode(file_of(picture)) if form == "base64" else file_of(picture)], object)
    array, datatype = (picture, "UINT8") if form == "pixels" else (file, "BYTES")
    given = triton.InferInput("images", list(array.shape), datatype).set_data_from_numpy(array, form != "base64")
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as remote:
        result, metadata = remote.infer("yolo640", [given]), remote.get_model_metadata("yolo640")
    expected, placed = padserve.letterbox(picture, **YOLO)
    np.testing.assert_array_equal(result.as_numpy("output"), expected)
    assert {name: result.as_numpy(name).tolist() for name in placed.to_json()} == placed.to_json()
    assert all(list(result.as_numpy(each["name"]).shape) == each["shape"] for each in metadata["outputs"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[letterbox]\nlayout = 'chw'", "letterbox: size is required"),
        ("[letterbox]\nsize = 4\n[[layers]]\npaddings = 1", "not both"),
        ("[letterbox]\nsize = 4\ndtype = 'float32'\nmean = [1, 2]\nstd = [1, 2, 3]", "letterbox: std has 3"),
        ("[input]\ndtype = 'int8'\n[letterbox]\nsize = 4", "input must be uint8"),
    ],
)
def test_a_bad_table_is_refused_at_the_start(text, words):
    with pytest.raises(padserve.InvalidRequest, match=words):
        parse_toml("bad", text.encode())


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_command(server, tmp_path, is_remote):
    picture, source = pixels(30, 70, 3), tmp_path / "photo"
    source.write_bytes(file_of(picture))

    def run(target, *flags):
        where = ["--url", server.url] if is_remote else ["--models", ROOT / "examples/models"]
        return CliRunner().invoke(main, ["letterbox", *map(str, [source, tmp_path / target, *flags, *where])])

    expected, placed = padserve.letterbox(picture, 32, reverse_channels=True)
    assert json.loads(run("box.PNG", "--size", 32, "--reverse-channels").output) == placed.to_json()
    np.testing.assert_array_equal(Image.open(tmp_path / "box.PNG"), expected)
    assert run("x.npy", "--model", "yolo640").exit_code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), padserve.letterbox(picture, **YOLO)[0])
    assert "save this float32 output as .npy" in run("x.png", "--model", "yolo640").output
    assert "must end in" in run("x.gif", "--size", 3).output
    source.write_bytes(b"nothing")
    assert "photo: " in run("x.png", "--size", 3).output
    assert not (tmp_path / "x.png").exists()


@pytest.mark.parametrize("count", [10, 150, 300])
def test_the_headers_of_many_regions_stay_small(server, count):
    query = {"size": 8, "regions": ",".join(["1.25,1.5,7.125,8.75"] * count)}
    reply = server.http.post("/v1/letterbox", params=query, content=file_of(pixels(9, 9, 3)))
    assert (reply.status_code, len(reply.content)) == (200, count * 8 * 8 * 3)
    assert sum(len(name) + len(value) + 4 for name, value in reply.headers.raw) < 4000
    has_all = all(f"padserve-{name}" in reply.headers for name in ("paddings", "scale", "region"))
    assert (has_all, reply.headers.get("padserve-placements")) == ((True, None) if count == 10 else (False, "omitted"))
