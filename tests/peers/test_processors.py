"""`preprocessor` against the processors of transformers, on Pillow, and through real models."""

import json

import numpy as np
import pytest
from PIL import Image

import padserve
from padserve.models.processors import DEFAULTS, MODEL_TYPES
from tests.support.letterboxes import noise
from tests.support.needs import need_module

pytestmark = pytest.mark.peers
SIZES = [(333, 517), (481, 641), (1001, 1499), (225, 229), (97, 131), (500, 1334), (301, 301), (61, 907)]
SIZES += [size[::-1] for size in SIZES]
CONFIGS = [
    *[(name, {}) for name in DEFAULTS],
    ("ViT", {"size": 384, "resample": 1, "image_mean": 0.4, "image_std": 0.3, "do_center_crop": None}),
    ("ViT", {"size": {"height": 96, "width": 160}, "do_pad": True, "pad_size": {"height": 128, "width": 160}}),
    ("ViT", {"size": [64, 48], "do_rescale": False, "image_mean": [124, 116, 104], "image_std": [58, 57, 57]}),
    ("ViT", {"rescale_factor": 1 / 127.5, "do_normalize": False}),
    ("ViT", {"do_resize": False}),
    ("DeiT", {"size": 255, "crop_size": {"height": 224, "width": 200}}),
    ("Beit", {"size": 256, "do_center_crop": True, "do_reduce_labels": True, "do_pad": True, "pad_size": 300}),
    ("CLIP", {"size": 336, "crop_size": 336}),
    ("CLIP", {"size": {"shortest_edge": 99}, "do_center_crop": False}),
    ("Siglip", {"size": {"height": 384, "width": 384}, "do_convert_rgb": None}),
    ("Siglip", {"size": 100}),
    ("Bit", {"size": {"shortest_edge": 256}}),
    ("ConvNext", {"size": 224, "crop_pct": 0.875}),
    ("ConvNext", {"size": {"shortest_edge": 288}, "crop_pct": 0.95}),
    ("Detr", {"size": 480, "max_size": 640}),
    ("Detr", {"size": 480, "do_center_crop": True, "crop_size": 10}),
    ("Detr", {"size": {"shortest_edge": 200, "longest_edge": 333}, "pad_size": {"height": 400, "width": 400}}),
    ("RTDetr", {"size": {"height": 320, "width": 416}, "do_normalize": True}),
    ("Sam", {"size": {"longest_edge": 501}, "pad_size": {"height": 512, "width": 512}}),
    ("Sam", {"size": {"longest_edge": 501}, "do_pad": False}),
]


@pytest.fixture(autouse=True, scope="module")
def timm():
    """DETR's backbone is timm's. It imports torchvision, whose compiled operators are unused here and may not load."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(need_module("torch").library, "register_fake", lambda *_, **__: lambda function: function)
        need_module("torchvision")
    return need_module("timm.data")


@pytest.fixture(autouse=True)
def across_first(monkeypatch):
    """Pillow 13 goes down first where the height shrinks much more than the width, which rounds differently."""
    resize = Image.Image.resize

    def in_two_passes(image, size, *arguments, **keywords):
        return resize(resize(image, (size[0], image.height), *arguments, **keywords), size, *arguments, **keywords)

    monkeypatch.setattr(Image.Image, "resize", in_two_passes)


def processor_of(name):
    return getattr(need_module("transformers"), f"{name}ImageProcessorPil")


def assert_same_pixels(processor, fields, image):
    [theirs] = processor(image)["pixel_values"]
    np.testing.assert_allclose(padserve.letterbox(image, **fields)[0], theirs, rtol=0, atol=1e-5, err_msg=str(image))


@pytest.mark.parametrize(("name", "config"), CONFIGS)
def test_each_processor(name, config, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": f"{name}ImageProcessor", **config})
    )
    processor, fields = processor_of(name).from_pretrained(tmp_path), padserve.preprocessor(tmp_path)
    for size in SIZES:
        assert_same_pixels(processor, fields, Image.fromarray(noise(*size, 3)))
    for mode in ("RGBA", "L", "LA", "CMYK") if processor.do_convert_rgb else ():
        assert_same_pixels(processor, fields, Image.fromarray(noise(97, 131, 4)).convert(mode))
    processor.save_pretrained(tmp_path / "saved")
    assert padserve.preprocessor(tmp_path / "saved") == fields


@pytest.mark.parametrize(
    "config",
    [
        {"input_size": [3, 224, 224]},
        {"input_size": [3, 224, 224], "crop_pct": 0.95, "test_input_size": [3, 288, 288], "test_crop_pct": 1.0},
        {"input_size": [3, 99, 99], "crop_pct": 1.0, "interpolation": "lanczos", "mean": [0.5] * 3, "std": [0.5] * 3},
        {"input_size": [3, 200, 301], "crop_pct": 0.9, "crop_mode": "squash", "interpolation": "bilinear"},
    ],
)
def test_timm(config, timm, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": config}))
    transform = timm.create_transform(**timm.resolve_data_config(pretrained_cfg=config))
    for image in (Image.fromarray(noise(*size, 3)) for size in SIZES):
        ours = padserve.letterbox(image, **padserve.preprocessor(tmp_path))[0]
        np.testing.assert_allclose(ours, transform(image), rtol=0, atol=1e-5)


def test_the_classes_of_model_types():
    names = need_module("transformers.models.auto.image_processing_auto").IMAGE_PROCESSOR_MAPPING_NAMES
    for name, model_types in MODEL_TYPES.items():
        assert {names[model_type]["pil"] for model_type in model_types} == {f"{name}ImageProcessorPil"}


def test_a_batch_for_detr_with_its_mask(tmp_path):
    processor, images = processor_of("Detr")(), [Image.fromarray(noise(*size, 3)) for size in ((333, 517), (641, 481))]
    processor.save_pretrained(tmp_path)
    theirs = processor(images, return_tensors="np")
    x, _, mask = padserve.letterbox(images, **padserve.preprocessor(tmp_path), return_mask=True)
    np.testing.assert_allclose(x, theirs["pixel_values"], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(mask, theirs["pixel_mask"])


@pytest.fixture
def photos(monkeypatch):
    """A landscape and a portrait, to be resized by Pillow as it is."""
    monkeypatch.undo()
    with need_module("matplotlib.cbook").get_sample_data("grace_hopper.jpg") as file:
        photo = Image.open(file).convert("RGB")
    return [photo.crop((0, 0, 511, 401)).resize((1533, 1203)), photo.crop((0, 0, 511, 599))]


def load(repository, name, kind):
    folder = need_module("huggingface_hub").snapshot_download(
        repository, allow_patterns=["*.json", "model.safetensors"]
    )
    model = getattr(need_module("transformers"), kind).from_pretrained(folder).eval().requires_grad_(False)
    return model, processor_of(name).from_pretrained(folder), padserve.preprocessor(folder)


@pytest.mark.parametrize(
    ("repository", "name", "kind"),
    [
        ("microsoft/resnet-50", "ConvNext", "AutoModelForImageClassification"),
        ("google/vit-base-patch16-224", "ViT", "AutoModelForImageClassification"),
        ("facebook/dinov2-small", "Bit", "AutoModel"),
    ],
)
def test_a_real_model_gives_the_same_answers(repository, name, kind, photos):
    model, processor, fields = load(repository, name, kind)
    theirs = model(**processor(photos, return_tensors="pt"))[0]
    np.testing.assert_allclose(model(padserve.torch.letterbox(photos, **fields)[0])[0], theirs, atol=1e-3)


def test_real_detr_finds_the_same_boxes(photos):
    model, processor, fields = load("facebook/detr-resnet-50", "Detr", "AutoModelForObjectDetection")
    sizes = [photo.size[::-1] for photo in photos]
    theirs = processor.post_process_object_detection(model(**processor(photos, return_tensors="pt")), 0.9, sizes)
    x, placements, mask = padserve.torch.letterbox(photos, **fields, return_mask=True)
    ours = model(pixel_values=x, pixel_mask=mask)
    for found, placed, logits, boxes in zip(theirs, placements, ours.logits, ours.pred_boxes, strict=True):
        scores, labels = logits.softmax(-1)[:, :-1].max(-1)
        centres, sides = placed.boxes(boxes[scores > 0.9], "cxcywh", clip=False, normalized="content").split(2, -1)
        assert labels[scores > 0.9].tolist() == found["labels"].tolist() != []
        np.testing.assert_allclose(np.hstack([centres - sides / 2, centres + sides / 2]), found["boxes"], atol=0.05)
