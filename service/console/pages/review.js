// The review queue, worked by keyboard, and the update or retraining that follows it.

import { change, get, hasHeatMaps, version } from "../api.js";
import { fill, h, link } from "../dom.js";
import { baseName, count, number, sentence, when } from "../format.js";
import { figure, picture, stored } from "../pictures.js";
import {
  action, announce, badge, card, empty, failure, field, heading, keepImagesButton, labelBadge, loading, notice, scoreText,
  tabs, warnings,
} from "../widgets.js";
import { promoteButton } from "./versions.js";

const ORDERS = [["doubt", "Most doubtful first"], ["random", "Random spot check"]];

export function reviewPage(context) {
  const { model, lacks, signal, refresh } = context;
  const scores = ["models", model.name, "scores"];
  const [stage, tally] = [h("div.stack"), h("p.hint", { "aria-live": "polite" })];
  const kind = h("input", { maxlength: 100, placeholder: "Optional, such as scratch" });
  // `seen` is what this visit has fetched, so that a label can be changed by going back.
  let [order, seen, place, waiting, labelled, busy] = ["doubt", [], 0, 0, 0, false];

  async function fetchMore() {
    const skipped = seen.filter((entry) => entry.label == null).length;
    const page = await get(scores, { review: "waiting", order, limit: 20, offset: Math.max(0, skipped - 10) });
    seen.push(...page.items.filter((entry) => !seen.some(({ id }) => id === entry.id)));
    waiting = page.total;
  }

  async function go(to) {
    busy = true;
    try {
      if (to >= seen.length) await fetchMore();
      place = Math.max(0, Math.min(to, seen.length));
      fill(stage, place < seen.length ? await showing(seen[place]) : nothingLeft());
      tally.textContent = `${number(waiting)} waiting · ${number(labelled)} labelled in this visit`;
    } catch (error) {
      place = seen.length;
      fill(stage, failure(error, () => go(to)));
    }
    busy = false;
  }

  async function judge(label) {
    const entry = seen[place];
    // Nobody may label a picture that they have not yet seen.
    if (busy || !entry || !stage.querySelector("figure:first-child img")) return;
    busy = true;
    try {
      const reply = await change("PUT", [...scores, entry.id, "label"], { label, source: order === "doubt" ? "queue" : "random" });
      if (entry.label == null) [waiting, labelled] = [waiting - 1, labelled + 1];
      entry.label = reply.label;
      await go(place + 1);
    } catch (error) {
      announce("bad", `The label was not saved. ${sentence(error.message)}`);
      busy = false;
    }
  }

  const commands = {
    g: ["G", "Good", () => judge("normal")],
    d: ["D", "Defective", () => judge(kind.value.trim() || "anomalous")],
    arrowleft: ["←", "Back", () => busy || go(place - 1)],
    arrowright: ["→", "Skip", () => busy || go(place + 1)],
  };
  const button = (name) => {
    const [cap, words, onclick] = commands[name];
    return h(cap.match(/\w/) ? "button.verdict" : "button", { onclick }, words, h("kbd", { "aria-hidden": "true" }, cap));
  };
  const controls = h("div.controls", button("g"), button("d"), button("arrowleft"), button("arrowright"));
  const kindField = field("Kind of defect", kind, "Goes with each D until you change it.");

  async function showing(entry) {
    const exists = entry.version < model.versions.at(-1).version || model.versions.some((each) => each.version === entry.version);
    const record = exists && (await version(model.name, entry.version).catch(() => null));
    const source = (heatmap) => () => stored([...scores, entry.id], { heatmap });
    return h("div.evidence.review",
      h("div.pair",
        figure(picture(entry.file, source(false)), "The image"),
        record && hasHeatMaps(record) ? figure(picture("Its heat map", source(true)), "Heat map: brighter is more unusual") : null,
      ),
      h("div.stack",
        h("h2", entry.part_id || baseName(entry.file)),
        h("p.row", "The model said", badge(entry.verdict), entry.label != null && ["You said", labelBadge(entry.label)]),
        h("p.hint", `Score ${scoreText(entry)}. Version ${entry.version}, ${when(entry.created_at)}.`),
        controls,
        kindField,
      ),
    );
  }

  function nothingLeft() {
    const back = seen.length > 0 && button("arrowleft");
    if (seen.length) {
      const skipped = waiting > 0 ? ` Reload the page for the ${count(waiting, "image")} that you skipped.` : "";
      return empty("That was the last one", `Update or retrain below to put the labels to use.${skipped}`, back);
    }
    if (!model.retention.keep_images) {
      return empty("This model does not keep images", "Only kept images can be reviewed. Keep them, then score some.", keepImagesButton(context, refresh));
    }
    const inspect = h("a.button", { href: link("inspect", model.name) }, "Inspect images");
    return empty("Nothing is waiting", "Images come here as they are scored, by a camera or under Inspect.", inspect);
  }

  const onKey = (event) => {
    if (event.target === kind && ["Enter", "Escape"].includes(event.key)) kind.blur();
    const command = commands[event.key.toLowerCase()];
    if (!command || event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    event.preventDefault();
    command[2]();
  };
  addEventListener("keydown", onKey, { signal });

  const reorder = (chosen) => {
    [order, seen] = [chosen, []];
    fill(stage, loading());
    go(0);
  };
  const retrain = async () => {
    location.hash = link("job", (await change("POST", ["jobs"], { kind: "retrain", model: model.name })).id);
  };
  const dataset = model.versions.find((each) => each.version === model.aliases.production)?.dataset;
  reorder(order);
  return [
    heading("Review", "Say what each image really shows. Your labels join the model's dataset."),
    card(null, h("div.row.apart", tabs(ORDERS, order, reorder), tally), stage),
    updateCard(context),
    card("Retrain", h("div.row.apart",
      h("p.hint",
        "Trains a new version on ", dataset ? h("a", { href: link("dataset", dataset) }, "the dataset") : "the dataset",
        ", and compares it with production on a quarter of the new images, which neither is trained on. Production stays as it is until you promote.",
      ),
      action("button.primary", "Retrain and compare", retrain, lacks("train")),
    )),
  ];
}

function updateCard(context) {
  const { model, lacks } = context;
  const [base, outcome] = [model.aliases.production ?? model.versions[0].version, h("div.stack", { "aria-live": "polite" })];
  const update = async () => {
    const [before, made] = await Promise.all([version(model.name, base), change("POST", ["models", model.name, "versions", base, "update"], {})]);
    const { summary, promise_holds: holds } = made.updates.at(-1);
    fill(outcome,
      notice(holds ? "good" : "doubt", `Saved as version ${made.version}. ${summary}`, promoteButton(context, made.version)),
      warnings(made.warnings.filter((each) => !before.warnings.includes(each))),
    );
  };
  return card("Update", h("div.row.apart",
    h("p.hint", `Teaches version ${base} the images that you labelled against their verdict. It takes seconds, and makes a new version that waits for you to promote it.`),
    action("button", "Teach it the mistakes", update, lacks("train")),
  ), outcome);
}
