"""What the upstream is sent, and what each client gets back."""

import io
import tomllib

import numpy as np
import pytest
from PIL import Image

import padserve
from tests.gateway.models import FILES, assert_same, at_once, audio, sentence, text_alone
from tests.support.letterboxes import noise
from tests.support.picture_files import sample
from tests.support.upstream import Model

BOX = {"size": 32, "pad_value": 114, "layout": "chw", "dtype": "float32"}


def ask_all(client, model, requests):
    return at_once(lambda inputs: client.infer(model, inputs), requests)


def test_ragged_requests_share_a_batch_and_get_their_own_rows(client, upstream):
    sent = [sentence(5), sentence(6, rows=3), sentence(7), sentence(8, rows=2)]
    for ids, outputs in zip(sent, ask_all(client, "text", [{"ids": ids} for ids in sent]), strict=True):
        assert_same(outputs, text_alone(ids))
    [(batch, _, _)] = upstream.batches
    assert batch["ids"].shape == (7, 8)
    assert batch["mask"].dtype == np.int32
    assert sorted(batch["mask"].sum(1)) == [5, 6, 6, 6, 7, 8, 8]
    assert (batch["ids"][batch["mask"] == 0] == 7).all()


def test_a_clients_own_mask_is_padded_and_shares_a_batch_with_made_ones(client, upstream):
    own = {"ids": np.array([[5, 6, 9]]), "mask": np.array([[1, 0, 1]])}
    first, second = ask_all(client, "text", [own, {"ids": np.array([[1, 2, 3, 4]])}])
    assert (first["total"].item(), second["total"].item()) == (14, 10)
    assert sorted(upstream.batches[0].inputs["mask"].tolist()) == [[1, 0, 1, 0], [1, 1, 1, 1]]


def test_padding_in_front_and_a_crop_are_undone(client):
    short, long = sentence(5), sentence(9)
    first, second = ask_all(client, "left", [{"ids": short}, {"ids": long}])
    assert_same(first, text_alone(short))
    assert_same(second, text_alone(long[:, 3:]))


def test_a_static_model_gets_its_sizes_and_no_empty_row(client, upstream):
    sent = [sentence(9), sentence(10), sentence(11)]
    for ids, outputs in zip(sent, ask_all(client, "static", [{"ids": ids} for ids in sent]), strict=True):
        assert_same(outputs, text_alone(ids))
    client.infer("static", {"ids": sentence(3)})
    assert [batch.inputs["ids"].shape for batch in upstream.batches] == [(4, 16), (1, 4)]
    assert upstream.batches[0].inputs["mask"].any(axis=1).all()


def test_lengths_are_made_and_an_output_is_cut_to_another(client, upstream):
    waves = [np.arange(length, dtype="f4")[None] for length in (17, 20, 23)]
    for wave, outputs in zip(waves, ask_all(client, "audio", [{"wave": wave} for wave in waves]), strict=True):
        assert_same(outputs, audio(wave, np.array([[wave.size]], "i4")))
    assert upstream.batches[0].inputs["samples"].shape == (3, 1)
    assert list(client.infer("audio", {"wave": waves[0]}, outputs=["frames"])) == ["frames"]


def test_two_ragged_axes_are_cut_in_proportion(client, upstream):
    pictures = [noise(3, height, width)[None] for height, width in ((5, 6), (7, 5), (8, 8))]
    for x, outputs in zip(pictures, ask_all(client, "upscale", [{"x": x} for x in pictures]), strict=True):
        assert_same(outputs, {"y": x.repeat(2, 2).repeat(2, 3), "seen": np.array([x[0, 0].size])})
    assert [batch.inputs["mask"].shape for batch in upstream.batches] == [(3, 8, 8)]


def test_a_clients_own_mask_of_two_axes_is_placed_as_its_input(client, upstream):
    mask = np.array([[[1, 0, 1, 1, 0, 1], [0, 1, 1, 0, 0, 1]]])
    client.infer("upscale", {"x": noise(3, 2, 6)[None], "mask": mask})
    np.testing.assert_array_equal(upstream.batches[0].inputs["mask"], np.pad(mask, [(0, 0), (1, 1), (1, 1)]))


@pytest.mark.parametrize(
    "other",
    [{"a": np.ones((1, 2), "f4")}, {"a": np.ones((1, 3))}, {"b": np.ones((1, 2))}],
    ids=["dtype", "axis", "name"],
)
def test_requests_that_differ_go_apart(client, upstream, other):
    ask_all(client, "echo", [{"a": np.ones((1, 2))}, other])
    assert len(upstream.batches) == 2


def test_parameters_are_sent_on_and_keep_requests_apart(client, upstream):
    at_once(lambda top: client.infer("text", {"ids": sentence(4)}, parameters={"top": top}), [1, 2, 1])
    seen = sorted((batch.document["parameters"]["top"], len(batch.inputs["ids"])) for batch in upstream.batches)
    assert seen == [(1, 2), (2, 1)]


def test_byte_strings_are_joined_as_they_are(client):
    sent = [[b"\xff\0"], [b"", b"two"], ["ünï"]]
    answers = ask_all(client, "echo", [{"words": words} for words in sent])
    assert [answer["words_out"].tolist() for answer in answers] == [*sent[:2], ["ünï".encode()]]


def test_files_and_pixels_are_letterboxed(client):
    files, frame = [sample("JPEG RGB"), sample("PNG RGBA", 60, 20)], noise(20, 50, 3)
    requests = [{"images": files}, {"images": frame[None]}, {"images": [[files[0]]]}]
    for pictures, outputs in zip([files, [frame], files[:1]], ask_all(client, "detect", requests), strict=True):
        batch, placed = padserve.letterbox(pictures, **BOX)
        placement = np.array([[*each.scale, each.paddings[0][0], each.paddings[1][0]] for each in placed])
        assert_same(outputs, {"images_out": batch, "images_placement": placement})


def test_a_letterboxs_mask_goes_to_the_upstream_and_to_the_client(client):
    fields = tomllib.loads(FILES["masked"])["inputs"]["images"]["letterbox"]
    stacks = [noise(2, 20, 50, 3), noise(1, 64, 40, 3)]
    for frames, outputs in zip(stacks, ask_all(client, "masked", [{"images": each} for each in stacks]), strict=True):
        batch, _, mask = padserve.letterbox(frames, **fields)
        del outputs["images_placement"]
        assert_same(outputs, {"images_out": batch, "seen_out": mask.astype(np.int64), "images_mask": mask})
    assert client.infer("masked", {"images": stacks[0]}, outputs=["images_mask"]).keys() == {"images_mask"}


def test_a_letterbox_with_mixed_scales_refuses_its_calls(client):
    with pytest.raises(padserve.InvalidRequest, match="mix two scales"):
        client.infer("mixed", {"images": noise(1, 4, 4, 3)})


def test_an_empty_row_is_served(client):
    empty, full = ask_all(client, "text", [{"ids": np.zeros((1, 0), np.int64)}, {"ids": sentence(2)}])
    assert empty["hidden"].shape == (1, 0, 2)
    assert_same(full, text_alone(sentence(2)))


def test_batches_are_counted(gateway, client):
    def counts():
        names = (
            "batch_rows_count",
            "batch_rows_sum",
            "padding_ratio_sum",
            "wait_seconds_count",
            "upstream_seconds_count",
        )
        return np.array([gateway.metric(f'padserve_gateway_{name}{{model="text"}}') for name in names])

    before = counts()
    ask_all(client, "text", [{"ids": sentence(5)}, {"ids": sentence(7)}])
    assert counts() - before == pytest.approx([1, 2, 0.25, 2, 1])


def test_inputs_may_share_a_mask(client):
    assert client.infer("pair", {"a": sentence(2), "b": sentence(2)})["m_out"].tolist() == [[1, 1]]


def test_an_output_is_cut_to_a_letterboxed_picture(client):
    frames = [noise(20, 50, 3), noise(64, 16, 3)]
    answers = ask_all(client, "segment", [{"images": frame[None]} for frame in frames])
    for frame, outputs, content in zip(frames, answers, (np.s_[..., 9:22, :], np.s_[..., 12:20]), strict=True):
        np.testing.assert_array_equal(
            outputs["images_out"], padserve.letterbox([frame], **BOX)[0][content], strict=True
        )


def test_a_request_of_several_pictures_keeps_what_any_of_them_covers(client):
    files = [io.BytesIO(), io.BytesIO()]
    for file, height in zip(files, (8, 16), strict=True):
        Image.fromarray(noise(height, 32, 3)).save(file, "PNG")
    outputs = client.infer("segment", {"images": np.array([file.getvalue() for file in files], object)})
    assert outputs["images_out"].shape == (2, 3, 16, 32)


def test_a_length_that_is_no_whole_number_is_refused(client, upstream):
    upstream.models["audio"].run = lambda wave, samples: audio(wave, samples) | {"frame_count": samples / 4}
    with pytest.raises(padserve.UpstreamFailed, match="frame_count is no length"):
        client.infer("audio", {"wave": np.ones((1, 12), "f4"), "samples": np.array([[6]], "i4")})


def test_camera_frames_cover_the_canvas_and_nothing_is_cut(gateway, client):
    stacks, fields = [noise(2, 30, 50), noise(1, 96, 16)], BOX | {"format": "nv12", "resize": "cover"}
    answers = ask_all(client, "camera", [{"images": frames} for frames in stacks])
    for frames, outputs, placement in zip(stacks, answers, ([1.6, 1.6, 0, -24], [2, 2, -48, 0]), strict=True):
        expected = padserve.letterbox(frames, **fields)[0]
        assert_same(outputs, {"images_out": expected, "images_placement": np.array([placement] * len(frames), float)})
    [listed] = gateway.http.get("/v2/models/camera").json()["inputs"]
    assert (listed["datatype"], listed["shape"]) == ("UINT8", [-1, -1, -1])
    for wrong, words in (([sample("JPEG RGB")], "is a file"), (noise(1, 30, 50, 3), r"rows of \[height \* 3 / 2")):
        with pytest.raises(padserve.InvalidRequest, match=words):
            client.infer("camera", {"images": wrong})


def test_a_request_of_several_rows_keeps_what_its_longest_has(client):
    waves, own = np.ones((3, 20), "f4"), np.array([[4], [17], [9]], "i4")
    several, single = ask_all(client, "audio", [{"wave": waves, "samples": own}, {"wave": waves[:1, :11]}])
    assert (several["frames"].shape, single["frames"].shape) == ((3, 4), (1, 2))


def test_the_upstream_is_asked_for_what_any_request_wants(client, upstream):
    wishes = [["total"], ["hidden"]]
    answers = at_once(lambda wanted: client.infer("text", {"ids": sentence(3)}, outputs=wanted), wishes)
    assert [list(answer) for answer in answers] == wishes
    [(_, document, _)] = upstream.batches
    assert sorted(output["name"] for output in document["outputs"]) == ["hidden", "total"]


def test_each_quantization_gets_its_own_border(gateway, upstream):
    def ask(zero_point):
        ids = {"dtype": "uint8", "data": [[1]], "quantization": {"scale": 1, "zero_point": zero_point}}
        return gateway.http.post("/v1/infer/fours", json={"inputs": {"ids": ids}}).json()["outputs"]["ids_out"]["data"]

    assert at_once(ask, [3, 9]) == [[1, 3, 3, 3], [1, 9, 9, 9]]


def test_a_fractional_cut_keeps_every_element_that_overlaps_the_content(client, upstream):
    upstream.models["echo"] = Model(lambda ids: {"pooled": np.arange(3)[None].repeat(len(ids), 0)})
    kept = [client.infer("pooled", {"ids": sentence(length)})["pooled"].tolist() for length in (2, 4, 6)]
    assert kept == [[[1]], [[1]], [[0, 1, 2]]]  # Of 12 elements, 5, 4 and 3 are cut from each side.
