// Asking the server, and the words and colours for its answers.

/** `fetch` refuses a relative path in a page whose own address holds a password. */
export const here = (path) => new URL(path, location.origin + location.pathname);

export async function ask(path, query = {}, body = undefined) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(here(`${path}?${given}`), body === undefined ? {} : { method: "POST", body });
  const answer = await response.json().catch(() => ({ error: `the server answered ${response.status}` }));
  if (answer.error) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

/** Runs `work` again and again, resting longer when it is slow. Gives a function that runs it now. */
export function poll(work, restMs) {
  let timer,
    turn = 0;
  async function run() {
    clearTimeout(timer);
    const own = ++turn,
      started = performance.now();
    try {
      if (!document.hidden) await work(() => own === turn);
    } catch (error) {
      console.warn(error); // the status poll tells the viewer of an outage
    }
    if (own === turn)
      timer = setTimeout(run, Math.max(restMs, Math.min(15000, 3 * (performance.now() - started))));
  }
  run();
  return run;
}

const compactly = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const whole = (number) => Math.round(number).toLocaleString("en");
export const compact = (number) => (number < 1e5 ? whole(number) : compactly.format(number));
export const digits = (number) => String(Number(number.toPrecision(4)));
export const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");

export function duration(seconds) {
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export const ago = (seconds) => `${duration(Math.max(0, Date.now() / 1000 - seconds))} ago`;

export function brief(value, most = 600) {
  const spell = (own) => {
    if (typeof own === "number")
      return Number.isInteger(own) ? String(own) : String(Number(own.toPrecision(6)));
    if (Array.isArray(own))
      return `[${own.slice(0, 12).map(spell).join(", ")}${own.length > 12 ? ", …" : ""}]`;
    if (own === null || typeof own !== "object") return String(own);
    return Object.entries(own)
      .filter(([, cell]) => cell !== null)
      .map(([key, cell]) => `${key}: ${spell(cell)}`)
      .join(", ");
  };
  const text = spell(value);
  return text.length > most ? `${text.slice(0, most)}…` : text;
}

const BUCKETS_BETWEEN_REFINEMENTS = 4; // at most

/** Arrivals since the first one, less the buckets that the next refinement may add to. */
export function trend(arrivals) {
  const all = arrivals?.counts ?? [];
  const counts = all.slice(
    0,
    Math.max(
      all.findLastIndex((count) => count > 0),
      all.length - 1 - BUCKETS_BETWEEN_REFINEMENTS,
    ),
  );
  const first = counts.findIndex((count) => count > 0);
  return first < 0 ? [] : counts.slice(Math.max(0, Math.min(first, counts.length - 8)));
}

export const darkness = matchMedia("(prefers-color-scheme: dark)");
const HUES = [165, 255, 70, 345, 300, 205, 30, 125, 275, 95, 5, 230, 145, 320, 50, 185];
export const SHADES = 2 * HUES.length;
const shades = new Map();

/** A cluster keeps its shade while the page is open. The first ones asked for differ most. */
export function shadeOf(cluster) {
  if (cluster === null) return SHADES;
  if (shades.size > 1e6) shades.clear();
  if (!shades.has(cluster)) shades.set(cluster, shades.size % SHADES);
  return shades.get(cluster);
}

export function paint(shade) {
  if (shade === SHADES) return "oklch(0.62 0.02 260)";
  const lightness = (darkness.matches ? 0.77 : 0.66) - (shade < HUES.length ? 0 : 0.11);
  return `oklch(${lightness} 0.15 ${HUES[shade % HUES.length]})`;
}

export const colourOf = (cluster) => paint(shadeOf(cluster));
