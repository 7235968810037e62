import type { Shape, Tensor } from "@x/protocol";
import { withShape } from "@x/protocol/internal";

/** A tensor that fits the dims `from`, under the dims `to`. The sizes at the -1s carry over in order. */
export function reshape(tensor: Tensor, from: Shape, to: Shape): Tensor {
  const free = tensor.shape.filter((_, axis) => from[axis] === -1);
  let next = 0;
  return withShape(
    tensor,
    to.map((size) => (size === -1 ? free[next++]! : size)),
  );
}
