// Draws one answer of /dashboard/map on a canvas.

import { paint, SHADES, shadeOf } from "./common.js";
import { Pixels } from "./pixels.js";

const MOST_RINGS = 2500;
const MOST_DISCS = 6000; // beyond this, small dots are plain squares
const TAU = 2 * Math.PI;

export class Scene {
  constructor(data) {
    Object.assign(this, data);
    const [across, up] = (this.units ??= [1, 1]);
    // In these coordinates one unit is one unit of distance, so that rings are round.
    this.xs = Float64Array.from(data.x, (x) => x * across);
    this.ys = Float64Array.from(data.y, (y) => y * up);
    this.shades = data.clusters.map(shadeOf);
    this.bounds = [Infinity, Infinity, -Infinity, -Infinity];
    const sums = new Map(data.captions.map(([cluster]) => [cluster, [0, 0, 0]]));
    this.sizes = new Uint32Array(data.clusters.length); // in canopies
    this.xs.forEach((x, at) => {
      this.sizes[this.cluster[at]]++;
      const y = this.ys[at],
        reach = this.radius?.[at] ?? this.rings?.t1 ?? 0,
        box = this.bounds;
      box[0] = Math.min(box[0], x - reach);
      box[1] = Math.min(box[1], y - reach);
      box[2] = Math.max(box[2], x + reach);
      box[3] = Math.max(box[3], y + reach);
      const sum = sums.get(this.cluster[at]),
        weight = this.count[at];
      if (sum) [x, y, 1].forEach((term, axis) => (sum[axis] += term * weight));
    });
    const records = this.count.reduce((sum, count) => sum + count);
    const weighty = [...sums].filter(([, sum]) => sum[2] >= records / 100);
    this.middles = new Map(weighty.map(([cluster, [x, y, weight]]) => [cluster, [x / weight, y / weight]]));
  }

  /** `view` has the size of the canvas, its `scale`, and `left` and `top` to turn places into pixels. */
  draw(context, view, theme, chosen, matched) {
    const visible = this.within(view),
      picked = this.clusters.indexOf(chosen ?? undefined);
    const isFaint = (at) => picked >= 0 && this.cluster[at] !== picked;
    const room = 0.22 * Math.sqrt((view.width * view.height) / (visible.length || 1));
    this.largestDot = Math.max(1.6, Math.min(6, room, 0.4 * (this.rings?.t2 ?? Infinity) * view.scale));

    if (this.axes) this.drawGrid(context, view, theme);
    if (this.hulls) this.drawHulls(context, view, picked);
    const byShade = Array.from({ length: SHADES + 1 }, () => []);
    const pixels = visible.length > MOST_DISCS ? new Pixels(view) : null;
    for (const at of visible) {
      const radius = this.dot(at, view),
        shade = this.shades[this.cluster[at]];
      if (!pixels || radius > 2.5) byShade[shade].push(at);
      else pixels.square(view.left(this.xs[at]), view.top(this.ys[at]), radius, shade, isFaint(at));
    }
    context.globalAlpha = 1;
    pixels?.drawOn(context);
    const ringed = this.rings && visible.length <= MOST_RINGS && this.rings.t2 * view.scale >= 2.5;
    byShade.forEach((own, shade) => {
      context.fillStyle = context.strokeStyle = paint(shade);
      for (const at of own) {
        const radius = this.dot(at, view),
          emphasis = isFaint(at) ? 0.3 : 1;
        if (ringed) this.drawRings(context, view, at, emphasis);
        context.globalAlpha = Math.max(0.4, 0.9 - radius / 70) * emphasis; // pale enough to write on
        circle(context, view.left(this.xs[at]), view.top(this.ys[at]), radius).fill();
      }
    });
    context.globalAlpha = 1;
    context.strokeStyle = theme.text;
    context.lineWidth = 1.5;
    for (const at of matched.map((canopy) => this.canopies.indexOf(canopy)).filter((at) => at >= 0)) {
      circle(context, view.left(this.xs[at]), view.top(this.ys[at]), this.dot(at, view) + 3).stroke();
    }
    context.lineWidth = 1;
    this.drawCaptions(context, view, theme);
  }

  /** The canopies in view, smallest first so that the largest are drawn on top. */
  within(view) {
    const reach = (this.rings?.t1 ?? 0) * view.scale + 8,
      visible = [];
    for (let at = this.xs.length - 1; at >= 0; at--) {
      const x = view.left(this.xs[at]),
        y = view.top(this.ys[at]);
      const margin = this.radius ? this.radius[at] * view.scale : reach;
      if (x > -margin && y > -margin && x < view.width + margin && y < view.height + margin) visible.push(at);
    }
    return visible;
  }

  dot(at, view) {
    if (this.radius) return Math.max(0.5, this.radius[at] * view.scale);
    return this.largestDot * (0.35 + 0.65 * Math.sqrt(this.count[at] / this.count[0]));
  }

  /** The canopy under a pixel, or -1. */
  nearest(view, left, top) {
    let best = -1,
      gap = 10;
    for (let at = 0; at < this.xs.length; at++) {
      const across = view.left(this.xs[at]) - left,
        down = view.top(this.ys[at]) - top;
      const own = Math.sqrt(across * across + down * down) - this.dot(at, view);
      if (own < gap) [best, gap] = [at, own];
    }
    return best;
  }

  drawRings(context, view, at, emphasis) {
    const x = view.left(this.xs[at]),
      y = view.top(this.ys[at]),
      { t1, t2, metric } = this.rings;
    // A degree of longitude shrinks towards the poles, and the map has one scale for all latitudes.
    const stretch =
      metric === "haversine" ? this.units[0] / this.units[1] / Math.cos((this.y[at] * TAU) / 360) : 1;
    const outline = (radius) => {
      context.beginPath();
      if (metric !== "manhattan") context.ellipse(x, y, radius * stretch, radius, 0, 0, TAU);
      else
        for (const [across, down] of [
          [1, 0],
          [0, 1],
          [-1, 0],
          [0, -1],
        ])
          context.lineTo(x + across * radius, y + down * radius);
      context.closePath();
    };
    // Canopies of a few strays would otherwise look as solid as those that hold thousands.
    const weight = emphasis * (0.3 + 0.7 * Math.sqrt(this.count[at] / this.count[0]));
    outline(t1 * view.scale);
    context.globalAlpha = 0.07 * weight;
    context.fill();
    context.globalAlpha = 0.2 * weight;
    context.stroke();
    outline(t2 * view.scale);
    context.globalAlpha = 0.7 * weight;
    context.stroke();
  }

  drawHulls(context, view, picked) {
    const { x, y, radius } = this.hulls;
    radius.forEach((own, cluster) => {
      const left = view.left(x[cluster]),
        top = view.top(y[cluster]),
        size = own * view.scale;
      if (size < 5 || left < -size || top < -size || left > view.width + size || top > view.height + size)
        return;
      context.fillStyle = context.strokeStyle = paint(this.shades[cluster]);
      context.globalAlpha = 0.1;
      circle(context, left, top, size).fill();
      context.globalAlpha = cluster === picked ? 1 : 0.4;
      context.stroke();
    });
  }

  drawGrid(context, view, theme) {
    context.font = `10.5px ${theme.mono}`;
    context.textAlign = "left";
    this.axes.forEach((name, axis) => {
      const unit = this.units[axis],
        span = (axis ? view.height : view.width) / view.scale / unit;
      const rough = 80 / view.scale / unit,
        power = 10 ** Math.floor(Math.log10(rough));
      const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
      const first = Math.ceil(((axis ? view.y : view.x) / unit - span / 2) / step);
      for (let line = 0; name && line <= span / step; line++) {
        const value = (first + line) * step,
          pixel = Math.round(axis ? view.top(value * unit) : view.left(value * unit));
        context.fillStyle = theme.grid;
        context.fillRect(...(axis ? [0, pixel, view.width, 1] : [pixel, 0, 1, view.height]));
        context.fillStyle = theme.muted;
        if (axis ? pixel < 30 || pixel > view.height - 20 : pixel > view.width - 130) continue;
        context.fillText(
          Number(value.toPrecision(12)),
          ...(axis ? [6, pixel - 4] : [pixel + 4, view.height - 6]),
        );
      }
    });
    context.fillText(this.axes[1], 6, 14);
    context.textAlign = "right";
    context.fillText(this.axes[0], view.width - 6, view.height - 6);
  }

  /** Where the data are 2-D the axes tell what a caption would. */
  drawCaptions(context, view, theme) {
    const taken = [];
    context.font = `11px ${theme.mono}`;
    context.textAlign = "center";
    const letter = context.measureText("m").width;
    for (const [cluster, caption] of this.axes ? [] : this.captions) {
      if (!this.hulls && (!this.middles.has(cluster) || taken.length === 12)) continue;
      const [x, y] = this.hulls ? [this.hulls.x[cluster], this.hulls.y[cluster]] : this.middles.get(cluster);
      const room = this.hulls ? this.hulls.radius[cluster] * view.scale : 100;
      if (room < 30) continue;
      const lines = wrap(
        caption,
        Math.min(44, Math.floor((1.6 * room) / letter)),
        this.hulls ? (room > 45 ? 3 : 2) : 1,
      );
      const width = Math.max(...lines.map((line) => context.measureText(line).width)) + 10,
        height = 14 * lines.length + 5;
      const left = view.left(x) - width / 2,
        top = view.top(y) - (this.hulls ? height / 2 : height + 10);
      if (taken.some(([l, t, w, h]) => left < l + w && l < left + width && top < t + h && t < top + height))
        continue;
      taken.push([left, top, width, height]);
      context.fillStyle = theme.card;
      context.globalAlpha = this.hulls && this.sizes[cluster] === 1 ? 0 : 0.8;
      context.beginPath();
      context.roundRect(left, top, width, height, 5);
      context.fill();
      context.globalAlpha = 1;
      context.fillStyle = theme.text;
      lines.forEach((line, at) => context.fillText(line, left + width / 2, top + 13.5 + 14 * at));
    }
  }
}

function circle(context, x, y, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, TAU);
  return context;
}

function wrap(text, letters, most) {
  const lines = text.match(new RegExp(`\\S.{0,${letters - 1}}(?=\\s|$)|\\S{1,${letters}}`, "gu")) ?? [""];
  return lines.length > most ? [...lines.slice(0, most - 1), `${lines[most - 1]}…`] : lines;
}
