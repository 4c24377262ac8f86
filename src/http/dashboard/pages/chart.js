// A bar chart of one rule's counts.

import { make, text } from "../core/dom.js";
import { sum } from "../core/words.js";
import { tally } from "../live/today.js";

/** An interval that was watched for less than this is shaded. */
const MIN_COVERAGE = 0.9;

const when = (time, by) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: by === "day" ? undefined : "short" });

function details(rows, by) {
  const { start, coverage, peak_occupancy: peak } = rows[0];
  const stay = (row) => (row.mean_stay_seconds === null ? "" : `, stay ${Math.round(row.mean_stay_seconds)} s on average, 90% within ${Math.round(row.p90_stay_seconds)} s`);
  const labels = rows.filter((row) => row.in + row.out > 0).map((row) => `${row.label}: ${row.in} in, ${row.out} out${stay(row)}`);
  return [when(start, by), ...labels, peak !== null && `peak occupancy ${peak}`, `watched ${Math.round(100 * coverage)}% of the time`].filter(Boolean).join(" · ");
}

/** The least even multiple of a power of ten that is not below `count`, so that half of it is whole. */
function axisTop(count) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(Math.max(1, count) / 2)));
  return Math.max(1, Math.ceil(count / unit)) * unit;
}

export class Chart {
  #title = make("h2");
  #summary = make("strong");
  #scale = make("div.scale.quiet", { ariaHidden: true });
  #plot = make("div.plot", { tabIndex: 0, role: "group" });
  #axis = make("div.axis.quiet");
  #readout = make("p.readout.quiet", { role: "status" });
  #details = [];
  /** The interval that the readout describes; the latest if null. */
  #chosen = null;

  constructor() {
    const legend = make("div.legend", {}, this.#title, this.#summary, text("span.in", "In"), text("span.out", "Out"), text("span.gap", "Not fully watched"));
    this.element = make("section.panel.chart", {}, legend, make("div.frame", {}, this.#scale, this.#plot, this.#axis), this.#readout);
    this.#plot.onpointerover = ({ target }) => target !== this.#plot && this.#choose([...this.#plot.children].indexOf(target.closest(".plot > div")));
    this.#plot.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.#choose(Math.max(0, (this.#chosen ?? this.#details.length - 1) + step));
    };
  }

  #choose(index) {
    const last = this.#details.length - 1;
    this.#chosen = index === null || index >= last ? null : index;
    this.#plot.querySelector(".chosen")?.classList.remove("chosen");
    this.#plot.children[this.#chosen ?? last].classList.add("chosen");
    const words = this.#details[this.#chosen ?? last];
    if (this.#readout.textContent !== words) this.#readout.textContent = words;
  }

  /** The plot is shaded as not watched, and each interval that was watched covers that up. */
  show(rows, by, since) {
    const { kind, rule, start: first } = rows[0];
    const intervals = [...Map.groupBy(rows, (row) => row.start).values()];
    const origin = Math.min(since || Infinity, Date.parse(first));
    const span = Date.parse(rows.at(-1).end) - origin;
    const top = axisTop(intervals.reduce((most, each) => Math.max(most, sum(each, "in"), sum(each, "out")), 0));
    const percent = (share) => `${100 * share}%`;
    const columns = intervals.map((each) => {
      const bars = ["in", "out"].map((key) => {
        const bar = make(`span.${key}`);
        bar.style.height = percent(sum(each, key) / top);
        return bar;
      });
      const [start, end] = [Date.parse(each[0].start), Date.parse(each[0].end)];
      const column = make(each[0].coverage < MIN_COVERAGE ? "div" : "div.watched", {}, ...bars);
      Object.assign(column.style, { left: percent((start - origin) / span), width: percent((end - start) / span) });
      return column;
    });
    Object.assign(this.#title, { textContent: rule, className: kind });
    this.#summary.textContent = tally(rows, kind);
    this.#plot.ariaLabel = `The ${kind} ${rule}, per ${by}. The left and right arrow keys read each ${by}.`;
    this.#plot.replaceChildren(...columns);
    this.#scale.replaceChildren(...[top, top / 2, 0].map((count) => text("span", count.toLocaleString())));
    this.#axis.replaceChildren(text("span", when(origin, by)), text("span", `per ${by}`), text("span", when(rows.at(-1).end, by)));
    this.#details = intervals.map((each) => details(each, by));
    this.#choose(this.#chosen);
  }
}
