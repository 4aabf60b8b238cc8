// The picture that stands in until the user picks one.

import { html } from "./dom.js";

/** Lopsided, so that reflect, wrap and edge each look different. */
export function drawSample() {
  const canvas = html("canvas", { width: 400, height: 260 });
  const pen = canvas.getContext("2d");
  const paint = (style, path) => {
    pen.fillStyle = style;
    pen.fill(new Path2D(path));
  };
  const sky = pen.createLinearGradient(0, 0, 0, 200);
  sky.addColorStop(0, "#3f6fd1");
  sky.addColorStop(1, "#ffd9a3");
  paint(sky, "M0 0H400V260H0Z");
  paint("#fff3c4", "M326 58a26 26 0 1 0 52 0a26 26 0 1 0 -52 0");
  paint("#5b5f9e", "M0 130L62 48L140 150L196 104L290 190L400 160V260H0Z");
  paint("#f4f6ff", "M62 48L85 78L70 73L60 86L51 74L39 78Z");
  paint("#2f7f6b", "M0 196Q110 156 220 206T400 200V260H0Z");
  paint("#1c574d", "M0 244Q170 206 400 240V260H0Z");
  paint("#f7efe2", "M322 204H358V232H322Z");
  paint("#c8452f", "M316 206L340 184L364 206ZM343 215H352V232H343Z");
  return canvas;
}
