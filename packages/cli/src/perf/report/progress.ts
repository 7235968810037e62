import type { Mode } from "../results.js";
import type { Sweep } from "../sweep.js";
import { formatFigure, LOAD_TITLES, throughputOf } from "./columns.js";

/** The part of a stream that progress needs. */
export type ProgressStream = Pick<NodeJS.WriteStream, "write" | "isTTY" | "columns">;

const CLEAR_LINE = "\r\x1b[K";

/** Shows each step as it runs: one line that is redrawn on a terminal, and a new one every two seconds in a log. */
export function showProgress(stream: ProgressStream, mode: Mode, loads: readonly number[]): Sweep["watch"] {
  return (index, recorder) => {
    const label = `[${index + 1}/${loads.length}] ${LOAD_TITLES[mode].toLowerCase()} ${loads[index]}`;
    const startedAt = performance.now();
    const failures = (): string => (recorder.failed > 0 ? `, ${recorder.failed} failed` : "");
    const draw = (): void => {
      const latency = recorder.latency.summary();
      const soFar = latency ? `, ${recorder.succeeded} requests, p50 ${formatFigure(latency.p50)} ms` : "";
      const line = `${label}: ${((performance.now() - startedAt) / 1000).toFixed(1)} s, ${recorder.phase}${soFar}${failures()}`;
      stream.write(stream.isTTY ? CLEAR_LINE + line.slice(0, (stream.columns || 80) - 1) : `${line}\n`);
    };
    const timer = setInterval(draw, stream.isTTY ? 200 : 2000).unref();
    return (result) => {
      clearInterval(timer);
      if (stream.isTTY) stream.write(CLEAR_LINE);
      if (!result) return;
      const latency = result.latencyMs ? `, p99 ${formatFigure(result.latencyMs.p99)} ms` : "";
      const { unit, read } = throughputOf([result]);
      stream.write(`${label}: ${formatFigure(read(result))} ${unit}${latency}${failures()}\n`);
    };
  };
}
