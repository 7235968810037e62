import type { LevelResult, Mode, PerfReport, ServerSplit, Times } from "../results.js";

/** One figure of each step. */
export interface Column {
  /** Its heading in CSV. */
  readonly key: string;
  /** Its heading in a table. Without one, it is in CSV only. */
  readonly title?: string | undefined;
  readonly isCount?: boolean;
  readonly read: (level: LevelResult) => number | undefined;
}

/** What each mode's load is called. */
export const LOAD_TITLES: Readonly<Record<Mode, string>> = { concurrency: "Concurrency", requestRate: "Request rate" };

const STATISTICS = ["mean", "min", "p50", "p90", "p95", "p99", "max"] as const;

/** The figures of a report, in order. Times are in milliseconds. */
export function columnsOf({ mode, levels, dialect, percentile }: PerfReport): Column[] {
  const times = (
    prefix: string,
    pick: (level: LevelResult) => Times | undefined,
    titles: Partial<Record<keyof Times, string>>,
  ): Column[] =>
    STATISTICS.map((name) => ({
      key: `${prefix}_${name}_ms`,
      title: titles[name],
      read: (level) => pick(level)?.[name],
    }));
  const tokenColumns: Column[] = [
    { key: "output_tokens_per_second", title: "Tokens/s", read: (level) => level.tokens?.outputPerSecond },
    { key: "input_tokens_per_request", title: "In", read: (level) => level.tokens?.inputPerRequest },
    { key: "output_tokens_per_request", title: "Out", read: (level) => level.tokens?.outputPerRequest },
    ...times("first_token", (level) => level.tokens?.firstTokenMs, { p50: "TTFT p50", p99: "TTFT p99" }),
    ...times("between_tokens", (level) => level.tokens?.betweenTokensMs, { p50: "TBT p50", p99: "TBT p99" }),
  ];
  const latencyTitles = dialect
    ? { p50: "Total p50", p99: "Total p99" }
    : { mean: "Mean", p50: "p50", p90: "p90", p99: "p99" };
  const chosen = `p${percentile}`;
  const chosenColumn = {
    key: "latency_percentile_ms",
    title: Object.hasOwn(latencyTitles, chosen) ? undefined : chosen,
    read: (level: LevelResult) => level.percentileMs,
  };
  const isBatched = levels.some((level) => level.inferencesPerSecond > 1.001 * level.requestsPerSecond);
  return [
    {
      key: mode === "concurrency" ? mode : "request_rate",
      title: LOAD_TITLES[mode],
      isCount: true,
      read: (level) => level[mode],
    },
    { key: "requests_per_second", title: "Requests/s", read: (level) => level.requestsPerSecond },
    {
      key: "inferences_per_second",
      title: isBatched ? "Inferences/s" : undefined,
      read: (level) => level.inferencesPerSecond,
    },
    {
      key: "responses_per_second",
      title: dialect ? undefined : "Responses/s",
      read: (level) => level.responsesPerSecond,
    },
    ...(dialect ? tokenColumns : []),
    ...times("latency", (level) => level.latencyMs, latencyTitles),
    ...(percentile ? [chosenColumn] : []),
    ...times("first_response", (level) => level.firstResponseMs, dialect ? {} : { p50: "First p50", p99: "First p99" }),
    { key: "server_total_ms", read: (level) => level.server?.totalMs },
    { key: "server_queue_ms", title: dialect ? undefined : "Queue", read: (level) => level.server?.queueMs },
    {
      key: "server_compute_ms",
      title: dialect ? undefined : "Compute",
      read: ({ server }) => server && computeMs(server),
    },
    { key: "server_compute_input_ms", read: (level) => level.server?.computeInputMs },
    { key: "server_compute_infer_ms", read: (level) => level.server?.computeInferMs },
    { key: "server_compute_output_ms", read: (level) => level.server?.computeOutputMs },
    { key: "server_batch_size", title: dialect ? undefined : "Batch", read: (level) => level.server?.batchSize },
    { key: "succeeded", title: "OK", isCount: true, read: (level) => level.succeeded },
    { key: "failed", title: "Failed", isCount: true, read: (level) => level.failed },
  ];
}

/** The figure that a report calls its throughput. */
export interface Throughput {
  readonly unit: string;
  readonly read: (level: LevelResult) => number;
}

/** Output tokens where they are counted, and otherwise inferences. */
export function throughputOf(levels: readonly LevelResult[]): Throughput {
  return levels.some(({ tokens }) => tokens?.outputPerSecond !== undefined)
    ? { unit: "tokens/s", read: ({ tokens }) => tokens?.outputPerSecond ?? 0 }
    : { unit: "inferences/s", read: (level) => level.inferencesPerSecond };
}

/** The three compute steps together. */
export function computeMs(server: ServerSplit): number {
  return server.computeInputMs + server.computeInferMs + server.computeOutputMs;
}

/** Headings and then a row for each step, without the columns that no step has. */
export function tableOf(report: PerfReport): string[][] {
  const { levels } = report;
  const shown = columnsOf(report).filter(
    ({ title, read }) => title && levels.some((level) => read(level) !== undefined),
  );
  const cell = (value: number | undefined, isCount = false): string =>
    value === undefined ? "-" : isCount ? String(value) : formatFigure(value);
  return [
    shown.map(({ title }) => title!),
    ...levels.map((level) => shown.map(({ read, isCount }) => cell(read(level), isCount))),
  ];
}

/** Headings and then a row for each model of an ensemble at each load. Empty for any other model. */
export function stepTableOf({ mode, levels }: PerfReport): string[][] {
  const rows = levels.flatMap(
    (level) =>
      level.server?.steps?.map((step) => {
        const figures = [step.queueMs, computeMs(step), step.batchSize];
        return [
          String(level[mode]),
          step.model,
          ...figures.map((value) => (value === undefined ? "-" : formatFigure(value))),
        ];
      }) ?? [],
  );
  return rows.length === 0 ? [] : [[LOAD_TITLES[mode], "Step", "Queue", "Compute", "Batch"], ...rows];
}

/** About three significant digits, which is all that a measurement has. */
export function formatFigure(value: number): string {
  return value.toFixed(value >= 100 || value === 0 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3);
}
