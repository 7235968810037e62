import { InferenceError } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import type { Job } from "@x/runtime/internal";

/** Asks whether another node can finish. */
export type WaitProbe = (node: WaitNode) => boolean;

/** Anything that may wait for something else: a queued job, an execution, a sequence, an ensemble's step. */
export interface WaitNode {
  /** The name under which it appears in a cycle, if it does. */
  readonly label?: string | undefined;
  canFinish(probe: WaitProbe): boolean;
}

/** Work that makes calls, and keeps what it holds until all of them have ended. */
export class Caller implements WaitNode {
  readonly label: string | undefined;
  /** The work that this is done for. */
  readonly parent: Caller | undefined;
  /** Whether a model's code waits for this, here or further up, as opposed to ensembles alone. */
  readonly isInModel: boolean;
  #calls: Set<WaitNode> | undefined;

  constructor(label: string | undefined, parent: Caller | undefined, isModel: boolean) {
    this.label = label;
    this.parent = parent;
    this.isInModel = isModel || parent?.isInModel === true;
  }

  add(call: WaitNode): void {
    (this.#calls ??= new Set()).add(call);
  }

  remove(call: WaitNode): void {
    this.#calls?.delete(call);
  }

  canFinish(probe: WaitProbe): boolean {
    for (const call of this.#calls ?? []) if (!probe(call)) return false;
    return true;
  }

  /** Whether `model` is waiting for this, at any distance. */
  isWithin(model: string): boolean {
    if (this.label === model) return true;
    for (let above = this.parent; above; above = above.parent) if (above.label === model) return true;
    return false;
  }
}

/** A job as schedulers hand it out. When it comes back as a call's `parent`, it tells who is waiting. */
export interface RunningJob extends Job {
  runsIn: Caller | undefined;
}

/** The work that waits for `job`, when a model or an ensemble made the call. */
export function callerOf(job: Job): Caller | undefined {
  const { parent } = job.call;
  return ((parent?.members?.[0] ?? parent) as Partial<RunningJob> | undefined)?.runsIn;
}

/** Whether any of `nodes` can finish. */
export function canAnyFinish(nodes: Iterable<WaitNode>, probe: WaitProbe): boolean {
  for (const node of nodes) if (probe(node)) return true;
  return false;
}

/**
 * The labels along a cycle that keeps `call` from ever running, or nothing if it can run. `goal` narrows the question
 * to one thing that `call` might wait for.
 */
export function findCycle(call: WaitNode, goal: WaitNode = call): string[] | undefined {
  const finishing = new Set<WaitNode>();
  const path: string[] = [];
  let visited: Set<WaitNode>;
  let cycle: string[] | undefined;
  const probe: WaitProbe = (node) => {
    if (finishing.has(node)) return true;
    if (node === call) cycle ??= [...path];
    if (visited.has(node)) return false;
    visited.add(node);
    if (node.label !== undefined) path.push(node.label);
    const canFinish = node.canFinish(probe);
    if (node.label !== undefined) path.pop();
    if (canFinish) finishing.add(node);
    return canFinish;
  };
  // A node met twice counts as stuck, which a later finding may disprove. So repeat until nothing new is found.
  for (let known = -1; known < finishing.size;) {
    known = finishing.size;
    visited = new Set([call]);
    cycle = undefined;
    if (goal.canFinish(probe)) return undefined;
  }
  return cycle ?? [];
}

/** The error for a call to `model` that can never run, or nothing if it can. */
export function findDeadlock(call: WaitNode, model: string): InferenceError | undefined {
  const cycle = findCycle(call);
  if (!cycle) return undefined;
  const names = [...cycle, model].map(quote).join(" -> ");
  return new InferenceError(
    "FAILED_PRECONDITION",
    `the call to model ${quote(model)} would deadlock in the cycle ${names}: every instance that could run it is ` +
      "waiting for it. Break the cycle, or give the model more instances or more concurrency",
  );
}
