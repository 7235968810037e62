import { oneLine } from "@x/protocol/internal";
import type { LevelResult, PerfReport } from "../results.js";
import { curveChart, splitChart } from "./charts.js";
import { formatFigure, LOAD_TITLES, stepTableOf, tableOf, throughputOf } from "./columns.js";
import { Markup, markup } from "./markup.js";
import { describeSetup, legendOf, remarksOf } from "./text.js";

const STYLE = new Markup(`
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5b6577; --rule: #e1e5ec; --paper: #fff; --bad: #b3261e }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #9aa4b5; --rule: #2e3542; --paper: #14181f; --bad: #ff8a80 } }
body { max-width: 880px; margin: 0 auto; padding: 32px 20px; font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); overflow-wrap: anywhere }
h1 { margin: 0; font-size: 26px } h2 { margin: 32px 0 4px; font-size: 17px } p { margin: 4px 0; color: var(--soft) }
.figures { display: flex; flex-wrap: wrap; gap: 12px; margin: 20px 0 12px }
.figures p { flex: 1 1 200px; padding: 12px 16px; border: 1px solid var(--rule); border-radius: 8px }
.figures b { display: block; font-size: 22px; color: var(--ink) } .error, .figures .error b { color: var(--bad) }
.series0 { color: #2a78d6 } .series1 { color: #e69f00 } .series2 { color: #b5559c }
.series3 { color: #1b9e77 } .series4 { color: #d95f02 } .series5 { color: #7570b3 } .rest { color: var(--soft) } .queue { opacity: 0.45 }
.legend { font-size: 13px } .legend span { margin-right: 16px }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 2px; background: currentColor }
svg { width: 100% } text { font-size: 13px; fill: var(--soft) } text.load { fill: var(--ink); stroke: var(--paper); stroke-width: 4; paint-order: stroke } line { stroke: var(--rule) }
polyline { fill: none; stroke: currentColor; stroke-width: 2 } circle, rect { fill: currentColor }
.table { overflow-x: auto; margin-bottom: 12px } table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: 6px; text-align: right; vertical-align: bottom; overflow-wrap: normal; border-bottom: 1px solid var(--rule) }
`);

/** One page that needs no other file, no network and no script. */
export function formatHtml(report: PerfReport): string {
  const model = oneLine(report.model);
  const tables = [tableOf(report), stepTableOf(report)].filter((rows) => rows.length > 0);
  const remarks = (wanted: string): Markup[] =>
    remarksOf(report)
      .filter(({ kind }) => kind === wanted)
      .map(({ kind, text }) => markup`<p class="${kind}">${text[0]!.toUpperCase()}${oneLine(text.slice(1))}</p>\n`);
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${model}: xinfer perf</title>
<style>${STYLE}</style>
</head>
<body>
<h1>${model}</h1>
<p>${report.address} · ${describeSetup(report)} · ${report.startedAt.slice(0, 16).replace("T", " ")} UTC</p>
<div class="figures">${headlines(report)}</div>
${remarks("error")}${charts(report)}<h2>Measurements</h2>
${tables.map(table)}<p>${legendOf(report)}</p>
${remarks("note")}</body>
</html>
`.source;
}

function table([headings = [], ...rows]: readonly string[][]): Markup {
  return markup`<div class="table"><table>
<tr>${headings.map((heading) => markup`<th scope="col">${heading}</th>`)}</tr>
${rows.map((row) => markup`<tr>${row.map((cell) => markup`<td>${oneLine(cell)}</td>`)}</tr>\n`)}</table></div>\n`;
}

function charts(report: PerfReport): Markup[] {
  const latency = curveChart(report, "Latency", (level) => level.latencyMs);
  if (!report.dialect)
    return [
      latency,
      curveChart(report, "Time to first response", (level) => level.firstResponseMs),
      splitChart(report),
    ];
  return [
    curveChart(report, "Time to first token", (level) => level.tokens?.firstTokenMs),
    curveChart(report, "Time between tokens", (level) => level.tokens?.betweenTokensMs),
    latency,
  ];
}

function headlines({ levels, mode }: PerfReport): Markup[] {
  const measured = levels.filter((level) => level.latencyMs);
  const { unit, read } = throughputOf(levels);
  const waitMs = (level: LevelResult): number => (level.tokens?.firstTokenMs ?? level.latencyMs!).p50;
  const [busiest] = measured.toSorted((a, b) => read(b) - read(a));
  const [quickest] = measured.toSorted((a, b) => waitMs(a) - waitMs(b));
  const [failed, succeeded] = (["failed", "succeeded"] as const).map((name) =>
    levels.reduce((sum, level) => sum + level[name], 0),
  );
  const counts = markup`<p class="${failed ? "error" : ""}"><b>${failed!} failed</b>and ${succeeded!} measured requests succeeded</p>`;
  if (!busiest || !quickest) return [counts];
  const load = LOAD_TITLES[mode].toLowerCase();
  return [
    markup`<p><b>${formatFigure(read(busiest))} ${unit}</b>highest throughput, at ${load} ${String(busiest[mode])}</p>`,
    markup`<p><b>${formatFigure(waitMs(quickest))} ms</b>lowest p50 ${quickest.tokens?.firstTokenMs ? "time to first token" : "latency"}, at ${load} ${String(quickest[mode])}</p>`,
    counts,
  ];
}
