// Making a dataset, or adding to one.

import { upload } from "./api.js";
import { fill, h } from "./dom.js";
import { dropZone } from "./drop.js";
import { count, sentence } from "./format.js";
import { field, notice, select } from "./widgets.js";
import { zip } from "./zip.js";

const READINGS = [["folders", "Read them from the folders"], ["normal", "All are good"], ["anomalous", "All are defective"]];

/** `to` is a dataset's id, or null for a new one. `done` gets the dataset. */
export function uploader(to, done) {
  const reading = select(to ? READINGS : READINGS.slice(0, 2));
  const goodFolder = h("input", { placeholder: "good" });
  const status = h("div.stack", { role: "status" });
  const zone = dropZone({
    title: to ? "Drop more images here" : "Drop a folder or a ZIP here",
    hint: "Put good images in a folder called good, and any defects in a folder for each kind, such as scratch.",
    choose: "Choose a ZIP or images",
  }, send);

  async function send(files) {
    const [bar, text] = [h("progress"), h("p")];
    const step = (words) => (share) => {
      text.textContent = share < 1 ? words : "Checking each image…";
      if (share < 1) bar.value = share;
      else bar.removeAttribute("value");
    };
    zone.hidden = true;
    fill(status, h("div.state", text, bar));
    try {
      const packing = step(`Packing ${count(files.length, "file")}…`);
      const form = await formFor(files, to, reading.value, goodFolder.value.trim(), packing);
      const dataset = await upload(to ? ["datasets", to, "images"] : ["datasets"], form, step("Uploading…"));
      fill(status);
      done(dataset);
    } catch (error) {
      const again = h("button", { onclick: () => send(files) }, "Send again");
      fill(status, notice("bad", `Nothing was stored. ${sentence(inOurWords(error.message))}`, again));
    }
    zone.hidden = false;
  }

  const options = h("div.fields",
    field("Labels", reading),
    field("Folder of good images", goodFolder, "Only if it is not called good, normal, ok or pass."),
  );
  return h("div.stack", zone, status, options);
}

async function formFor(files, to, reading, goodFolder, progress) {
  const form = new FormData();
  const isZip = files.length === 1 && /\.zip$/i.test(files[0].path);
  const tops = new Set(files.map(({ path }) => (path.includes("/") ? path.split("/")[0] : "")));
  const top = tops.size === 1 ? [...tops][0] : "";
  const flat = files.every(({ path }) => path.split("/").length <= 2 && !/\.(csv|tsv|jsonl|ndjson)$/i.test(path));
  // One folder on its own would be read as good images. In an addition, its name is the label.
  const label = reading === "anomalous" ? reading : reading === "folders" && to && flat && top;
  if (isZip && reading === "anomalous") throw new Error("A ZIP is labelled by its folders. Drop the images themselves");
  if (!isZip && label) {
    const rows = files.map(({ path }) => JSON.stringify({ path, label }));
    files = [...files, { path: "manifest.jsonl", file: new Blob([rows.join("\n")]) }];
  }
  form.append("file", isZip ? files[0].file : await zip(files, progress), "data.zip");
  if (reading === "normal") form.append("all_normal", "true");
  else if (goodFolder) form.append("normal", goodFolder);
  if (!to) form.append("name", [...(isZip ? files[0].path.slice(0, -4) : top)].slice(0, 100).join(""));
  return form;
}

function inOurWords(message) {
  return message
    .replace("the field `all_normal=true`", "“All are good” below")
    .replace(/the field `normal`( NAME)?/, "“Folder of good images” below");
}
