// Taking files and folders, by dropping or by choosing.

import { h } from "./dom.js";
import { announce } from "./widgets.js";

/** Calls `take` with a list of {path, file}. */
export function dropZone({ title, hint, choose }, take) {
  const give = (files) => (files.length ? take(files) : announce("bad", "That holds no files. Choose another folder."));
  const picker = (text, attributes) => {
    const onchange = () => {
      give([...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file })));
      input.value = "";
    };
    const input = h("input", { type: "file", hidden: true, "aria-label": text, onchange, ...attributes });
    return [h("button", { type: "button", onclick: () => input.click() }, text), input];
  };
  const hover = (over) => (event) => {
    event.preventDefault();
    zone.classList.toggle("over", over);
  };
  const ondrop = (event) => {
    hover(false)(event);
    dropped(event.dataTransfer).then(give, (error) => announce("bad", `The files cannot be read: ${error.message}`));
  };
  const zone = h("div.drop", { ondragover: hover(true), ondragleave: hover(false), ondrop },
    h("strong", title),
    h("p", hint),
    h("div.row", picker(choose, { multiple: true }), picker("Choose a folder", { webkitdirectory: true })),
  );
  return zone;
}

async function dropped(transfer) {
  // The items can be read only until the event's handler first waits.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const roots = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  const lists = await Promise.all(roots.map((root) => (root instanceof File ? [{ path: root.name, file: root }] : walk(root))));
  return lists.flat();
}

async function walk(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const children = await new Promise((...ends) => reader.readEntries(...ends)); // a hundred at a time
    if (!children.length) return found.flat(2);
    found.push(await Promise.all(children.map(walk)));
  }
}
