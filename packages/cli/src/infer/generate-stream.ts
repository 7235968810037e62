import type { InferenceClient, InferOptions, ModelHandle } from "@x/client";
import type { GenerateResponse, GenerateScalar, InferResponse, Tensors } from "@x/protocol";
import {
  buildTensor,
  formatShape,
  invalidArgument,
  mapValues,
  plainValues,
  quote,
  sameShape,
  setOwn,
} from "@x/protocol/internal";
import { toInferRequest } from "@x/protocol/generate";

/** What the generate routes have no place for. */
const GRPC_ONLY = ["sequence", "priority", "compression"] as const;

/**
 * HTTP streams only through `generate_stream`, which carries flat JSON. Checks that a request survives that, and gives a
 * function that sends it.
 */
export function prepareGenerateStream(
  client: InferenceClient,
  model: ModelHandle,
  inputs: Tensors,
  options: InferOptions,
): () => AsyncIterable<GenerateResponse> {
  const refused = GRPC_ONLY.find((name) => options[name] !== undefined);
  if (refused) throw invalidArgument(`a stream over HTTP cannot carry a ${refused} option; use --grpc`);
  const values = mapValues(inputs, (tensor, name) => Array.from(plainValues(tensor, `input ${quote(name)}`)));
  const body = { ...options.parameters, id: options.id, ...values };
  const listed = model.inputs.map(({ name, datatype = "", shape }) => ({ name, datatype, shape: [...shape] }));
  const metadata = { name: model.name, versions: [], platform: "", inputs: listed, outputs: [] };
  const received = toInferRequest({ model: model.name, version: model.version, body }, metadata);
  for (const [name, { shape }] of Object.entries(received.inputs)) {
    const given = inputs[name]?.shape ?? shape;
    if (sameShape(shape, given)) continue;
    throw invalidArgument(
      `a stream over HTTP would turn input ${quote(name)} from ${formatShape(given)} into ${formatShape(shape)}; use --grpc`,
    );
  }
  return () => client.generateStream(model.name, body, { version: model.version, signal: options.signal });
}

/** A generate reply as an inference response. Its outputs are flat, since the reply has no shapes. */
export function toInferResponse(
  model: ModelHandle,
  reply: GenerateResponse,
  wanted?: readonly string[],
): InferResponse {
  const { model_name: _name, model_version: version = "", id = "", ...fields } = reply;
  const outputs: Tensors = {};
  const parameters: Record<string, GenerateScalar> = {};
  for (const [name, value] of Object.entries(fields)) {
    const output = model.outputs.find((each) => each.name === name);
    if (!output && !Array.isArray(value)) setOwn(parameters, name, value);
    else if (wanted?.includes(name) ?? true)
      setOwn(outputs, name, buildTensor([value].flat(), { datatype: output?.datatype }, `output ${quote(name)}`));
  }
  return { model: model.name, version: String(version), id: String(id), parameters, outputs };
}
