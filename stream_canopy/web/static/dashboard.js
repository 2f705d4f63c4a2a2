// Holds what the viewer has chosen, and keeps each part of the page up to date.

import { dot, showCluster, showLeaders, showNoCluster } from "./clusters.js";
import { ask, counted, digits, poll } from "./common.js";
import { byId, element, fill, update } from "./dom.js";
import { CanopyMap } from "./map.js";
import { showOutage, showStatus } from "./status.js";

const choice = { group: "", layout: "", order: "largest", cluster: null, members: false };
let firstLeader = null; // shown until the viewer chooses a cluster
let grouped = false;

const map = new CanopyMap(choose);

poll(async () => {
  try {
    const status = await ask("api/status");
    showStatus(status);
    byId("record").placeholder = hint(status);
    fill(byId("group-by"), status.group_by);
    if (grouped !== Boolean(status.group_by)) {
      grouped = !grouped;
      byId("grouping").hidden = !grouped;
      refreshGroups();
    }
  } catch (error) {
    showOutage(error);
  }
}, 1000);

const refreshGroups = poll(async () => {
  if (!grouped || document.activeElement === byId("group")) return;
  const { items } = await ask("api/groups", { limit: 1000 });
  const names = [...new Set([...items.map((own) => own.group).sort(), choice.group])].filter(Boolean);
  update(byId("group"), names, () => [new Option("all", ""), names.map((name) => new Option(name, name))]);
  byId("group").value = choice.group;
}, 10000);

const refreshMap = poll(async (isLatest) => {
  const data = await ask("dashboard/map", { group: choice.group, layout: choice.layout }).catch((error) => {
    fill(byId("map-empty"), `The map could not be loaded: ${error.message}`);
  });
  if (!data || !isLatest()) return;
  press("layouts", data.layout);
  map.show(data);
}, 1500);

const refreshCluster = poll(async (isLatest) => {
  const cluster = choice.cluster ?? firstLeader;
  if (!cluster)
    return showNoCluster("Choose a cluster on the map or in the list to see its examples and history.");
  try {
    const event = await ask(`api/clusters/${cluster}`),
      path = `api/clusters/${event.cluster}`;
    const [history, members] = await Promise.all([
      ask(`${path}/history`),
      choice.members ? ask(`${path}/members`) : null,
    ]);
    if (!isLatest()) return;
    if (choice.cluster && choice.cluster !== event.cluster) choose(event.cluster); // it was merged
    showCluster(event, history, members, () => {
      Object.assign(choice, { cluster: event.cluster, members: true });
      refreshCluster();
    });
  } catch (error) {
    if (error.status !== 404) throw error;
    if (isLatest()) showNoCluster(`Cluster ${cluster} has been retired.`);
  }
}, 2500);

const refreshLeaders = poll(async (isLatest) => {
  const leaders = await ask("dashboard/leaders", { group: choice.group, order: choice.order });
  if (!isLatest()) return;
  press("orders", choice.order);
  showLeaders(leaders, choice.order, choice.cluster, (cluster) =>
    choose(cluster === choice.cluster ? null : cluster),
  );
  if (!leaders.slice(0, 2).some((own) => own.cluster === firstLeader)) {
    firstLeader = leaders[0]?.cluster ?? null;
    refreshCluster();
  }
}, 2000);

function choose(cluster, canopies = []) {
  Object.assign(choice, { cluster, members: false });
  map.emphasise(cluster, canopies);
  refreshCluster();
  refreshLeaders();
}

function press(id, chosen) {
  for (const button of byId(id).children) button.ariaPressed = button.dataset.choice === chosen;
}

function hint({ dimensions, fields }) {
  if (dimensions) return dimensions === 2 ? "0.5, -1.2" : counted(dimensions, "number");
  if (!fields) return "";
  return fields.length > 1
    ? `{${fields
        .slice(0, 3)
        .map((field) => `"${field}": "…"`)
        .join(", ")}}`
    : `a new ${fields[0]}`;
}

byId("orders").onclick = ({ target }) => {
  choice.order = target.dataset.choice ?? choice.order;
  refreshLeaders();
};

byId("layouts").onclick = ({ target }) => {
  choice.layout = target.dataset.choice ?? choice.layout;
  map.fit();
  refreshMap();
};

byId("group").onchange = ({ target }) => {
  choice.group = target.value;
  choose(null);
  map.fit();
  refreshMap();
};

byId("match").onsubmit = async (event) => {
  event.preventDefault();
  const typed = byId("record").value;
  // An object goes as typed, since parsing it here would round long integers.
  const record = isObject(typed) ? typed : JSON.stringify(typed);
  try {
    const found = await ask(
      "api/match",
      {},
      `{"record": ${record}, "group": ${JSON.stringify(choice.group || null)}}`,
    );
    fill(byId("answer"), describeMatch(found));
    choose(found.cluster, found.canopies);
  } catch (error) {
    fill(byId("answer"), element("span.bad", error.message));
  }
};

function isObject(text) {
  try {
    return JSON.parse(text)?.constructor === Object;
  } catch {
    return false;
  }
}

function describeMatch({ canopies, distances, cluster }) {
  if (!canopies.length)
    return [element("b", "No canopy"), element("span.muted", " · it would found a new one")];
  return [
    cluster ? [dot(cluster), " Cluster ", element("code", cluster)] : element("b", "No cluster yet"),
    element(
      "p.muted",
      `in ${counted(canopies.length, "canopy", "canopies")}, the nearest at ${digits(distances[0])}`,
    ),
  ];
}
