// The header, the notices, the tiles, rejections and workers: all that /api/status feeds.

import { ago, compact, counted, digits, whole } from "./common.js";
import { byId, element, fill, sparkline, update } from "./dom.js";

const TONES = { running: "good", "warming up": "warn", starting: "warn", stopped: "warn", missing: "warn" };
const POINTS = 90;
const past = [];

export function showStatus(status) {
  const tone = TONES[status.state] ?? "alarm";
  document.title = `${status.name} · stream-canopy`;
  fill(byId("name"), status.name);
  showState(status.state, tone, [
    status.detail && [tone === "good" ? "warn" : tone, status.detail],
    status.misfit && ["warn", `The thresholds do not fit: ${status.misfit}`],
    ...(status.refinement?.notes ?? []).map((note) => ["warn", note]),
  ]);
  const shape = [
    status.kind,
    status.dimensions && `${status.dimensions}-d`,
    status.metric,
    status.method,
    status.mode,
  ];
  fill(byId("shape"), shape.filter(Boolean).join(" · "));
  showTiles(status);
  update(byId("reasons"), Object.entries(status.reasons), (reasons) =>
    rows(
      reasons.map(([reason, times]) => [element("span.number.bad", whole(times)), element("span", reason)]),
      "None.",
    ),
  );
  update(byId("workers"), status.workers, (workers) => rows(workers.map(workerRow), "None is running."));
}

export function showOutage(error) {
  showState("unreachable", "alarm", [["alarm", error.status ? error.message : "the server does not answer"]]);
}

function showState(state, tone, notices) {
  fill(byId("state"), state).className = `pill ${tone}`;
  update(byId("notices"), notices.filter(Boolean), (all) =>
    all.map(([own, text]) => element(`p.notice.${own}`, text[0].toUpperCase() + text.slice(1))),
  );
}

function showTiles(status) {
  past.push(status);
  past.splice(0, past.length - POINTS);
  const series = (key) => past.map((own) => own[key] ?? 0);
  const tile = (key, value, note, values = series(key)) => {
    const node = byId(key);
    fill(
      node.querySelector("strong"),
      value === null ? "–" : value < 1e8 ? whole(value) : compact(value),
    ).title = whole(value ?? 0);
    fill(node.querySelector("small"), note);
    node.querySelector("svg")?.remove();
    if (values.some((own) => own !== values[0])) node.append(sparkline(values));
  };
  const passedOver = ["filtered", "skipped"]
    .filter((key) => status[key])
    .map((key) => `${compact(status[key])} ${key}`);
  // In upsert mode `records` is the live ones, not all that came.
  const share = status.mode !== "upsert" && status.rejected / (status.records + status.rejected);
  const rejected = series("rejected");
  tile(
    "records",
    status.records,
    passedOver.join(", ") || (status.mode === "upsert" ? "kept by id" : "clustered"),
  );
  tile("canopies", status.canopies, status.t1 && `t1 ${digits(status.t1)} · t2 ${digits(status.t2)}`);
  tile(
    "clusters",
    status.clusters,
    status.refinement ? `refined ${ago(status.refinement.at)}` : "not refined yet",
  );
  tile("rate", status.rate, "messages a second");
  tile("lag", status.lag, status.lag === null ? "no worker is running" : "messages to read");
  tile(
    "rejected",
    status.rejected,
    share > 0 && `${digits(+(100 * share).toPrecision(2))}% of all`,
    rejected.slice(1).map((total, at) => Math.max(0, total - rejected[at])),
  );
}

function workerRow(worker) {
  const facts = `${counted(worker.partitions.length, "partition")} · ${compact(worker.rate)}/s · lag ${compact(worker.lag)}`;
  return [
    element(`span.pill.${TONES[worker.state] ?? "alarm"}`, worker.state),
    element("span.clip", { title: worker.detail }, facts, " ", element("span.muted", worker.host)),
  ];
}

const rows = (cells, otherwise) =>
  cells.length ? element("div.rows", cells) : element("p.empty", otherwise);
