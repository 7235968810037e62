import { oneLine } from "@x/protocol/internal";
import type { LevelResult, PerfReport, ServerSplit, Times } from "../results.js";
import { computeMs, formatFigure, LOAD_TITLES, throughputOf } from "./columns.js";
import { markup, type Markup } from "./markup.js";

const WIDTH = 880;
const [LEFT, RIGHT, TOP] = [72, WIDTH - 40, 24];
const PERCENTILES = ["p50", "p90", "p99"] as const;
const COLOURS = 6;

/** What a legend calls a colour, and that colour's classes. */
interface Series {
  readonly name: string;
  readonly style: string;
}

interface Axis {
  readonly ticks: readonly number[];
  at(value: number): number;
}

/** Percentiles of one time against throughput, with a point for each step. */
export function curveChart(
  { levels, mode }: PerfReport,
  title: string,
  pick: (level: LevelResult) => Times | undefined,
): Markup {
  const { unit, read } = throughputOf(levels);
  const points = levels.flatMap((level) => {
    const times = pick(level);
    return times ? [{ load: String(level[mode]), throughput: read(level), times }] : [];
  });
  if (points.length === 0) return markup``;
  const bottom = 340;
  const x = linearAxis(Math.max(...points.map(({ throughput }) => throughput)), LEFT, RIGHT);
  const y = linearAxis(Math.max(...points.map(({ times }) => times.p99)), bottom, TOP);
  const lines = PERCENTILES.map((name, series) => {
    const path = points.map(({ throughput, times }) => markup`${x.at(throughput)},${y.at(times[name])} `);
    const dots = points.map(({ load, throughput, times }) => {
      const tip = `${LOAD_TITLES[mode]} ${load}: ${formatFigure(throughput)} ${unit}, ${name} ${formatFigure(times[name])} ms`;
      return markup`<circle cx="${x.at(throughput)}" cy="${y.at(times[name])}" r="4"><title>${tip}</title></circle>`;
    });
    return markup`<g class="series${series}"><polyline points="${path}"/>${dots}</g>`;
  });
  const labelled: (readonly [number, number])[] = [];
  const labels = points.map(({ load, throughput, times }) => {
    const [left, top] = [x.at(throughput) - 7, y.at(times.p99) - 8];
    if (labelled.some(([a, b]) => Math.abs(a - left) < 28 && Math.abs(b - top) < 14)) return "";
    labelled.push([left, top]);
    return markup`<text class="load" x="${left}" y="${top}" text-anchor="end">${load}</text>`;
  });
  const rows = y.ticks.map(
    (tick) =>
      markup`<line x1="${LEFT}" x2="${RIGHT}" y1="${y.at(tick)}" y2="${y.at(tick)}"/><text x="${LEFT - 10}" y="${y.at(tick) + 4}" text-anchor="end">${formatTick(tick)}</text>`,
  );
  const side = markup`<text transform="translate(14 ${(TOP + bottom) / 2}) rotate(-90)" text-anchor="middle">${title} (ms)</text>`;
  const body = [rows, side, bottomAxis(x, bottom, `Throughput (${unit})`), lines.toReversed(), labels];
  const caption = `Points are labelled with their ${LOAD_TITLES[mode].toLowerCase()}.`;
  return figure(
    `${title} against throughput`,
    PERCENTILES.map((name, index) => ({ name, style: `series${index}` })),
    caption,
    bottom,
    markup`${body}`,
  );
}

/** The mean latency of each step as a bar, split by where it was spent. */
export function splitChart({ levels, mode }: PerfReport): Markup {
  const stepNames = [...new Set(levels.flatMap(({ server }) => server?.steps?.map(({ model }) => model) ?? []))];
  const known: (Series & { read: (server: ServerSplit) => number })[] =
    stepNames.length === 0
      ? [
          { name: "Compute", style: "series0", read: computeMs },
          { name: "Queue", style: "series1", read: ({ queueMs }) => queueMs },
        ]
      : stepNames.flatMap((model, index) => {
          const [label, style] = [oneLine(model), `series${index % COLOURS}`];
          const find = ({ steps }: ServerSplit) => steps?.find((step) => step.model === model);
          return [
            { name: `${label}: queue`, style: `${style} queue`, read: (server) => find(server)?.queueMs ?? 0 },
            { name: `${label}: compute`, style, read: (server) => (find(server) ? computeMs(find(server)!) : 0) },
          ];
        });
  const all = [...known, { name: "Network, client and the rest", style: "rest" }];
  const bars = levels.flatMap(({ server, latencyMs, [mode]: load }) => {
    if (!server || !latencyMs) return [];
    const times = known.map(({ read }) => read(server));
    return { load: String(load), parts: [...times, Math.max(0, latencyMs.mean - sum(times))] };
  });
  if (bars.length === 0) return markup``;
  const rowHeight = 28;
  const bottom = TOP + bars.length * rowHeight;
  const x = linearAxis(Math.max(...bars.map(({ parts }) => sum(parts))), LEFT, RIGHT);
  const rows = bars.map(({ load, parts }, row) => {
    const top = TOP + row * rowHeight;
    const segments = parts.map(
      (timeMs, series) =>
        markup`<rect class="${all[series]!.style}" x="${x.at(sum(parts.slice(0, series)))}" y="${top + 4}" width="${x.at(timeMs) - LEFT}" height="20"><title>${all[series]!.name}: ${formatFigure(timeMs)} ms</title></rect>`,
    );
    return markup`<text x="${LEFT - 10}" y="${top + 18}" text-anchor="end">${load}</text>${segments}`;
  });
  const caption = `One bar for each ${LOAD_TITLES[mode].toLowerCase()}.`;
  return figure(
    "Where the time goes",
    all,
    caption,
    bottom,
    markup`${bottomAxis(x, bottom, "Mean latency (ms)")}${rows}`,
  );
}

function figure(title: string, series: readonly Series[], caption: string, bottom: number, body: Markup): Markup {
  const keys = series.map(({ name, style }) => markup`<span><i class="${style}"></i>${name}</span>`);
  return markup`<section><h2>${title}</h2><p class="legend">${keys}<span>${caption}</span></p>
<svg viewBox="0 0 ${WIDTH} ${bottom + 50}" role="img" aria-label="${title}">${body}</svg></section>\n`;
}

function bottomAxis(x: Axis, bottom: number, title: string): Markup {
  const ticks = x.ticks.map(
    (tick) =>
      markup`<line x1="${x.at(tick)}" x2="${x.at(tick)}" y1="${TOP}" y2="${bottom}"/><text x="${x.at(tick)}" y="${bottom + 20}" text-anchor="middle">${formatTick(tick)}</text>`,
  );
  return markup`${ticks}<text x="${(LEFT + RIGHT) / 2}" y="${bottom + 44}" text-anchor="middle">${title}</text>`;
}

/** From zero to a round number, so that differences look as large as they are. */
function linearAxis(largest: number, from: number, to: number): Axis {
  const top = largest > 0 ? largest : 1;
  const magnitude = 10 ** Math.floor(Math.log10(top / 6));
  const step = magnitude * ([1, 2, 5].find((factor) => top / (factor * magnitude) <= 6) ?? 10);
  const steps = Math.ceil(top / step);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, index) => index * step),
    at: (value) => from + ((to - from) * value) / (steps * step),
  };
}

function formatTick(value: number): string {
  return value.toLocaleString("en-US", { maximumSignificantDigits: 3 });
}

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
