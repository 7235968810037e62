import { randomInt } from "node:crypto";
import type { ModelConfig } from "@x/protocol";
import type { Route } from "./send.js";

/** A model that does some of a request's work. */
export interface ComposingModel {
  readonly name: string;
  /** Empty where the server chooses. */
  readonly version: string;
  /** Absent if the server does not give it. */
  readonly config: ModelConfig | undefined;
}

/** The model itself, or for an ensemble the models of its steps at any depth, each of them once. */
export async function readComposingModels({ client, model }: Route): Promise<ComposingModel[]> {
  const seen = new Set<string>();
  const expand = async (each: ComposingModel): Promise<ComposingModel[]> => {
    const steps = each.config?.ensembleScheduling?.step;
    if (!steps) return [each];
    const models: ComposingModel[] = [];
    for (const { modelName: name, modelVersion } of steps) {
      const version = modelVersion > 0 ? String(modelVersion) : "";
      if (seen.has(`${version}/${name}`)) continue;
      seen.add(`${version}/${name}`);
      const config = await client.getModelConfig(name, { version }).catch(() => undefined);
      models.push(...(await expand({ name, version, config })));
    }
    return models;
  };
  return expand({ name: model.name, version: model.version, config: model.config });
}

/** A source of new sequence ids of the kind that these models take, if one of them is stateful. */
export function sequenceIds(models: readonly ComposingModel[]): (() => number | string) | undefined {
  const stateful = models.flatMap(({ config }) => config?.sequenceBatching ?? []);
  if (stateful.length === 0) return undefined;
  const controls = stateful.flatMap(({ controlInput }) => controlInput.flatMap(({ control }) => control));
  // Within INT32, which a model may choose for its ids, and far from those of another run.
  let next = randomInt(1, 2 ** 30);
  return controls.some(({ dataType }) => dataType === "TYPE_STRING") ? () => `perf-${next++}` : () => next++;
}
