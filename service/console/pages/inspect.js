// Scoring dropped images, and showing why each got its verdict.

import { get, hasHeatMaps, send, version } from "../api.js";
import { scale, text } from "../charts.js";
import { fill, h, svg } from "../dom.js";
import { dropZone } from "../drop.js";
import { baseName, count, decimal, number, percent, sentence } from "../format.js";
import { figure, picture, stored } from "../pictures.js";
import {
  announce, badge, card, check, failure, field, heading, keepImagesButton, loading, notice, scoreText, warnings,
} from "../widgets.js";
import { versionPicker } from "./versions.js";

const MOST_FILES = 200;
const NEAREST = 3;

export function inspectPage(context) {
  const { model, signal } = context;
  const chosen = versionPicker(model);
  const part = h("input", { maxlength: 200, placeholder: "Optional" });
  const record = h("input", { type: "checkbox", checked: true });
  const [results, status] = [h("div.stack"), h("div.stack")];
  const unkept = !model.retention.keep_images &&
    notice("plain", "This model does not keep the images that it scores, so they cannot be reviewed.", keepImagesButton(context, () => unkept.remove()));

  async function take(dropped) {
    const files = dropped.filter(({ file }) => !/^(\.|thumbs\.db$|desktop\.ini$)/i.test(file.name));
    if (files.length > MOST_FILES) return announce("bad", `That is ${count(files.length, "file")}. Drop ${MOST_FILES} at most at a time.`);
    const [trial, query] = [Number(chosen.value), { why: NEAREST, record: record.checked, part_id: part.value.trim() }];
    const batch = h("div.stack");
    results.prepend(batch);
    for (const [index, { file }] of files.entries()) {
      if (signal.aborted) return;
      fill(status, loading(`Scoring ${number(index + 1)} of ${number(files.length)}…`));
      try {
        const body = new FormData();
        body.append("files", file);
        const reply = await (await send("POST", ["models", `${model.name}@${trial}`, "score"], { query, body })).json();
        batch.append(resultCard(context, await version(model.name, trial), file, reply.results[0]));
      } catch (error) {
        return fill(status, failure(error, () => take(files.slice(index))));
      }
    }
    fill(status);
  }

  return [
    heading("Inspect", "See what the model says of an image, and why."),
    card(null,
      dropZone({ title: "Drop images here", hint: "Each gets a verdict, a heat map and the good images most like it.", choose: "Choose images" }, take),
      h("div.fields", field("Version", chosen), field("Part id", part), check(record, "Add to the history and the drift alarm")),
      unkept,
    ),
    status,
    results,
  ];
}

function resultCard(context, record, file, result) {
  const title = h("div.row", badge(result.verdict), h("h2", file.name));
  if (result.error) return h("article.card.result", title, h("p", `${sentence(result.error)} Try another copy of the file.`));
  const overlay = async () => (await send("POST", ["models", `${record.model}@${record.version}`, "heatmap"], { body: file })).blob();
  const regions = result.regions.slice(0, 5).map(({ box: [x0, y0, x1, y1], score }) =>
    h("li", `${x1 - x0} × ${y1 - y0} pixels at (${x0}, ${y0}), score ${decimal(score)}`),
  );
  const highest = result.p_value <= 1 / record.counts.calibration;
  const rarity = highest ? "No good training image scored this high." : `About ${percent(result.p_value)} of good images score this high.`;
  return h("article.card.result",
    title,
    h("div.evidence",
      h("div.pair",
        figure(picture(file.name, async () => file), "The image"),
        hasHeatMaps(record) && figure(picture(`Heat map of ${file.name}`, overlay), "Heat map: brighter is more unusual"),
      ),
      h("div.stack",
        h("p", h("strong", `Score ${scoreText(result)}`), h("br"), h("span.hint", rarity)),
        gauge(result),
        result.scorer === "layout" && h("p", "The layout is unusual: a piece may be missing, extra, misplaced or mismatched."),
        result.kind != null && h("p", "Kind of defect: ", h("strong", result.kind)),
        regions.length > 0 && h("div", h("h3", count(result.regions.length, "region"), result.regions.length > regions.length && `: the ${regions.length} strongest`), h("ul.regions", regions)),
        h("div", h("h3", "Nearest good images"), h("div.nearest", result.nearest.map((each) => neighbour(context, record, each.file)))),
      ),
    ),
    warnings(result.warnings),
  );
}

function gauge({ score, threshold }) {
  const reach = Math.max(3, 1.15 * Math.abs(score - threshold));
  const x = scale([threshold - reach, threshold + reach], [0, 360]);
  return svg("svg.chart.gauge", { viewBox: "0 0 360 46", "aria-hidden": "true" },
    svg("rect.pass", { y: 14, width: 180, height: 10 }),
    svg("rect.fail", { x: 180, y: 14, width: 180, height: 10 }),
    svg("line.axis", { x1: 180, x2: 180, y1: 10, y2: 28 }),
    svg("path.needle", { d: `M${x(score)} 20l-7 -16h14z` }),
    text("text", 0, 42, "start", "Good"),
    text("text", 180, 42, "middle", "Threshold"),
    text("text", 360, 42, "end", "Defective"),
  );
}

function neighbour({ lacks }, { dataset, snapshot }, name) {
  if (lacks("train") || !dataset) return h("small", name); // its picture is out of reach
  const source = async () => {
    const { items } = await get(["datasets", dataset, "images"], { snapshot, name, label: "normal" });
    if (items.length !== 1) throw new Error(`${count(items.length, "image")} have this name`);
    return stored(["datasets", dataset, "images", items[0].number], { size: 256 });
  };
  return figure(picture(name, source), baseName(name));
}
