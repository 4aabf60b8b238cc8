// Drawing a tensor inside its padding. Long stretches are shortened, so that a thin border shows at any size.

import { html, svg } from "./dom.js";

/**
 * An axis on which `points`, BigInts that count elements, lie at most `longest` cells apart. `at` places one of them.
 * `rules` has the edges of the elements in the stretches that are whole, and `cuts` the middles of the others.
 */
export function shortenedAxis(points, longest) {
  const sorted = [...new Set(points)].sort((one, other) => Number(one - other));
  const [places, rules, cuts] = [new Map([[sorted[0], 0]]), [], []];
  let length = 0;
  sorted.slice(1).forEach((point, index) => {
    const stretch = Number(point - sorted[index]);
    if (stretch > longest) cuts.push(length + longest / 2);
    const cells = Array.from({ length: Math.min(stretch, longest) }, (_, cell) => length + cell);
    rules.push(...cells.filter((edge) => stretch <= longest || Math.abs(edge - length - longest / 2) > 1));
    places.set(point, (length += cells.length));
  });
  return { at: (point) => places.get(point), length, rules, cuts };
}

export const box = (kind, x, y, right, bottom) =>
  svg("rect", { class: kind, x, y, width: Math.max(0, right - x), height: bottom - y });

/** The ends of a padded axis, and of its content. */
export const edgesOf = (before, length, after) => [-before, 0n, length, length + after];

/** `columns` and `rows` come from `edgesOf`, and are among the points of the axes `across` and `down`. */
export function paddedBoxes(across, columns, down, rows) {
  const [[left, x, endX, right], [top, y, endY, bottom]] = [columns.map(across.at), rows.map(down.at)];
  const lines = (xs, ys) =>
    [
      ...xs.filter((at) => left <= at && at <= right).map((at) => `M${at} ${top}V${bottom}`),
      ...ys.map((at) => `M${left} ${at}H${right}`),
    ].join("");
  return [
    box("border", left, top, right, bottom),
    box("content", x, y, endX, endY),
    svg("path", { class: "rules", d: lines(across.rules, down.rules) }),
    svg("path", { class: "cuts", d: lines(across.cuts, down.cuts) }),
  ];
}

/** The shapes, with each side's amount beside it. */
export function figure(shapes, width, height, sides, caption) {
  const [across, down] = [Math.max(width, 1), Math.max(height, 1)];
  const attributes = {
    viewBox: `0 0 ${across} ${down}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": caption,
  };
  const amounts = Object.entries(sides).map(([side, amount]) =>
    html("span", { style: `grid-area: ${side}` }, String(amount)),
  );
  const sketch = html(
    "div",
    { class: "sketch", style: `--aspect: ${across / down}` },
    svg("svg", attributes, shapes),
    amounts,
  );
  const hasCuts = shapes.some((shape) => shape.matches(".cuts:not([d=''])"));
  return html(
    "figure",
    {},
    sketch,
    html("small", {}, caption, hasCuts && " Elements are left out at the dashed lines."),
  );
}
