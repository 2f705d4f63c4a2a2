// The map's canvas: zooming, panning, pointing and picking.

import { ask, brief, counted, darkness, whole } from "./common.js";
import { dot } from "./clusters.js";
import { byId, element, fill } from "./dom.js";
import { Scene } from "./scene.js";

const DRAG_PIXELS = 4;

class View {
  x = 0;
  y = 0;
  scale = 1;
  left = (x) => (x - this.x) * this.scale + this.width / 2;
  top = (y) => (this.y - y) * this.scale + this.height / 2;

  fit([left, bottom, right, top]) {
    [this.x, this.y] = [(left + right) / 2, (bottom + top) / 2];
    const scale = 0.93 * Math.min(this.width / (right - left), this.height / (top - bottom));
    this.scale = this.fitted = Number.isFinite(scale) && scale > 0 ? scale : 1;
  }

  zoom(factor, left = this.width / 2, top = this.height / 2) {
    const scale = Math.min(Math.max(this.scale * factor, this.fitted / 4), this.fitted * 1e5);
    this.x += (left - this.width / 2) * (1 / this.scale - 1 / scale);
    this.y -= (top - this.height / 2) * (1 / this.scale - 1 / scale);
    this.scale = scale;
  }
}

export class CanopyMap {
  #canvas = byId("map");
  #tooltip = byId("tooltip");
  #view = new View();
  #scene = null;
  #following = true; // the view fits the data until the viewer moves it
  #chosen = null;
  #matched = [];
  #pointed = null;
  #frame = 0;

  constructor(choose) {
    const canvas = this.#canvas;
    let grip = null;
    canvas.onpointerdown = (event) => {
      grip = { left: event.offsetX, top: event.offsetY, x: this.#view.x, y: this.#view.y, dragged: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = ({ offsetX, offsetY }) => {
      if (!grip) return this.#point(offsetX, offsetY);
      grip.dragged ||= Math.hypot(offsetX - grip.left, offsetY - grip.top) > DRAG_PIXELS;
      if (!grip.dragged) return;
      this.#move((view) => {
        view.x = grip.x - (offsetX - grip.left) / view.scale;
        view.y = grip.y + (offsetY - grip.top) / view.scale;
      });
    };
    canvas.onpointerup = ({ offsetX, offsetY }) => {
      const scene = this.#scene;
      if (scene && grip && !grip.dragged) {
        choose(scene.clusters[scene.cluster[scene.nearest(this.#view, offsetX, offsetY)]] ?? null);
      }
      grip = null;
    };
    canvas.onpointercancel = () => (grip = null);
    canvas.onpointerleave = () => this.#unpoint();
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.#move((view) => view.zoom(Math.exp(-pixels / 400), event.offsetX, event.offsetY));
    };
    byId("zoom-in").onclick = () => this.#move((view) => view.zoom(1.6));
    byId("zoom-out").onclick = () => this.#move((view) => view.zoom(1 / 1.6));
    byId("zoom-fit").onclick = () => this.fit();
    new ResizeObserver(() => this.#redraw()).observe(canvas);
    darkness.addEventListener("change", () => this.#redraw());
  }

  show(data) {
    this.#scene = data.canopies.length ? new Scene(data) : null;
    fill(byId("map-empty"), "No canopies yet.").hidden = Boolean(this.#scene);
    fill(byId("legend"), this.#scene && legend(data));
    this.#redraw();
  }

  fit() {
    this.#following = true;
    this.#redraw();
  }

  emphasise(cluster, canopies = []) {
    [this.#chosen, this.#matched] = [cluster, canopies];
    this.#redraw();
  }

  #move(change) {
    if (!this.#scene) return;
    this.#following = false;
    change(this.#view);
    this.#unpoint();
    this.#redraw();
  }

  #redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      const canvas = this.#canvas,
        view = this.#view,
        context = canvas.getContext("2d");
      this.#frame = 0;
      [view.width, view.height] = [canvas.clientWidth, canvas.clientHeight];
      [canvas.width, canvas.height] = [view.width * devicePixelRatio, view.height * devicePixelRatio];
      context.scale(devicePixelRatio, devicePixelRatio);
      if (!this.#scene) return;
      if (this.#following) view.fit(this.#scene.bounds);
      const style = getComputedStyle(canvas),
        names = ["text", "muted", "grid", "card", "mono"];
      const theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
      this.#scene.draw(context, view, theme, this.#chosen, this.#matched);
    });
  }

  #point(left, top) {
    const scene = this.#scene,
      tooltip = this.#tooltip,
      view = this.#view;
    const at = scene?.nearest(view, left, top) ?? -1;
    if (at < 0) return this.#unpoint();
    const [flipAcross, flipDown] = [left > view.width / 2, top > view.height / 2];
    Object.assign(tooltip.style, {
      left: `${left + (flipAcross ? -12 : 12)}px`,
      top: `${top + (flipDown ? -12 : 12)}px`,
      translate: `${flipAcross ? -100 : 0}% ${flipDown ? -100 : 0}%`,
    });
    const canopy = scene.canopies[at],
      cluster = scene.clusters[scene.cluster[at]];
    if (canopy === this.#pointed) return;
    this.#pointed = canopy;
    const center = element("p.mono");
    fill(
      tooltip,
      center,
      element("p.muted", `canopy ${canopy.slice(0, 8)} · ${counted(scene.count[at], "record")}`),
      element("p.muted", dot(cluster), cluster ? ` cluster ${cluster.slice(0, 8)}` : " no cluster yet"),
    ).hidden = false;
    setTimeout(async () => {
      const found = canopy === this.#pointed && (await ask(`api/canopies/${canopy}`).catch(() => null));
      if (found) fill(center, brief(found.center, 240));
    }, 60);
  }

  #unpoint() {
    this.#tooltip.hidden = true;
    this.#pointed = null;
  }
}

function legend({ canopies, total, rings, hulls, axes }) {
  return [
    canopies.length < total * 0.99 && `the largest ${whole(canopies.length)}`,
    hulls ? "larger for more records" : rings ? "inner ring t2, outer t1" : !axes && "on two principal axes",
    "coloured by cluster, grey until refined",
  ]
    .filter(Boolean)
    .join(" · ");
}
