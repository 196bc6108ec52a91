// Where training starts: a new dataset, those that are stored, and the latest jobs.

import { get } from "../api.js";
import { h, link } from "../dom.js";
import { datasetName, number, when } from "../format.js";
import { uploader } from "../uploader.js";
import { badge, card, heading, pager, region, table } from "../widgets.js";
import { jobTitle } from "./job.js";

export function trainPage({ signal }) {
  const open = (dataset) => signal.aborted || (location.hash = link("dataset", dataset.id));
  const datasets = list("datasets", "None yet. Drop a folder above to make the first.", ["Name", "Good", "Defective", "Made"], (each) => [
    h("a", { href: link("dataset", each.id) }, datasetName(each)),
    number(each.counts.normal),
    number(each.counts.anomalous),
    h("time", when(each.created_at)),
  ]);
  const jobs = list("jobs", "None yet. Open a dataset to train on it.", ["Job", "State", "Started"], (each) => [
    h("a", { href: link("job", each.id) }, jobTitle(each)),
    badge(each.state),
    h("time", when(each.created_at)),
  ]);
  return [
    heading("Train", "A model learns what good looks like. Twenty good images will do, and a few defects help."),
    card(null, uploader(null, open)),
    h("div.halves", card("Datasets", datasets), card("Jobs", jobs)),
  ];
}

function list(name, none, columns, row) {
  let offset = 0;
  const part = region(async () => {
    const page = await get([name], { limit: 8, offset });
    const go = (to) => {
      offset = to;
      part.load();
    };
    return page.total ? [table(columns, page.items.map(row)), pager(page, go)] : h("p.hint", none);
  });
  return part;
}
