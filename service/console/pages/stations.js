// Each station that runs `dlmsvdd watch`, as it last reported.

import { all, send } from "../api.js";
import { fill, h, link, repeat } from "../dom.js";
import { baseName, decimal, number, sentence, when } from "../format.js";
import { stored } from "../pictures.js";
import { action, badge, empty, heading, notice, scoreText, stat } from "../widgets.js";

const REFRESH_MILLISECONDS = 1000;

export async function stationsPage({ signal, lacks }) {
  const [outage, list, cards] = [h("div"), h("div.stack"), new Map()];
  const none = empty("No station has reported yet", "Run dlmsvdd watch with the name of a model here, and its station appears.");
  let order;
  const refresh = async () => {
    const stations = (await all(["stations"])).sort((a, b) => a.name.localeCompare(b.name));
    for (const station of stations) {
      if (!cards.has(station.id)) cards.set(station.id, stationCard(station.id, lacks));
      cards.get(station.id).show(station);
    }
    const ids = String(stations.map((station) => station.id));
    if (ids !== order) fill(list, stations.length ? stations.map((station) => cards.get(station.id)) : none);
    order = ids;
  };
  await refresh();
  repeat(signal, REFRESH_MILLISECONDS, async () => {
    const error = await refresh().catch((error) => error);
    fill(outage, error && notice("bad", `${sentence(error.message)} The state of the stations is not known.`));
    list.hidden = Boolean(error);
  });
  return [heading("Stations", "The cameras that are being scored on the line, as of the last second."), outage, list];
}

/** It is updated in place, so that its picture does not flicker and its button keeps the focus. */
function stationCard(id, lacks) {
  const [title, frame, caption, body] = [h("div"), h("div.frame"), h("figcaption"), h("div.stack")];
  const remove = action("button", "Remove", () => send("DELETE", ["stations", id]), lacks("admin"));
  const element = h("section.card.station", h("div.heading", title, remove), h("div.live", h("figure", frame, caption), body));
  let shown;
  const showFrame = async (last) => {
    shown = last?.id;
    const why = !last ? "No frame yet" : last.error ? sentence(last.error) : lacks("train") && "Pictures need a train key";
    const image = why ? h("small", why) : await lastPicture(id).catch((error) => h("small", sentence(error.message)));
    if (shown !== last?.id) return;
    fill(frame, image);
    fill(caption, last && baseName(last.file));
  };
  element.show = (station) => {
    const { counts, last, online, scoring } = station;
    const state = !online ? badge("failed", "Offline") : !scoring ? badge("failed", "Not scoring")
      : station.problems.length ? badge("review", "Needs a look") : badge("normal", "Running");
    const model = station.version == null ? station.model : h("a", { href: link("history", station.model) }, `${station.model}@${station.version}`);
    fill(title, h("div.row", h("h2", station.name), state), h("small", model, ` on ${station.source}`));
    remove.hidden = online;
    if (!frame.hasChildNodes() || shown !== last?.id) showFrame(last);
    fill(body,
      !online && notice("bad", `It was last heard at ${when(station.seen_at, true)}. These figures are from then.`),
      online && station.problems.map((problem) => notice("doubt", sentence(problem))),
      last && h("div.row", verdict(last), h("span", last.error ? "" : scoreText(last)), h("small", when(last.time, true))),
      h("div.stats",
        stat(number(counts.normal), "Good"),
        stat(number(counts.review), "Review"),
        stat(number(counts.anomalous), "Defective"),
        stat(number(counts.error), "Unreadable"),
        stat(number(counts.late), "Late"),
        stat(number(counts.dropped), "Dropped"),
        station.latency_ms != null && stat(`${decimal(station.latency_ms, 0)} ms`, "Latency", `99% within ${decimal(station.latency_p99_ms, 0)} ms`),
        stat(number(station.waiting), "Waiting to be sent"),
      ),
    );
  };
  return element;
}

function verdict({ verdict, passed, late }) {
  return verdict === "normal" && !passed ? badge("failed", late ? "Late" : "Not passed") : badge(verdict);
}

async function lastPicture(id) {
  const image = h("img", { alt: "The last frame", src: URL.createObjectURL(await stored(["stations", id])) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}
