// Pictures are fetched with the key, so an <img> cannot ask for them itself.

import { send } from "./api.js";
import { fill, h } from "./dom.js";

const AT_ONCE = 3; // of a browser's six connections, which leaves some for what the user does
const waiting = [];
let running = 0;

const onScreen = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => queue(target)),
  { rootMargin: "300px" },
);

/** A frame that is filled once it is scrolled to. `source` resolves to a Blob. */
export function picture(alt, source) {
  const frame = h("div.frame", { "aria-busy": "true" });
  frame.load = async () => {
    const image = h("img", { alt, draggable: "false" });
    try {
      image.src = URL.createObjectURL(await source());
      await image.decode().finally(() => URL.revokeObjectURL(image.src));
      frame.style.setProperty("--shape", Math.max(1, image.naturalWidth / image.naturalHeight));
      fill(frame, image);
    } catch (error) {
      fill(frame, h("small", error.name === "EncodingError" ? "This browser cannot show the format" : error.message));
    }
    frame.removeAttribute("aria-busy");
  };
  onScreen.observe(frame);
  return frame;
}

/** The picture of a dataset's image or of a past score. */
export async function stored(parts, query) {
  return (await send("GET", [...parts, "picture"], { query })).blob();
}

export const figure = (frame, caption) => h("figure", frame, h("figcaption", { title: caption }, caption));

function queue(frame) {
  onScreen.unobserve(frame);
  waiting.push(frame);
  next();
}

function next() {
  while (running < AT_ONCE && waiting.length) {
    const frame = waiting.shift();
    if (!frame.isConnected) continue;
    running += 1;
    frame.load().finally(() => {
      running -= 1;
      next();
    });
  }
}
