import type { ModelConfigInit } from "@x/protocol";

/** What a graph shows about the first axis of its tensors. */
export type GraphRows =
  /** Each row of the outputs depends on the same row of the inputs, and on no other. */
  | { readonly kind: "independent" }
  /** `own`: an output has rows of its own, such as one for each find. */
  | { readonly kind: "unproven" | "own"; readonly reason: string };

/** What completing a config needs to know about an ONNX graph, besides its tensors. */
export interface GraphFacts {
  readonly rows: GraphRows;
  /** The tensors that the file declares with rank 0. Any other without dims has a rank that the graph does not give. */
  readonly scalars: readonly string[];
  /** The inputs and outputs that cannot be served, each with the end of a sentence that says why. */
  readonly unusable: readonly { readonly kind: "input" | "output"; readonly name: string; readonly reason: string }[];
}

/** What a model says about itself. */
export type Declared = ModelConfigInit & { readonly graph?: GraphFacts | undefined };
