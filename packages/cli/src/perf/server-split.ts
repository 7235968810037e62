import type { ModelStatistics } from "@x/protocol";
import type { Route } from "../infer/send.js";
import type { ComposingModel } from "../infer/composing-models.js";
import type { ServerSplit } from "./results.js";

const STEP_TIMES = ["queueMs", "computeInputMs", "computeInferMs", "computeOutputMs"] as const;

/** Reads the server's statistics now. What it returns says where the mean request since then spent its time. */
export async function watchServer(
  { client, model }: Route,
  steps: readonly ComposingModel[],
  signal: AbortSignal,
): Promise<() => Promise<ServerSplit | undefined>> {
  const read = () => Promise.all([model, ...steps].map((each) => readCounters(client, each, signal)));
  const before = await read();
  return async () => {
    const [whole, ...parts] = (await read()).map((after, index) => serverSplit(before[index], after));
    const known = steps.flatMap(({ name, version }, index) => {
      const isNamedTwice = steps.some((other) => other.name === name && other.version !== version);
      return parts[index] ? { model: isNamedTwice && version ? `${name}:${version}` : name, ...parts[index] } : [];
    });
    if (!whole || known.length === 0) return whole;
    // An ensemble has no queue and no batches of its own.
    const sums = STEP_TIMES.map((time) => [time, known.reduce((sum, step) => sum + step[time], 0)] as const);
    return { ...whole, ...Object.fromEntries(sums), batchSize: undefined, steps: known };
  };
}

/** The model's counters on every replica, or nothing if one of them does not give any. */
async function readCounters(
  client: Route["client"],
  model: Pick<ComposingModel, "name" | "version">,
  signal: AbortSignal,
): Promise<ModelStatistics[] | undefined> {
  try {
    const replicas = await client.resolveReplicas({ signal });
    const options = { version: model.version, signal };
    const all = await Promise.all(replicas.map((replica) => replica.getInferenceStatistics(model.name, options)));
    return all.flatMap(({ modelStats }) => modelStats);
  } catch {
    return undefined;
  }
}

/** Where the mean request spent its time between two readings. */
function serverSplit(
  before: ModelStatistics[] | undefined,
  after: ModelStatistics[] | undefined,
): ServerSplit | undefined {
  if (!before || !after) return undefined;
  const growth = (pick: (statistics: ModelStatistics) => bigint): number => {
    const total = (all: ModelStatistics[]): bigint => all.reduce((sum, each) => sum + pick(each), 0n);
    return Number(total(after) - total(before));
  };
  const requests = growth(({ inferenceStats }) => inferenceStats.success.count);
  const meanMs = (name: keyof ModelStatistics["inferenceStats"]): number =>
    growth(({ inferenceStats }) => inferenceStats[name].ns) / requests / 1e6;
  const times = {
    totalMs: meanMs("success"),
    queueMs: meanMs("queue"),
    computeInputMs: meanMs("computeInput"),
    computeInferMs: meanMs("computeInfer"),
    computeOutputMs: meanMs("computeOutput"),
  };
  // Counters start again when a model is reloaded.
  if (requests <= 0 || Object.values(times).some((timeMs) => timeMs < 0)) return undefined;
  const executions = growth(({ executionCount }) => executionCount);
  return {
    ...times,
    batchSize: executions > 0 ? growth(({ inferenceCount }) => inferenceCount) / executions : undefined,
  };
}
