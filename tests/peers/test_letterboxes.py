import importlib.metadata
import random

import numpy as np
import pytest
from PIL import Image

import padserve
from padserve.core.frames import YUV, array_shape
from tests.support.letterboxes import draw_letterboxes, noise
from tests.support.needs import need_module
from tests.support.picture_files import exif, sample

pytestmark = pytest.mark.peers


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    """Offline, with its settings out of the way. On import it asks for the version of torchvision, unused here."""
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.28" if name == "torchvision" else version(name))
    return need_module("ultralytics.data.augment").LetterBox, need_module("ultralytics.utils.ops").scale_boxes


def test_the_reference_is_within_one_level_of_opencv():
    cv2 = need_module("cv2")
    for pixels, fields in draw_letterboxes(600, longest=(3, 20, 150, 700), seed=7):
        ours = padserve.letterbox(pixels, fields["size"], multiple=1, backend="reference")[0]
        theirs = cv2.resize(pixels.copy(), ours.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        assert np.abs(ours.astype(int) - theirs.reshape(ours.shape)).max() <= 1, (pixels.shape, ours.shape)


@pytest.mark.parametrize("format", YUV)
def test_yuv_is_within_one_level_of_opencvs_conversion(format, backend):
    """With levels in the legal range. Below it OpenCV clips Y before the matrix, and padserve only after."""
    cv2, frame = need_module("cv2"), noise(*array_shape(format, (90, 142), 3)).clip(16, 235)
    for order in ("RGB", "BGR"):
        ours = padserve.letterbox(frame, [90, 142], format=format, reverse_channels=order == "BGR", backend=backend)[0]
        assert (
            np.abs(ours.astype(int) - cv2.cvtColor(frame, getattr(cv2, f"COLOR_YUV2{order}_{format.upper()}"))).max()
            <= 1
        )


def test_scaled_yuv_is_within_one_level_of_opencv_only_in_gamut():
    """OpenCV clips each colour before it resizes, and padserve after."""
    cv2 = need_module("cv2")

    def difference(frame):
        theirs = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (101, 77))
        return np.abs(
            padserve.letterbox(frame, [77, 101], resize="stretch", format="nv12")[0] - theirs.astype(int)
        ).max()

    assert difference(np.concatenate([70 + noise(90, 142) % 110, 108 + noise(45, 142) % 40])) <= 1
    assert difference(noise(135, 142).clip(16, 235)) > 1


def test_it_resamples_as_torch_does_without_antialiasing_and_not_as_pillow_shrinks():
    torch, pixels = need_module("torch"), noise(97, 131, 3)

    def distance(theirs, **fields):
        return np.abs(
            padserve.letterbox(pixels, theirs.shape[:2], resize="stretch", **fields)[0] - theirs.astype(float)
        ).max()

    def by_torch(size, **keywords):
        x = torch.tensor(pixels, dtype=torch.float64).permute(2, 0, 1)[None]
        return torch.nn.functional.interpolate(x, size, **keywords)[0].permute(1, 2, 0).numpy()

    for size in ((32, 40), (200, 300)):
        assert distance(by_torch(size, mode="bilinear")) < 1
        assert distance(by_torch(size, mode="nearest-exact"), interpolation="nearest") == 0
        assert distance(by_torch(size, mode="nearest"), interpolation="nearest") > 50
        for theirs in (
            by_torch(size, mode="bilinear", antialias=True),
            Image.fromarray(pixels).resize(size[::-1], Image.BILINEAR),
        ):
            assert distance(np.asarray(theirs)) > 50 if size[0] < 97 else distance(np.asarray(theirs)) <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_are_turned_as_opencv_turns_them(orientation):
    cv2, data = need_module("cv2"), sample("JPEG RGB", exif=exif(orientation))
    ours = padserve.letterbox(data, 50, multiple=1, reverse_channels=True)[0]
    assert np.abs(ours.astype(int) - cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)).max() <= 1


def test_geometry_and_boxes_are_those_of_ultralytics(ultralytics):
    (letterbox, scale_boxes), generator = ultralytics, random.Random(0)
    for index in range(400):
        frame = noise(*(generator.randint(1, generator.choice((9, 300, 1400))) for _ in range(2)), 3, seed=index)
        size = generator.choice(((640, 640), (384, 640), (320, 96)))
        auto, upscale, is_centred = (generator.random() < 0.6 for _ in range(3))
        theirs = letterbox(size, auto=auto, scaleup=upscale, center=is_centred, stride=32)(image=frame)
        fields = {"multiple": 32 if auto else None, "upscale": upscale, "align": "center" if is_centred else "start"}
        ours, placed = padserve.letterbox(frame, size, pad_value=114, **fields)
        assert ours.shape == theirs.shape
        assert np.abs(ours.astype(int) - theirs).max() <= 1
        if upscale and is_centred and not auto:  # What scale_boxes assumes when it is given only the shapes.
            boxes = np.random.default_rng(index).uniform(-20, 660, (9, 4))
            np.testing.assert_allclose(placed.to_source(boxes), scale_boxes(size, boxes.copy(), frame.shape[:2]))
            assert np.array_equal(placed.boxes(boxes), placed.to_source(boxes))
