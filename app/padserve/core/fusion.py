"""Joins consecutive plans wherever one pass gives the same bytes."""

from collections.abc import Iterable

from padserve.core.plan import Axis, Plan


def fuse(plans: Iterable[Plan]) -> tuple[Plan, ...]:
    fused: list[Plan] = []
    for plan in plans:
        while fused and (joined := _join(fused[-1], plan)) is not None:
            plan = joined
            fused.pop()
        fused.append(plan)
    return tuple(fused)


def _join(first: Plan, second: Plan) -> Plan | None:
    if 0 in second.output_shape or any(axis.kept == 0 for axis in second.axes):
        return _fill_only(first, second)
    if first.gaps or second.gaps:
        return None
    # The first plan, cut to the window that the second one reads.
    seen = [a._replace(before=a.before - b.start, size=b.kept) for a, b in zip(first.axes, second.axes, strict=True)]
    bordered = [plan for plan, axes in ((first, seen), (second, second.axes)) if any(a.has_border for a in axes)]
    if len({(plan.mode, plan.fill, plan.channel_axis) for plan in bordered}) > 1:
        return None
    style = bordered[0] if bordered else second._replace(fill=bytes(second.width), channel_axis=-1)
    axes = []
    for inner, outer in zip(seen, second.axes, strict=True):
        if outer.has_border:
            # Borders on borders merge only where the outer one continues the inner one.
            if inner.has_border and style.mode not in ("constant", "edge"):
                return None
            inner = inner.clipped()
            if inner.kept == 0 and style.mode != "constant":
                return None
        axes.append(inner._replace(before=inner.before + outer.before, size=outer.size))
    if len(style.fill) > style.width and not axes[style.channel_axis].is_untouched:
        return None
    return style._replace(axes=tuple(axes))


def _fill_only(first: Plan, second: Plan) -> Plan | None:
    """The second plan reads nothing, so the first need not run."""
    if len(second.fill) > second.width:
        return None
    axes = tuple(Axis(a.length, 0, 0, 0, b.size) for a, b in zip(first.axes, second.axes, strict=True))
    return Plan(second.width, "constant", second.fill, axes)
