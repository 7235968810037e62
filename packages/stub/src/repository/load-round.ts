import { InferenceError } from "@x/protocol";
import { messageOf, quote } from "@x/protocol/internal";
import type { Logger } from "@x/runtime/internal";
import { type Catalog, type ModelLocation, modelsCalled } from "./catalog.js";
import { checkForCycle, type LinkedPlan, linkPlan } from "./dependencies.js";
import type { LoadFailure, ModelLoader } from "./model-loader.js";
import { planModel } from "./model-plan.js";
import type { ModelTable } from "./model-table.js";
import type { ModelOverride } from "./overrides.js";
import type { ReadSettings } from "./settings.js";

/** What a round of loading works with. */
export interface RoundContext {
  readonly catalog: Catalog;
  readonly table: ModelTable;
  readonly loader: ModelLoader;
  readonly settings: ReadSettings;
  readonly log: Logger;
  /** Whether a model that cannot even be read keeps the server from being ready. */
  readonly isStrict: boolean;
}

/** The error for a model whose folder or config cannot be read. */
export function pollError(name: string, cause: unknown): InferenceError {
  const details = `failed to load ${quote(name)}, failed to poll from model repository: ${messageOf(cause)}`;
  return new InferenceError("INTERNAL", details, { cause });
}

/** The names of some models, and of every model that loading them would load. Never rejects. */
export async function namesLoadedWith(
  roots: readonly ModelLocation[],
  override: ModelOverride | undefined,
  catalog: Catalog,
  settings: ReadSettings,
): Promise<Set<string>> {
  const names = new Set(roots.map(({ name }) => name));
  const visit = async (location: ModelLocation, ownOverride?: ModelOverride): Promise<void> => {
    // The load itself reports a model that cannot be read.
    const plan = await planModel(location, { ...settings, tracksChanges: false }, ownOverride).catch(() => undefined);
    for (const { modelName } of plan?.config.ensembleScheduling?.step ?? []) {
      if (names.has(modelName)) continue;
      names.add(modelName);
      for (const step of modelsCalled(catalog, modelName)) await visit(step);
    }
  };
  for (const root of roots) await visit(root, override);
  return names;
}

/** Loads some models, each after the models that it depends on. Gives the outcome for every model that it touched. */
export async function loadRound(
  roots: readonly ModelLocation[],
  override: ModelOverride | undefined,
  { catalog, table, loader, settings, log, isStrict }: RoundContext,
): Promise<Map<string, LoadFailure | undefined>> {
  const plans = new Map<string, LinkedPlan | undefined>();
  const outcomes = new Map<string, LoadFailure | undefined>();
  const fail = (location: ModelLocation, cause: unknown): void => {
    const error = pollError(location.name, cause);
    log.error(error.details);
    if (catalog.models.has(location.id)) table.markFailed(location, [], messageOf(cause), !isStrict);
    outcomes.set(location.id, { error, lacksBackend: false });
  };

  const idsOf = (name: string) => [...modelsCalled(catalog, name), ...table.present(name)].map(({ id }) => id);
  const read = async (location: ModelLocation, ownOverride?: ModelOverride): Promise<void> => {
    if (plans.has(location.id)) return;
    plans.set(location.id, undefined);
    try {
      const plan = linkPlan(await planModel(location, settings, ownOverride), idsOf);
      plans.set(plan.id, plan);
      // As in Triton, a step's name loads from every repository that has it. An override of such a model stays.
      const steps = plan.dependencies.flatMap(({ name }) => modelsCalled(catalog, name));
      await Promise.all(steps.filter(({ id }) => !loader.wanted.get(id)?.override).map((step) => read(step)));
    } catch (cause) {
      fail(location, cause);
    }
  };
  await Promise.all(roots.map((root) => read(root, override)));

  const loadable = new Map<string, LinkedPlan>();
  for (const plan of plans.values()) {
    try {
      if (plan) checkForCycle(plan, (id) => plans.get(id) ?? loader.wanted.get(id));
      if (plan) loadable.set(plan.id, plan);
    } catch (cause) {
      fail(plan!, cause);
    }
  }

  const loads = new Map<string, Promise<void>>();
  const load = async (id: string): Promise<void> => {
    const plan = loadable.get(id);
    if (!plan || loads.has(id)) return loads.get(id);
    const loading = Promise.all(plan.dependencies.map((step) => load(step.id))).then(async () => {
      outcomes.set(id, await loader.load(plan));
    });
    loads.set(id, loading);
    return loading;
  };
  await Promise.all([...loadable.keys()].map(load));
  return outcomes;
}
