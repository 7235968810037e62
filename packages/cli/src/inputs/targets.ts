import type { ModelHandle } from "@x/client";
import type { Datatype } from "@x/protocol";
import { closestMatch, invalidArgument, quote } from "@x/protocol/internal";

/** The input or output that a value is for. */
export interface Target {
  /** Absent when the server does not say. */
  readonly datatype: Datatype | undefined;
  /** Names the tensor in errors. */
  readonly subject: string;
}

type Kind = "input" | "output";

/** Finds a model's tensor. Any name will do for a server that lists none. */
export function targetOf(model: ModelHandle, name: string, kind: Kind = "input"): Target {
  const tensors = model[`${kind}s`];
  const found = tensors.find((tensor) => tensor.name === name);
  if (found || tensors.length === 0) return { datatype: found?.datatype, subject: `${kind} ${quote(name)}` };
  const meant = closestMatch(
    name,
    tensors.map((tensor) => tensor.name),
  );
  const hint = meant === undefined ? "" : `did you mean ${quote(meant)}? `;
  throw invalidArgument(`model ${quote(model.name)} has no ${kind} ${quote(name)}; ${hint}${listTensors(model, kind)}`);
}

/** The end of a message, which names a model's inputs or outputs. */
export function listTensors(model: ModelHandle, kind: Kind): string {
  const names = model[`${kind}s`].map(({ name }) => quote(name));
  return names.length === 0 ? "the server lists none" : `its ${kind}s are ${names.join(", ")}`;
}
