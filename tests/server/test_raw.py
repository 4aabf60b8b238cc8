import io

import ml_dtypes
import numpy as np
import pytest

NPY = {"content-type": "application/x-npy"}
SQUARE = "dtype=uint8&shape=2,2"


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("query", "shape", "paddings", "data"),
    [
        (f"{SQUARE}&paddings=1,0,0,1&pad_value=46", "3,3", "1,0,0,1", b"...ab.cd."),
        ("DType=UINT8&shape=[2, 2]&paddings=1; 0; 0; 1&pad_value=46.0", "3,3", "1,0,0,1", b"...ab.cd."),
        ("dtype=uint8&shape=2&shape=-1&paddings=0,1&mode=Edge", "3,3", "0,1,0,1", b"abbcddcdd"),
        (f"{SQUARE}&paddings=1,0&dialect=torch&scale=0.5&zero_point=46", "2,3", "0,0,1,0", b".ab.cd"),
        (f"{SQUARE}&paddings=1,0&dialect=acl&scale=0.5&real_pad_value=23", "2,3", "0,0,1,0", b".ab.cd"),
        (f"{SQUARE}&paddings=0,1,0,0&dialect=onnx&mode=wrap", "2,3", "0,0,1,0", b"babdcd"),
        (f"{SQUARE}&paddings=1&axes=0&channel_values=60,62", "4,2", "1,1,0,0", b"<>abcd<>"),
        (f"{SQUARE}&fit_shape=null,1&fit_crop=true&fit_align=end", "2,1", "0,0,-1,0", b"bd"),
        ("dtype=uint8&shape=2x2&fit_multiple=3&axes=0,1&pad_value=46", "3,3", "0,1,0,1", b"ab.cd...."),
        ("dtype=FP32&shape=&paddings=1", "", "", b"abcd"),
    ],
)
def test_bare_bytes(server, query, shape, paddings, data):
    for _ in range(3):  # by the third time, the order is remembered
        reply = server.http.post(f"/v1/pad/raw?{query}", content=b"abcd")
        assert reply.content == data
        assert (reply.headers["padserve-shape"], reply.headers["padserve-paddings"]) == (shape, paddings)
        assert reply.headers["padserve-backend"] == "cpu"


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("shape=4&paddings=1", "dtype"),
        ("dtype=uint8&shape=5&paddings=1", "data"),
        (f"{SQUARE}&paddings=1,2,3", "paddings"),
        (f"{SQUARE}&paddings=1,,2", "paddings"),
        (f"{SQUARE}&paddings=1&pad_value=0,5", "pad_value"),
        (f"{SQUARE}&paddings=1&pad_value=null", "pad_value"),
        (f"{SQUARE}&paddings=1&zero_point=3", "scale"),
        (f"{SQUARE}&fit_shape=4", "fit_shape"),
        (f"{SQUARE}&padding=1", "padding"),
    ],
)
def test_refusals(server, query, field):
    reply = server.http.post(f"/v1/pad/raw?{query}", content=b"abcd")
    assert (reply.status_code, reply.json()["field"]) == (422, field)


@pytest.mark.parametrize("dtype", ["<f4", ">i2", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy_files(server, dtype, order, backend):
    array = np.arange(60).reshape(3, 4, 5).astype(dtype, order)
    reply = server.http.post(
        f"/v1/pad/raw?paddings=2&mode=reflect&backend={backend}", content=saved(array), headers=NPY
    )
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), np.pad(array, 2, "reflect"))


@pytest.mark.parametrize(
    ("file", "query", "status"),
    [
        (saved(np.array([{}])), "", 422),
        (saved(np.zeros(2, "M8[s]")), "", 422),
        (saved(np.zeros(4)), "&dtype=int64", 422),
        (saved(np.zeros(4)), "&shape=2,2", 422),
        (saved(np.zeros(4))[:-1], "", 400),
        (saved(np.zeros(4)).replace(b"(4,)", b"(4,,"), "", 400),
        (b"", "", 400),
    ],
    ids=range(7),
)
def test_npy_refusals(server, file, query, status):
    assert server.http.post(f"/v1/pad/raw?paddings=1{query}", content=file, headers=NPY).status_code == status


def test_a_bfloat16_file_is_told_what_is_wrong(server):
    reply = server.http.post("/v1/pad/raw?paddings=1", content=saved(np.ones(2, ml_dtypes.bfloat16)), headers=NPY)
    assert "how NumPy saves bfloat16" in reply.json()["error"]


@pytest.mark.parametrize(
    ("query", "words"), [("value=1", "did you mean 'pad_value'"), ("pad_value=1,2", "channel_values")]
)
def test_hints(server, query, words):
    assert words in server.http.post(f"/v1/pad/raw?{SQUARE}&paddings=1&{query}", content=b"abcd").json()["error"]
