import { formatShape, quote } from "@x/protocol/internal";
import type { TypeSignature, TensorType } from "./signatures.js";

/** One way in which a model differs from its type. */
export interface Drift {
  readonly model: string;
  readonly change: string;
}

/** Every difference between the types that were written and the models as they are. Order does not count. */
export function findDrift(written: readonly TypeSignature[], current: readonly TypeSignature[]): Drift[] {
  const byName = (signatures: readonly TypeSignature[]): [string, TypeSignature][] =>
    signatures.map((each) => [each.name, each]);
  return pairs(byName(written), byName(current)).flatMap(([model, was, is]) =>
    (was && is ? changesOf(was, is) : [was ? "is gone" : "is new"]).map((change) => ({ model, change })),
  );
}

function changesOf(written: TypeSignature, current: TypeSignature): string[] {
  const changes = (["input", "output"] as const).flatMap((kind) =>
    pairs(Object.entries(written[`${kind}s`]), Object.entries(current[`${kind}s`])).flatMap(([name, was, is]) => {
      const subject = `${kind} ${quote(name)}`;
      if (!was || !is) return is ? `${subject} is new, ${describe(is)}` : `${subject} is gone`;
      return describe(was) === describe(is) ? [] : `${subject} was ${describe(was)} and is now ${describe(is)}`;
    }),
  );
  if (written.decoupled !== current.decoupled) changes.push(`is ${current.decoupled ? "now" : "no longer"} decoupled`);
  return changes;
}

function describe({ datatype, shape, optional }: TensorType): string {
  return `${optional ? "optional " : ""}${datatype} ${formatShape(shape)}`;
}

function pairs<T>(
  left: [string, T][],
  right: [string, T][],
): [name: string, left?: T | undefined, right?: T | undefined][] {
  const [lefts, rights] = [new Map(left), new Map(right)];
  return [...new Set([...lefts.keys(), ...rights.keys()])].map((name) => [name, lefts.get(name), rights.get(name)]);
}
