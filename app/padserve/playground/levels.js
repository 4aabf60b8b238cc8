// From a letterbox's output back to the picture that it stands for, so that the page shows what the model gets.

const LIMITS = { int8: [-128, 127], uint8: [0, 255] };
const CHANNELS = [0, 1, 2];

/** A function from a stored number of this output channel to its level, from 0 to 255. */
function levelReader({ letterbox: { dtype, mean = 0, std = 1 }, quantization = {} }, channel) {
  if (!dtype) return (stored) => stored;
  const [shift, spread] = [mean, std].map((given) => Number(Array.isArray(given) ? given[channel] : given));
  // The server's rule for numbers that are on the scale of levels already.
  const [means, stds] = [mean, std].map((given) => [given].flat().map(Number));
  const isInLevels = means.every((it) => it > 1) || (means.every((it) => it === 0) && stds.every((it) => it >= 16));
  const [scale, zero] = [quantization.scale ?? 1, quantization.zero_point ?? 0].map(Number);
  return (stored) => (isInLevels ? 1 : 255) * ((stored - zero) * scale * spread + shift);
}

/** Where the channel's numbers begin in the output, and how far apart they lie. */
const channelPlace = (layout, channel, pixels) => (layout === "chw" ? [channel * pixels, 1] : [channel, 3]);

/** For each channel in the output's order: its name, its least and greatest stored number, and whether it has NaN. */
export function channelRanges({ data }, { layout, reverse_channels: isBgr } = {}) {
  const pixels = data.length / 3;
  return CHANNELS.map((channel) => {
    const [start, step] = channelPlace(layout, channel, pixels);
    let [least, most, hasNan] = [Infinity, -Infinity, false];
    for (let pixel = 0; pixel < pixels; pixel++) {
      const value = data[start + pixel * step];
      if (value < least) least = value;
      if (value > most) most = value;
      hasNan ||= Number.isNaN(value);
    }
    return [(isBgr ? "BGR" : "RGB")[channel], least, most, hasNan];
  });
}

/** As RGB, with the channels last. */
export function toLevels({ shape, data }, request) {
  const { layout, reverse_channels: isBgr } = request.letterbox;
  const [levels, pixels] = [new Uint8ClampedArray(data.length), data.length / 3];
  for (const channel of CHANNELS) {
    const [levelOf, place] = [levelReader(request, channel), isBgr ? 2 - channel : channel];
    const [start, step] = channelPlace(layout, channel, pixels);
    for (let pixel = 0; pixel < pixels; pixel++) levels[3 * pixel + place] = levelOf(data[start + pixel * step]);
  }
  return { shape: layout === "chw" ? [shape[1], shape[2], 3] : shape, data: levels };
}

/** Whether the type runs out more than a step before level 0 or 255, in any channel. */
export function isClipped(request) {
  const [least, most] = LIMITS[request.dtype] ?? [-Infinity, Infinity];
  const reaches = CHANNELS.map((channel) => [least - 1, most + 1].map(levelReader(request, channel)));
  return reaches.some((ends) => Math.min(...ends) > 0 || Math.max(...ends) < 255);
}
