// The form that trains a model on a dataset.

import { change } from "./api.js";
import { areasControl } from "./areas.js";
import { h, link } from "./dom.js";
import { keepDrafts } from "./live.js";
import { card, check, field, form, select, submit } from "./widgets.js";

const PRESETS = {
  accurate: ["Accurate", "Finds the most defects. It is the slowest on a CPU."],
  fast: ["Fast", "For a cycle time on a CPU. It misses more defects."],
  edge: ["Edge", "The quickest, for a small CPU. It misses more small defects."],
};
const [FEWEST_TO_HOLD_OUT, ENOUGH_TO_HOLD_OUT] = [10, 50];

/** Call its `update` when the dataset's counts have changed. */
export function trainingForm(dataset, lastModel, models) {
  const suggestion = (dataset.name ?? "").replace(/[^A-Za-z0-9._-]+/g, "-").replace(/^[._-]+|-+$/g, "").slice(0, 64);
  const name = h("input", { value: lastModel ?? (suggestion || "model"), list: "model-names", autocomplete: "off" });
  const preset = select(Object.entries(PRESETS).map(([value, [label]]) => [value, label]));
  const about = h("small");
  preset.addEventListener("change", () => update());
  const rate = h("input", { type: "number", value: 5, min: 0.01, max: 50, step: "any", required: true });
  const holdout = h("input", { type: "checkbox", checked: dataset.counts.normal >= ENOUGH_TO_HOLD_OUT });
  const areas = areasControl(dataset.id);
  const align = select([["auto", "If its pose is fixed"], ["rigid", "Always, at any angle"], ["off", "Never"]]);
  const more = h("textarea", { rows: 3, placeholder: '{"tiles": 2}', spellcheck: "false" });
  keepDrafts(`training ${dataset.id}`, { name, preset, rate, holdout, align, more });
  const holdoutChoice = check(holdout, "Keep a fifth of the images aside, to compare versions on");
  const tooFew = h("small", `With ${FEWEST_TO_HOLD_OUT} good images, some could be kept aside to compare versions on.`);

  const start = async () => {
    const model = name.value.trim();
    if (!/^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$/.test(model)) {
      throw new Error(`“${model}” cannot be a model's name. Use up to 64 letters from A to Z, digits, dots, dashes and underscores`);
    }
    if (!dataset.counts.normal) throw new Error("Training needs a good image. Add some");
    const chosen = { preset: preset.value, false_alarm_rate: rate.valueAsNumber / 100, align: align.value };
    const config = { ...chosen, ...areas.settings(), ...settingsIn(more.value) };
    const job = await change("POST", ["jobs"], { model, dataset: dataset.id, config, holdout: holdout.checked && tooFew.hidden ? 0.2 : 0 });
    location.hash = link("job", job.id);
  };
  const update = () => {
    about.textContent = PRESETS[preset.value][1];
    tooFew.hidden = dataset.counts.normal >= FEWEST_TO_HOLD_OUT;
    holdoutChoice.hidden = !tooFew.hidden;
  };
  return Object.assign(form("form.aside", card("Train a model",
    field("Model name", name, "A name that exists gets a new version."),
    h("datalist", { id: "model-names" }, models.map((model) => h("option", { value: model.name }))),
    h("div.fields", field("Preset", preset), field("False alarms, %", rate)),
    about,
    areas,
    field("Find the part before inspecting it", align),
    holdoutChoice,
    tooFew,
    h("details", { open: Boolean(more.value) }, h("summary", "More settings"), field("Configuration keys, as JSON", more)),
    submit("button.primary", "Start training", start),
  )), { update });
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
