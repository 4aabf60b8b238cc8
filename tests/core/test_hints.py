import pytest

import padserve


def refusal(call, **keywords):
    with pytest.raises(padserve.InvalidRequest) as caught:
        call([[1]], **keywords)
    return caught.value.message


@pytest.mark.parametrize(
    "key", ["constant_values", "constant_value", "value", "padding_value", "pad_valeu", "Pad_Value"]
)
def test_other_names_for_the_value(key):
    assert "did you mean 'pad_value'?" in refusal(padserve.pad, paddings=1, **{key: 1})
    assert "did you mean 'pad_value'?" in refusal(padserve.collate, **{key: 1})


@pytest.mark.parametrize("key", ["model", "layers", "mask_value", "side"])
def test_no_guess_means_something_else(key):
    assert "did you mean" not in refusal(padserve.collate, **{key: 1})


def test_a_colour_as_the_value():
    assert "use channel_values" in refusal(padserve.pad, paddings=1, pad_value=(1, 2, 3))
