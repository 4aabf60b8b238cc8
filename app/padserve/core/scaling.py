"""The sizes to which models' own processors scale a picture. Each step rounds just as theirs does."""

from padserve.core.frames import Size


def by_short_side(source: Size, short_side: int, long_side: int | None) -> Size:
    """torchvision's rule, and with `long_side` as a cap, DETR's."""
    short, long = sorted(source)
    exact: float = short_side
    if long_side and long / short * short_side > long_side:
        exact = long_side * short / long
    if round(exact) == short:  # The picture then stays as it is, even if that is a little past the cap.
        return source
    short, long = round(exact), int(exact * long / short)
    return (short, long) if source[0] <= source[1] else (long, short)


def by_long_side(source: Size, long_side: int) -> Size:
    """SAM's rule."""
    ratio = long_side / max(source)
    return int(source[0] * ratio + 0.5), int(source[1] * ratio + 0.5)
