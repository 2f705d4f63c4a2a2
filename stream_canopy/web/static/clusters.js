// The list of leading clusters, and the card of the chosen one.

import { ago, brief, clock, colourOf, compact, counted, duration, trend, whole } from "./common.js";
import { byId, coloured, element, sparkline, update } from "./dom.js";

const HISTORY = 40;
const NOTHING = {
  largest: "No clusters yet. They come with the first refinement.",
  newest: "No clusters yet. They come with the first refinement.",
  growing: "No cluster has grown lately.",
};

export const dot = (cluster) => coloured(element("span.dot"), colourOf(cluster));

export function showLeaders(leaders, order, chosen, choose) {
  const row = (own) => {
    const note = [own.cluster.slice(0, 8), own.group, own.first_seen && `first seen ${ago(own.first_seen)}`];
    if (order === "growing")
      note.push(`+${compact(own.arrivals?.recent ?? 0)} in ${duration(own.arrivals?.recent_seconds ?? 0)}`);
    return element(
      "button.leader",
      {
        value: own.cluster,
        title: own.caption,
        ariaPressed: own.cluster === chosen,
        onclick: () => choose(own.cluster),
      },
      dot(own.cluster),
      element(
        "span",
        element("span.clip.mono", own.caption),
        element(
          "small.clip",
          own.arrivals?.spiking && element("b.bad", "spiking · "),
          note.filter(Boolean).join(" · "),
        ),
      ),
      coloured(sparkline(trend(own.arrivals)), colourOf(own.cluster)),
      element("span.number", compact(own.size)),
    );
  };
  update(byId("leaders"), [leaders, order, chosen], () =>
    leaders.length ? leaders.map(row) : element("p.empty", NOTHING[order]),
  );
}

export function showNoCluster(why) {
  update(byId("cluster"), why, () => element("p.empty", why));
}

/** `members` is the answer of that route, or null until the viewer asks for it. */
export function showCluster(event, history, members, askForMembers) {
  const card = byId("cluster");
  update(card, event.cluster, () => [
    element("div.bar"),
    element("p.center.mono"),
    element(
      "div.thirds",
      element("div", element("h3"), element("div.members")),
      element("div"),
      element("div", element("h3", "History"), element("div.rows")),
    ),
  ]);
  const [examples, arrivals, events] = card.querySelector(".thirds").children;
  const facts = [
    event.group,
    counted(event.size, "record"),
    counted(event.canopies.length, "canopy", "canopies"),
  ];
  update(card.children[0], [facts, history.arrivals?.spiking], () => [
    element("h2", "Cluster"),
    dot(event.cluster),
    element("code", event.cluster),
    element("span.muted", facts.filter(Boolean).join(" · ")),
    history.arrivals?.spiking && element("span.pill.alarm", "spiking"),
  ]);
  update(card.children[1], brief(event.template ?? event.center), (text) => text);

  const extent =
    members &&
    `${members.next ? "first " : ""}${members.items.length}${members.sample ? " of a sample" : ""}`;
  update(examples.firstChild, [extent], () => [
    members ? "Members" : "Examples",
    members ? element("span", extent) : element("button.link", { onclick: askForMembers }, "more"),
  ]);
  update(examples.lastChild, members?.items ?? event.examples, membersTable);
  arrivals.hidden = !trend(history.arrivals).length;
  update(arrivals, history.arrivals, (own) => arrivalsChart(own, event.cluster));
  update(events.lastChild, history.events.slice(-HISTORY).reverse(), (all) =>
    all.length ? all.map(eventRow) : element("p.empty", "No recent events."),
  );
}

/** Records with fields get a column for each, so that they can be compared. */
function membersTable(members) {
  const hasFields = members.every(({ value }) => value?.constructor === Object);
  const fields = hasFields ? [...new Set(members.flatMap(({ value }) => Object.keys(value)))] : [];
  const cells = (value) =>
    (hasFields ? fields.map((field) => value[field]) : [value]).map((cell) => brief(cell ?? ""));
  const row = (tag, texts) =>
    element(
      "tr",
      texts.map((text) => element(tag, text)),
    );
  return element(
    "table",
    fields.length > 0 && row("th", ["id", ...fields]),
    members.map(({ id, value }) => row("td", [id, ...cells(value)])),
  );
}

function arrivalsChart(arrivals, cluster) {
  const counts = trend(arrivals);
  return (
    counts.length > 0 && [
      element(
        "h3",
        "Arrivals",
        element("span", `up to ${whole(Math.max(...counts))} in ${duration(arrivals.seconds)}`),
      ),
      coloured(sparkline(counts), colourOf(cluster)),
      element(
        "small.ends",
        element("span", `${duration(counts.length * arrivals.seconds)} ago`),
        element("span", "now"),
      ),
    ]
  );
}

function eventRow(event) {
  const ids = (own) =>
    [own]
      .flat()
      .map((id) => id.slice(0, 8))
      .join(", ");
  const text = [
    event.event !== "updated" && element("b", `${event.event} `),
    counted(event.size, "record"),
    event.merged_from && `, took in ${ids(event.merged_from)}`,
    event.split_from && `, from ${ids(event.split_from)}`,
    event.split_into && `, gave off ${ids(event.split_into)}`,
    event.rate && `, ${event.rate}/s against ${event.usual_rate}/s`,
  ];
  return [element("code.muted", clock(event.at)), element("span.clip", text)];
}
