// The outcome of a retrain or compare job.

import { h } from "./dom.js";
import { count, decimal, number } from "./format.js";
import { card, table, warnings } from "./widgets.js";

export function comparisonCard({ comparison, version, against }) {
  const { normal, anomalous, gain_interval: gain } = comparison;
  const row = (name, figures) => [
    h("strong", `Version ${name}`),
    figures.auroc == null ? "–" : [decimal(figures.auroc, 3), h("small", ` ${span(figures.auroc_interval)}`)],
    normal ? `${number(figures.false_alarms)} of ${number(normal)}` : "–",
    anomalous ? `${number(figures.misses)} of ${number(anomalous)}` : "–",
    figures.normal_in_review == null ? "–" : `${number(figures.normal_in_review)} good, ${number(figures.anomalous_in_review)} defective`,
  ];
  let conclusion = "There are too few images to tell which version is better.";
  if (gain?.[0] > 0) conclusion = `Version ${version} tells defects from good images better.`;
  else if (gain?.[1] < 0) conclusion = `Version ${against} tells defects from good images better.`;
  else if (gain) conclusion = "Neither version clearly tells defects from good images better.";
  return card(`Version ${version} against version ${against}`,
    h("p.conclusion", conclusion),
    h("p.hint",
      `On ${number(normal)} good and ${count(anomalous, "defective image")} that neither was trained on. `,
      "AUROC is the chance that a defect scores above a good image, with its 95% interval.",
      gain && ` That of the difference is ${span(gain)}.`,
    ),
    table(["", "AUROC", "False alarms", "Defects missed", "Sent to review"], [row(version, comparison.version), row(against, comparison.against)]),
    warnings(comparison),
  );
}

const span = ([low, high]) => `${decimal(low)} to ${decimal(high)}`;
