import { describeValue, invalidArgument } from "@x/protocol/internal";

/** Gives the `model` field of a class's input, or refuses it. */
export function checkModelName(owner: string, model: unknown): string {
  if (typeof model === "string" && model !== "") return model;
  throw invalidArgument(`${owner} needs model, the name of a model on the server, but got ${describeValue(model)}`);
}
