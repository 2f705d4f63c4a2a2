// Small dots written straight into an image, since a canvas call for each of 100,000 is too slow to pan.

import { paint, SHADES } from "./common.js";

const canvas = new OffscreenCanvas(1, 1);
const context = canvas.getContext("2d", { willReadFrequently: true });

export class Pixels {
  constructor({ width, height }) {
    [canvas.width, canvas.height] = [Math.max(width, SHADES + 1), Math.max(height, 2)];
    // The first row has each shade in full, and the second has it faint.
    for (let shade = 0; shade <= SHADES; shade++) {
      context.fillStyle = paint(shade);
      [0.9, 0.3].forEach((opacity, row) => {
        context.globalAlpha = opacity;
        context.fillRect(shade, row, 1, 1);
      });
    }
    this.palette = new Uint32Array(context.getImageData(0, 0, SHADES + 1, 2).data.buffer);
    this.image = context.createImageData(canvas.width, canvas.height);
    this.words = new Uint32Array(this.image.data.buffer);
    [this.width, this.height] = [canvas.width, canvas.height];
  }

  square(x, y, radius, shade, faint) {
    const side = Math.round(2 * radius),
      left = Math.round(x - side / 2),
      top = Math.round(y - side / 2);
    if (left < 0 || top < 0 || left + side > this.width || top + side > this.height) return;
    const colour = this.palette[faint ? shade + SHADES + 1 : shade];
    for (let row = top; row < top + side; row++) {
      for (let column = left; column < left + side; column++) this.words[row * this.width + column] = colour;
    }
  }

  drawOn(target) {
    context.putImageData(this.image, 0, 0);
    target.drawImage(canvas, 0, 0);
  }
}
