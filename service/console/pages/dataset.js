// One dataset: its images and their labels, what was skipped, and the form that trains on it.

import { change, get, version } from "../api.js";
import { areasControl } from "../areas.js";
import { fill, h, link } from "../dom.js";
import { baseName, count, datasetName, number, when } from "../format.js";
import { picture, stored } from "../pictures.js";
import { uploader } from "../uploader.js";
import {
  action, announce, card, check, dialog, empty, field, heading, labelBadge, pager, region, select, stat, table, tabs,
} from "../widgets.js";

const PAGE = 48;
const FEWEST_GOOD = 5;
const ENOUGH_TO_HOLD_OUT = 50;
const SOURCES = {
  upload: "Uploaded",
  correction: "Corrected",
  queue: "Review queue",
  random: "Spot check",
  search: "From the history",
};

export async function datasetPage({ id, models, refresh }) {
  const [dataset, last] = await Promise.all([get(["datasets", id]), lastTrained(id)]);
  const [counts, skipped] = [h("div.stats"), h("div.stack")];
  const describe = (latest) => {
    Object.assign(dataset, latest);
    fill(counts,
      stat(number(latest.counts.normal), "Good"),
      stat(number(latest.counts.anomalous), "Defective"),
      stat(number(latest.skipped.length), "Skipped"),
    );
    fill(skipped, latest.skipped.length > 0 && skippedFiles(latest.skipped));
  };
  describe(dataset);
  const added = (latest) => {
    const total = ({ normal, anomalous }) => normal + anomalous;
    const [fresh, left] = [total(latest.counts) - total(dataset.counts), latest.skipped.length - dataset.skipped.length];
    announce(fresh ? "good" : "doubt", `Added ${count(fresh, "image")}, and skipped ${count(left, "file")}.`);
    if (fresh) refresh();
    else describe(latest);
  };
  const readings = h("details", h("summary", "How the folders were read"), h("ul", dataset.readings.map((line) => h("li", line))));
  const adding = Object.assign(card("Add images", uploader(id, added)), { hidden: true });
  const toggle = (event) => {
    adding.hidden = !adding.hidden;
    event.currentTarget.ariaExpanded = !adding.hidden;
  };
  return [
    heading(datasetName(dataset), "Check the labels, then train.", h("button", { "aria-expanded": "false", onclick: toggle }, "Add images")),
    adding,
    card(null, counts, skipped, readings),
    h("div.split", gallery(id, last?.suspects ?? [], describe), trainingForm(dataset, last?.model, models)),
  ];
}

/** The version that was last trained on a dataset, if that was lately and it still exists. */
async function lastTrained(id) {
  const { items } = await get(["jobs"], { state: "succeeded", limit: 200 });
  const job = items.find((each) => each.dataset === id && each.kind.endsWith("train"));
  return job && version(job.model, job.version).catch(() => null);
}

function skippedFiles(files) {
  const body = h("div");
  const go = (offset) => {
    const rows = files.slice(offset, offset + 10).map(({ file, reason }) => [h("span.wrap", file), reason]);
    fill(body, table(["File", "Why it was skipped"], rows), pager({ total: files.length, limit: 10, offset }, go));
  };
  go(0);
  return h("details", { open: files.length <= 3 }, h("summary", `${count(files.length, "file")} skipped`), body);
}

function gallery(id, suspects, changed) {
  const chosen = new Set();
  const view = { label: "", offset: 0, limit: PAGE };
  const kind = h("input", { placeholder: "Kind, if you name them", "aria-label": "Kind of defect", maxlength: 100 });
  const tally = h("strong");
  const relabel = (label) => async () => {
    changed(await change("POST", ["datasets", id, "labels"], { images: [...chosen], label: label() }));
    announce("good", `Relabelled ${count(chosen.size, "image")}.`);
    await clear();
  };
  const clear = () => {
    chosen.clear();
    bar.hidden = true;
    return grid.load();
  };
  const bar = h("div.selection.row", { hidden: true },
    tally,
    action("button", "Mark good", relabel(() => "normal")),
    action("button", "Mark defective", relabel(() => kind.value.trim() || "anomalous")),
    kind,
    h("button.quiet", { onclick: clear }, "Clear"),
  );

  const tile = (image) => {
    const parts = ["datasets", id, "images", image.number];
    const onchange = (event) => {
      chosen[event.target.checked ? "add" : "delete"](image.number);
      tally.textContent = `${number(chosen.size)} selected`;
      bar.hidden = !chosen.size;
    };
    const origin = [SOURCES[image.source], image.key_name, image.labelled_at && when(image.labelled_at)].filter(Boolean).join(" · ");
    const enlarge = () =>
      dialog(image.name, picture(image.name, () => stored(parts, { size: 1600 })), h("p.row", labelBadge(image.label), origin));
    return h("li.tile",
      h("label",
        h("input", { type: "checkbox", checked: chosen.has(image.number), "aria-label": `Select ${image.name}`, onchange }),
        picture("", () => stored(parts, { size: 256 })),
      ),
      h("button.name", { title: `Enlarge ${image.name}`, onclick: enlarge }, baseName(image.name)),
      labelBadge(image.label),
      image.source !== "upload" && h("small", { title: origin }, SOURCES[image.source]),
    );
  };
  const go = (changes) => {
    Object.assign(view, changes);
    grid.load();
  };
  const grid = region(async () => {
    if (view.label === null) {
      const pages = await Promise.all(suspects.slice(0, PAGE).map(({ file }) => get(["datasets", id, "images"], { name: file })));
      const tiles = pages.flatMap((page) => page.items).map(tile);
      return [h("p.hint", "In the last training, the scores of these did not fit their labels."), h("ul.tiles", tiles)];
    }
    let page = await get(["datasets", id, "images"], view);
    if (page.total && !page.items.length) page = await get(["datasets", id, "images"], Object.assign(view, { offset: 0 }));
    if (!page.total) return empty("No such images", "To change a label, select the image under All. To add some, press Add images.");
    return [pager(page, (offset) => go({ offset })), h("ul.tiles", page.items.map(tile))];
  });
  const filters = [["", "All"], ["normal", "Good"], ["anomalous", "Defective"], ...(suspects.length ? [[null, "May be mislabelled"]] : [])];
  const filter = tabs(filters, "", (label) => go({ label, offset: 0 }));
  return card(null, h("div.row.apart", filter, h("p.hint", "Select images to correct their labels.")), grid, bar);
}

function trainingForm(dataset, lastModel, models) {
  const suggestion = (dataset.name ?? "").replace(/[^A-Za-z0-9._-]+/g, "-").replace(/^[._-]+|-+$/g, "").slice(0, 64);
  const name = h("input", { value: lastModel ?? (suggestion || "model"), list: "model-names", autocomplete: "off" });
  const preset = select([["fast", "Fast"], ["accurate", "Accurate, and slower"], ["edge", "Edge, for a small CPU"]]);
  const rate = h("input", { type: "number", value: 5, min: 0.01, max: 50, step: "any", required: true });
  const holdout = h("input", { type: "checkbox", checked: dataset.counts.normal >= ENOUGH_TO_HOLD_OUT });
  const areas = areasControl(dataset.id);
  const align = select([["auto", "If its pose is fixed"], ["rigid", "Always, at any angle"], ["off", "Never"]]);
  const more = h("textarea", { rows: 3, placeholder: '{"tiles": 2}', spellcheck: "false" });

  const start = async () => {
    if (!form.reportValidity()) return;
    const model = name.value.trim();
    if (!/^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/.test(model)) {
      throw new Error(`“${model}” cannot be a model's name. Use up to 64 letters from A to Z, digits, dots, dashes and underscores`);
    }
    if (dataset.counts.normal < FEWEST_GOOD) throw new Error(`Training needs ${FEWEST_GOOD} good images. Add some more`);
    const chosen = { preset: preset.value, false_alarm_rate: rate.valueAsNumber / 100, align: align.value };
    const config = { ...chosen, ...areas.settings(), ...settingsIn(more.value) };
    const job = await change("POST", ["jobs"], { model, dataset: dataset.id, config, holdout: holdout.checked ? 0.2 : 0 });
    location.hash = link("job", job.id);
  };
  const form = h("form.aside", card("Train a model",
    field("Model name", name, "A name that exists gets a new version."),
    h("datalist", { id: "model-names" }, models.map((model) => h("option", { value: model.name }))),
    h("div.fields", field("Preset", preset), field("False alarms, %", rate)),
    areas,
    field("Find the part before inspecting it", align),
    check(holdout, "Keep a fifth of the images aside, to compare versions on"),
    h("details", h("summary", "More settings"), field("Configuration keys, as JSON", more)),
    action("button.primary", "Start training", start),
  ));
  return form;
}

function settingsIn(text) {
  try {
    const settings = JSON.parse(text.trim() || "{}");
    if (settings.constructor === Object) return settings;
  } catch {
    // The same advice serves for text that is no JSON at all.
  }
  throw new Error('“More settings” must be a JSON object, such as {"tiles": 2}');
}
