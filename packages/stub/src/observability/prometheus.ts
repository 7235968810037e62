import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import type * as PromClient from "prom-client";

/** The labels of one series. */
export type SeriesLabels = Readonly<Record<string, string>>;

/** A metric's values at one moment. */
export type Snapshot = Awaited<ReturnType<PromClient.Registry["getMetricsAsJSON"]>>[number];

/** A metric's value, or its values by their further labels. */
type Reading = number | Iterable<readonly [labels: SeriesLabels, value: number]>;

/** The label that tells a model's instances apart. Prometheus overwrites one called `instance`. */
export const INSTANCE_LABEL = "model_instance";

let library: typeof PromClient | undefined;

/** prom-client, loaded when the first metric is needed so that it costs nothing at start-up. */
export function prometheus(): typeof PromClient {
  return (library ??= createRequire(import.meta.url)("prom-client") as typeof PromClient);
}

/** Registers a metric whose value is kept elsewhere, and is read at each scrape. */
export function collect(
  registry: PromClient.Registry,
  kind: "Counter" | "Gauge",
  options: { readonly name: string; readonly help: string; readonly labelNames?: readonly string[] },
  read: () => Reading | Promise<Reading>,
): void {
  const metric: PromClient.Counter | PromClient.Gauge = new (prometheus()[kind])({
    ...options,
    registers: [registry],
    async collect() {
      const reading = await read();
      metric.reset();
      if (typeof reading === "number") metric.inc(reading);
      else for (const [labels, value] of reading) metric.inc(labels, value);
    },
  });
}

/** The text format of several registries' metrics. Those of one name become one family. */
export async function renderMetrics(snapshots: readonly Snapshot[]): Promise<string> {
  // prom-client takes `a="1,b:2",b="3"` and `a="1",b="2,b:3"` for one series, and the name `constructor` for taken.
  // Models choose both, so names and commas carry a mark while it joins them.
  const mark = randomUUID();
  const marked = snapshots.map(({ name, values, ...rest }) => ({
    ...rest,
    name: name + mark,
    values: values.map((value) => ({
      ...value,
      labels: Object.fromEntries(
        inOrder(value.labels).map(([label, text]) => [label, String(text).replaceAll(",", `,${mark}`)]),
      ),
    })),
  }));
  return (await prometheus().AggregatorRegistry.aggregate([marked]).metrics()).replaceAll(mark, "");
}

/** Labels by name, with a bucket's bound or a quantile last: as Triton writes them, for scripts that match whole lines. */
export function inOrder<Value>(labels: Readonly<Record<string, Value>>): [string, Value][] {
  const isLast = (name: string) => Number(name === "le" || name === "quantile");
  return Object.entries(labels).sort(([a], [b]) => isLast(a) - isLast(b) || (a < b ? -1 : 1));
}
