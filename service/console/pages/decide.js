// Choosing a threshold and a review band, and the version that serves.

import { change, get, version } from "../api.js";
import { fill, h } from "../dom.js";
import { count, decimal, number, percent } from "../format.js";
import { histogram, rankOf, scoreAt } from "../histogram.js";
import { action, announce, card, heading, region, stat } from "../widgets.js";
import { compareCard, versionPicker, versionsCard } from "./versions.js";

export function decidePage(context) {
  const chosen = versionPicker(context.model, { "aria-label": "Version", onchange: () => editor.load() });
  const editor = region(() => thresholdEditor(context, Number(chosen.value)));
  return [
    heading("Decide", "Trade false alarms against missed defects, and choose the version that serves."),
    card(null, h("div.row.apart", h("h2", "Threshold"), chosen), editor),
    versionsCard(context),
    compareCard(context),
  ];
}

async function thresholdEditor({ model, lacks, refresh }, base) {
  const path = ["models", model.name, "versions", base];
  const [{ config }, held, reviewed] = await Promise.all([
    version(model.name, base),
    get([...path, "calibration"]),
    lacks("train") ? { items: [] } : get(["models", model.name, "scores"], { version: base, review: "done", limit: 200 }),
  ]);
  const good = held.normal;
  const confirmed = reviewed.items.filter((each) => each.label !== "normal").map((each) => each.score);
  const defects = [...held.anomalous, ...confirmed];
  const saved = { threshold: rankOf(config.false_alarm_rate, good), review: rankOf(config.review_rate ?? config.false_alarm_rate, good) };
  const ranks = { ...saved };

  const share = (rank) => rank / (good.length + 1);
  // Rounded up, to a figure that reads well and still means this rank.
  const rate = (rank) => [1e3, 1e4, 1e9].map((scale) => Math.ceil(share(rank) * scale - 1e-6) / scale).find((each) => each < 1 && rankOf(each, good) === rank);
  const save = action("button.primary", "Save as a new version", async () => {
    const made = await change("POST", [...path, "rates"], {
      false_alarm_rate: ranks.threshold === saved.threshold ? config.false_alarm_rate : rate(ranks.threshold),
      review_rate: ranks.review > ranks.threshold ? rate(ranks.review) : null,
    });
    await refresh();
    announce("good", `Saved as version ${made.version}. Promote it below to put it to use.`);
  }, lacks("train"));

  const outcome = h("div.stats", { "aria-live": "polite" });
  const changed = () => {
    const [threshold, review] = [scoreAt(ranks.threshold, good), scoreAt(ranks.review, good)];
    const between = (scores, low, high) => scores.filter((score) => score > low && score <= high).length;
    const missed = between(defects, -Infinity, review);
    const banded = ranks.review > ranks.threshold;
    fill(outcome,
      stat(decimal(threshold), "Threshold", banded ? `Review from ${decimal(review)}` : "No review band"),
      stat(percent(share(ranks.threshold)), "False alarms", "Of good images, in the long run"),
      defects.length
        ? stat(percent(missed / defects.length), "Defects missed", `${number(missed)} of ${count(defects.length, "known defect")} would pass`)
        : stat("Unknown", "Defects missed", "Label some defects under Review"),
      stat(percent(share(ranks.review - ranks.threshold)), "Sent to review",
        `Of good images${defects.length ? `, and ${count(between(defects, review, threshold), "known defect")}` : ""}`),
    );
    save.disabled = Boolean(lacks("train")) || (ranks.threshold === saved.threshold && ranks.review === saved.review);
  };
  const sources = `Each training image was scored by a fit that left it out${confirmed.length ? `, and ${number(confirmed.length)} of the defects come from reviews` : ""}.`;
  return [
    histogram(good, defects, ranks, changed),
    outcome,
    h("div.row.apart", h("p.hint", `Drag a line, or focus it and use the arrow keys. ${sources}`), save),
  ];
}
