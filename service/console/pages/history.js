// What a model has scored, and how much of that it keeps.

import { change, get } from "../api.js";
import { h, link } from "../dom.js";
import { baseName, count, decimal, number, when } from "../format.js";
import { picture, stored } from "../pictures.js";
import {
  action, announce, badge, card, check, dialog, empty, field, heading, labelBadge, pager, region, scoreText, select, table,
} from "../widgets.js";

const VERDICTS = [["", "Any"], ["normal", "Good"], ["review", "Review"], ["anomalous", "Defective"]];
const TYPING_MILLISECONDS = 250;

export function historyPage(context) {
  const { model } = context;
  const scores = ["models", model.name, "scores"];
  let [offset, typing] = [0, null];
  const go = (to) => {
    offset = to;
    list.load();
  };
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(go, TYPING_MILLISECONDS, 0);
  };
  const search = h("input", { type: "search", maxlength: 200, oninput });
  const verdict = select(VERDICTS, "", { onchange: () => go(0) });

  const open = (entry) => {
    const mark = (label) => async () => {
      await change("PUT", [...scores, entry.id, "label"], { label, source: "search" });
      document.querySelector("dialog").close();
      await list.load();
    };
    dialog(baseName(entry.file),
      picture(entry.file, () => stored([...scores, entry.id], { size: 1600 })),
      h("div.row.apart",
        h("p.row", badge(entry.verdict), `Score ${scoreText(entry)}`),
        h("div.row", action("button", "Mark good", mark("normal")), action("button", "Mark defective", mark("anomalous"))),
      ),
    );
  };
  const row = (entry) => [
    entry.has_image && h("button.thumb", { "aria-label": `Open ${entry.file}`, onclick: () => open(entry) },
      picture("", () => stored([...scores, entry.id], { size: 96 })),
    ),
    h("time", when(entry.created_at, true)),
    h("div.wrap", { title: entry.file },
      entry.part_id != null && [h("strong", entry.part_id), h("br")],
      h(entry.part_id == null ? "span" : "small", baseName(entry.file)),
    ),
    [badge(entry.verdict), entry.error && [h("br"), h("small", entry.error)]],
    decimal(entry.score),
    String(entry.version),
    entry.label != null && labelBadge(entry.label),
  ];
  const list = region(async () => {
    const page = await get(scores, { search: search.value.trim(), verdict: verdict.value, limit: 15, offset });
    if (page.total) return [table(["", "Time", "Part and file", "Verdict", "Score", "Version", "Label"], page.items.map(row)), pager(page, go)];
    if (search.value || verdict.value) return empty("Nothing matches", "Try a shorter piece of the part id, or any verdict.");
    const inspect = h("a.button", { href: link("inspect", model.name) }, "Inspect images");
    return empty("Nothing has been scored yet", "Each result is listed here, whether it came from a camera or from Inspect.", inspect);
  });
  return [
    heading("History", "Find what the model said of a part."),
    card(null, h("div.fields", field("Part id or file name", search), field("Verdict", verdict)), list),
    retentionForm(context),
  ];
}

function retentionForm({ model, lacks, refresh }) {
  const kept = model.retention;
  const images = h("input", { type: "checkbox", checked: kept.keep_images });
  const results = h("input", { type: "number", value: kept.max_results, min: 0, max: 1e6, required: true });
  const days = h("input", { type: "number", value: kept.max_days, min: 0.01, max: 3650, step: "any", required: true });
  const save = async () => {
    if (!form.reportValidity()) return;
    const wanted = { keep_images: images.checked, max_results: results.valueAsNumber, max_days: days.valueAsNumber };
    const bounds = `the newest ${number(wanted.max_results)} results of the last ${count(wanted.max_days, "day")}`;
    const shrinks = wanted.max_results < kept.max_results || wanted.max_days < kept.max_days;
    if (shrinks && !confirm(`Delete all but ${bounds}?`)) return;
    await change("PATCH", ["models", model.name, "retention"], wanted);
    await refresh();
    announce("good", `The history keeps ${bounds}.`);
  };
  const form = h("form", card("What is kept", h("div.fields",
    field("Results, at most", results),
    field("Days, at most", days),
    check(images, "Keep the images, so that they can be reviewed"),
    action("button", "Save", save, lacks("admin")),
  )));
  return form;
}
