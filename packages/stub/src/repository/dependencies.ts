import { quote } from "@x/protocol/internal";
import { stepVersion } from "../scheduling/index.js";
import { namespacedId } from "./catalog.js";
import type { ModelPlan } from "./model-plan.js";
import { ModelMistakes, placeProblem } from "./problems.js";

/** The model that one step of an ensemble runs. */
export interface Dependency {
  /** The name itself, if no model or several have it. */
  readonly id: string;
  readonly name: string;
  /** `""` for the latest. */
  readonly version: string;
  /** The ids of the models that have the name, when it is ambiguous. */
  readonly rivals: readonly string[] | undefined;
}

/** A plan, with what it depends on: nothing, unless it is an ensemble. */
export interface LinkedPlan extends ModelPlan {
  /** One for each step, in order. */
  readonly dependencies: readonly Dependency[];
}

/** Finds an ensemble's models as Triton does: the one in its own repository, or else the only one of that name. */
export function linkPlan(plan: ModelPlan, idsOf: (name: string) => readonly string[]): LinkedPlan {
  const dependencies = (plan.config.ensembleScheduling?.step ?? []).map((step): Dependency => {
    const name = step.modelName;
    const ids = [...new Set(idsOf(name))].sort();
    const own = namespacedId(step.modelNamespace || plan.repository, name);
    const id = ids.includes(own) ? own : ids.length === 1 ? ids[0]! : name;
    return { id, name, version: stepVersion(step), rivals: ids.length > 1 && !ids.includes(id) ? ids : undefined };
  });
  return { ...plan, dependencies };
}

/** Refuses an ensemble that needs itself, directly or through others. */
export function checkForCycle(plan: LinkedPlan, planOf: (id: string) => LinkedPlan | undefined): void {
  const seen = new Set<string>();
  const visit = (current: LinkedPlan, trail: readonly string[]): void => {
    for (const { id, name } of current.dependencies) {
      if (id === plan.id) {
        const message = `circular dependency between ensembles: ${[...trail, name].map(quote).join(" -> ")}`;
        throw new ModelMistakes(placeProblem({ path: ["ensembleScheduling"], message }, plan.configFile));
      }
      const next = seen.has(id) ? undefined : planOf(id);
      seen.add(id);
      if (next) visit(next, [...trail, name]);
    }
  };
  visit(plan, [plan.name]);
}

/** The mistake of an ensemble whose step has no model to run. */
export function missingDependency(plan: LinkedPlan, stepIndex: number, why: string): ModelMistakes {
  const { name, version, rivals } = plan.dependencies[stepIndex]!;
  const reason = rivals ? `which is ambiguous: it could be ${rivals.map(quote).join(" or ")}` : why;
  const hint = version === "0" ? " (set model_version: -1 for the latest)" : "";
  const message = `ensemble ${quote(plan.name)} depends on ${quote(name)}${version && ` version ${version}`}${hint}, ${reason}`;
  return new ModelMistakes(
    placeProblem({ path: ["ensembleScheduling", "step", stepIndex, "modelName"], message }, plan.configFile),
  );
}
