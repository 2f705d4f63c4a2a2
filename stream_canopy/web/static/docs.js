// Shows openapi.json, with a form to try each operation.

import { here } from "./common.js";
import { byId, element, fill } from "./dom.js";

const api = await (await fetch(here("openapi.json"))).json();

/** A schema in the style of TypeScript. */
function spell(schema, indent = "") {
  if (schema.$ref) return spell(api.components.schemas[schema.$ref.split("/").pop()], indent);
  if (schema.anyOf) return schema.anyOf.map((own) => spell(own, indent)).join(" | ");
  if (schema.type === "array") return `[${spell(schema.items ?? {}, indent)}]`;
  if (!schema.properties) return schema.type ?? "any";
  const fields = Object.entries(schema.properties).map(
    ([name, own]) =>
      `${indent}  ${name}${schema.required?.includes(name) ? "" : "?"}: ${spell(own, `${indent}  `)}`,
  );
  return `{\n${fields.join("\n")}\n${indent}}`;
}

const prose = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", part) : part));

function field({ name, required, schema, description = "" }) {
  const input = schema.enum
    ? element(
        "select",
        { name },
        schema.enum.map((value) => new Option(value)),
      )
    : element("input", { name, required, placeholder: schema.default ?? "" });
  const limit = schema.maximum < 1e6 ? ` At most ${schema.maximum}.` : "";
  return element("label", element("code", name), input, element("span.muted", prose(description + limit)));
}

function operation(path, method, { description, parameters = [], requestBody, responses }) {
  const question = requestBody?.content["application/json"];
  const body =
    question && element("textarea", { rows: 3, ariaLabel: "Body", value: JSON.stringify(question.example) });
  const result = element("pre.result", { hidden: true });

  async function send(event) {
    event.preventDefault();
    const given = new FormData(event.target);
    const query = new URLSearchParams(
      [...given].filter(([name, value]) => value && !path.includes(`{${name}}`)),
    );
    const url =
      path.slice(1).replace(/{(\w+)}/g, (_, name) => encodeURIComponent(given.get(name))) +
      (query.size ? `?${query}` : "");
    try {
      const response = await fetch(here(url), { method, body: body?.value });
      fill(
        result,
        `${method} /${url}\n${response.status}\n${JSON.stringify(await response.json(), null, 2)}`,
      );
    } catch (error) {
      fill(result, error.message);
    }
    result.hidden = false;
  }

  const [summary, ...rest] = description.split(/(?<=\.)\s+/);
  return element(
    "details.card",
    element(
      "summary",
      element("span.pill.good", method),
      element("code", path),
      element("span.muted", prose(summary)),
    ),
    rest.length > 0 && element("p", prose(rest.join(" "))),
    question && [element("h3", "Body"), element("pre", spell(question.schema))],
    element(
      "form",
      { onsubmit: send },
      parameters.map(field),
      body,
      element("button.primary", "Send"),
      result,
    ),
    element("h3", "Reply"),
    element("pre", spell(responses[200].content["application/json"].schema)),
  );
}

fill(
  byId("operations"),
  element("p", prose(api.info.description), " An error is ", element("code", '{"error": "its cause"}'), "."),
  Object.entries(api.paths).map(([path, methods]) =>
    Object.entries(methods).map(([method, details]) => operation(path, method.toUpperCase(), details)),
  ),
);
