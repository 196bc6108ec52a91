// Where training starts: a new dataset, those that are stored, and the latest jobs.

import { get } from "../api.js";
import { h, link } from "../dom.js";
import { datasetName, number, when } from "../format.js";
import { live } from "../live.js";
import { uploader } from "../uploader.js";
import { announce, badge, card, heading, pager, table } from "../widgets.js";
import { jobTitle } from "./job.js";

export function trainPage({ signal }) {
  const open = (dataset) => {
    if (signal.aborted) announce("good", `${datasetName(dataset)} is stored. Find it under Train.`);
    else location.hash = link("dataset", dataset.id);
  };
  const datasets = list(signal, "datasets", "None yet. Drop a folder above to make the first.", ["Name", "Good", "Defective", "Made"], (each) => [
    h("a", { href: link("dataset", each.id) }, datasetName(each)),
    number(each.counts.normal),
    number(each.counts.anomalous),
    h("time", when(each.created_at)),
  ]);
  const jobs = list(signal, "jobs", "None yet. Open a dataset to train on it.", ["Job", "State", "Started"], (each) => [
    h("a", { href: link("job", each.id) }, jobTitle(each)),
    badge(each.state),
    h("time", when(each.created_at)),
  ]);
  return [
    heading("Train", "A model learns what good looks like. One good image is enough to try, 19 can promise 5% false alarms, and a few defects help."),
    card(null, uploader(null, open)),
    h("div.halves", card("Datasets", datasets), card("Jobs", jobs)),
  ];
}

function list(signal, name, none, columns, row) {
  let offset = 0;
  const go = (to) => {
    offset = to;
    part.load();
  };
  const part = live(signal, () => get([name], { limit: 8, offset }), (page) =>
    page.total ? [table(columns, page.items.map(row)), pager(page, go)] : h("p.hint", none),
  );
  return part;
}
