// A model's versions: choosing, promoting, rolling back and comparing.

import { all, change, get } from "../api.js";
import { h, link } from "../dom.js";
import { datasetName, decimal, when } from "../format.js";
import { action, announce, badge, card, field, region, select, table } from "../widgets.js";

const missesMost = (each) => each.metrics.recall != null && each.metrics.recall < 0.5;
const MOVES = { first: "began as", set: "was promoted to", rollback: "was rolled back to" };

/** The newest versions, and production's however old. */
export function versionPicker(model, attributes = {}, chosen = model.aliases.production) {
  const serving = model.aliases.production;
  const numbers = new Set([...model.versions.map((each) => each.version), ...(serving ? [serving] : [])]);
  const weak = new Set(model.versions.filter(missesMost).map((each) => each.version));
  const name = (each) => `Version ${each}${each === serving ? " (production)" : ""}${weak.has(each) ? ", misses most known defects" : ""}`;
  return select([...numbers].map((each) => [each, name(each)]), chosen, attributes);
}

export function promoteButton({ model, lacks, refresh }, version, tag = "button") {
  const promote = async () => {
    await change("PUT", ["models", model.name, "aliases", "production"], { version });
    await refresh();
    announce("good", `Version ${version} is now in production.`);
  };
  return action(tag, `Promote version ${version}`, promote, lacks("admin"));
}

export function versionsCard(context) {
  const { model, lacks, refresh } = context;
  const origin = ({ based_on: base, job, updates }) => {
    const taught = updates.length > (model.versions.find((each) => each.version === base)?.updates.length ?? 0);
    if (base) return `Version ${base}, ${taught ? "updated" : "with another threshold"}`;
    return !job ? "Imported" : lacks("train") ? "Trained" : h("a", { href: link("job", job) }, "Trained");
  };
  const rows = model.versions.map((each) => [
    h("strong", String(each.version)),
    origin(each),
    h("time", when(each.created_at)),
    [decimal(each.threshold), missesMost(each) && [" ", badge("anomalous", "Misses most known defects")]],
    each.version === model.aliases.production ? badge("normal", "In production") : promoteButton(context, each.version),
  ]);
  const rollBack = async () => {
    const { version } = await change("POST", ["models", model.name, "aliases", "production", "rollback"]);
    await refresh();
    announce("good", `Rolled back to version ${version}.`);
  };
  const lastMove = region(async () => {
    const move = (await get(["models", model.name, "history"])).items.find((each) => each.alias === "production");
    if (!move?.version) return h("p.hint", "No version is in production. Promote one.");
    const words = `Production ${MOVES[move.action]} version ${move.version} on ${when(move.created_at)}${move.key_name ? `, by ${move.key_name}` : ""}.`;
    return h("div.row.apart", h("p.hint", words), move.previous != null && action("button", "Roll back", rollBack, lacks("admin")));
  });
  return card("Versions", table(["Version", "Origin", "Made", "Threshold", ""], rows), lastMove);
}

export function compareCard({ model, lacks }) {
  if (lacks("train")) return null;
  if (model.versions.length < 2) return card("Compare", h("p.hint", "Save a threshold or retrain, and two versions can be compared here."));
  return card("Compare", region(async () => {
    const datasets = await all(["datasets"]);
    if (!datasets.length) return h("p.hint", "Upload a dataset of good and defective images under Train, to compare on.");
    const [newest, before] = model.versions;
    const first = versionPicker(model, {}, newest.version);
    const second = versionPicker(model, {}, model.aliases.production === newest.version ? before.version : undefined);
    const dataset = select(datasets.map((each) => [each.id, datasetName(each)]), newest.dataset);
    const compare = async () => {
      if (first.value === second.value) throw new Error("Choose two different versions");
      const order = { kind: "compare", model: `${model.name}@${first.value}`, against: Number(second.value), dataset: dataset.value };
      location.hash = link("job", (await change("POST", ["jobs"], order)).id);
    };
    return [
      h("p.hint", "Both score the images of a dataset that neither was trained on."),
      h("div.fields", field("Compare", first), field("With", second), field("On the dataset", dataset), action("button", "Compare", compare)),
    ];
  }));
}
