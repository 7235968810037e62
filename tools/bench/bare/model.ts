const tensors = new Map<number, Buffer>();

/** How many inferences the bare server has answered. */
export const counts = { answered: 0 };

/** What the bare server says of every model, with `size` as each protocol writes a dimension. */
export function metadataOf<Size>(size: Size) {
  const tensor = (name: string) => [{ name, datatype: "FP32", shape: [size] }];
  return { name: "identity", versions: ["1"], inputs: tensor("INPUT0"), outputs: tensor("OUTPUT0") };
}

/** The bytes of a reply. They are not the request's, which were dropped. */
export function replyOf(byteSize: number): Buffer {
  counts.answered++;
  let bytes = tensors.get(byteSize);
  if (!bytes) tensors.set(byteSize, (bytes = Buffer.alloc(byteSize)));
  return bytes;
}
