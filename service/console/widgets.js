// What several pages show.

import { change } from "./api.js";
import { fill, h } from "./dom.js";
import { decimal, number, sentence } from "./format.js";

// Each has a shape and a word besides its colour.
const BADGES = {
  normal: ["good", "✓", "Good"],
  review: ["doubt", "?", "Review"],
  anomalous: ["bad", "✕", "Defective"],
  unreadable: ["plain", "!", "Unreadable"],
  queued: ["plain", "…", "Waiting"],
  running: ["doubt", "›", "Running"],
  succeeded: ["good", "✓", "Finished"],
  failed: ["bad", "✕", "Failed"],
  cancelled: ["plain", "–", "Cancelled"],
};

export function badge(name, text) {
  const [tone, mark, word] = BADGES[name ?? "unreadable"];
  return h(`span.badge.${tone}`, h("i", { "aria-hidden": "true" }, mark), h("span", { title: text }, text ?? word));
}

export function labelBadge(label) {
  return label === "normal" ? badge("normal") : badge("anomalous", label === "anomalous" ? undefined : label);
}

export const heading = (title, lead, ...actions) =>
  h("div.heading", h("div", h("h1", title), lead && h("p", lead)), h("div.row", actions));
export const card = (title, ...body) => h("section.card", title && h("h2", title), body);
export const field = (name, input, hint) => h("label.field", h("span", name), input, hint && h("small", hint));
export const check = (input, text) => h("label.check", input, h("span", text));
export const stat = (value, name, hint) => h("div.stat", h("span", name), h("strong", value), hint && h("small", hint));
export const notice = (tone, text, ...actions) => h(`div.notice.${tone}`, h("p", text), actions);
export const warnings = (texts) => texts.map((text) => notice("doubt", text));
export const loading = (text = "Loading…") => h("div.state", { role: "status" }, h("div.spinner"), h("p", text));
export const empty = (title, next, ...actions) => h("div.state", h("h2", title), h("p", next), h("div.row", actions));
export const scoreText = (result) => `${decimal(result.score)} against a threshold of ${decimal(result.threshold)}`;

export function failure(error, retry, ...actions) {
  const again = retry && h("button", { onclick: retry }, "Try again");
  const state = empty("That did not work", sentence(error.message), again, actions);
  state.setAttribute("role", "alert");
  return state;
}

export function select(options, chosen, attributes = {}) {
  const items = options.map(([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text));
  return h("select", attributes, items);
}

/** Buttons of which one is pressed. */
export function tabs(options, chosen, choose) {
  const press = (value) => (event) => {
    for (const each of buttons) each.setAttribute("aria-pressed", each === event.currentTarget);
    choose(value);
  };
  const buttons = options.map(([value, text]) =>
    h("button", { "aria-pressed": String(value === chosen), onclick: press(value) }, text),
  );
  return h("div.tabs", { role: "group" }, buttons);
}

export function table(columns, rows) {
  const head = h("thead", h("tr", columns.map((name) => h("th", { scope: "col" }, name))));
  return h("div.scroll", h("table", head, h("tbody", rows.map((cells) => h("tr", cells.map((cell) => h("td", cell)))))));
}

export function pager({ total, limit, offset }, go) {
  return total > limit && h("div.pager",
    h("button", { disabled: offset === 0, onclick: () => go(Math.max(0, offset - limit)) }, "Previous"),
    h("span", `${number(offset + 1)}–${number(Math.min(total, offset + limit))} of ${number(total)}`),
    h("button", { disabled: offset + limit >= total, onclick: () => go(offset + limit) }, "Next"),
  );
}

/** A part of a page that loads by itself. Of several loads, only the last is shown. */
export function region(render) {
  const element = h("div.region", loading());
  let latest = 0;
  element.load = async () => {
    const turn = ++latest;
    element.setAttribute("aria-busy", "true");
    const content = await render().catch((error) => failure(error, element.load));
    if (turn === latest) fill(element, content).removeAttribute("aria-busy");
  };
  element.load();
  return element;
}

/** Good news goes by itself, and bad news stays until it is dismissed or replaced. */
export function announce(tone, text) {
  const message = notice(tone, text, h("button.quiet", { onclick: () => message.remove() }, "Dismiss"));
  fill(document.querySelector(".alerts"), message);
  if (tone === "good") setTimeout(() => message.remove(), 6000);
}

/** A button that is busy while `work` runs, and announces its failure. `lacks` names a scope that the key lacks. */
export function action(tag, text, work, lacks = null) {
  const onclick = async (event) => {
    event.preventDefault();
    if (button.hasAttribute("aria-busy")) return;
    button.setAttribute("aria-busy", "true");
    try {
      await work();
    } catch (error) {
      announce("bad", sentence(error.message));
    }
    button.removeAttribute("aria-busy");
  };
  const title = lacks && `This needs a key with the scope ${lacks}`;
  const button = h(tag, { onclick, disabled: Boolean(lacks), title }, text, lacks && ` (needs ${lacks} key)`);
  return button;
}

export function keepImagesButton({ model, lacks }, then) {
  const keep = async () => {
    model.retention = await change("PATCH", ["models", model.name, "retention"], { keep_images: true });
    announce("good", "Images are kept from now on.");
    then();
  };
  return action("button", "Keep images", keep, lacks("admin"));
}

export function dialog(title, ...body) {
  const close = h("button", { onclick: () => box.close() }, "Close");
  const box = h("dialog", { onclose: () => box.remove() }, h("div.heading", h("h2", title), close), body);
  document.querySelector("main").append(box);
  box.showModal();
}
