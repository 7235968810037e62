import type { ModelHandle, TensorDescription } from "@x/client";
import type { Parameters, Shape, Tensor, Tensors } from "@x/protocol";
import { buildTensor, invalidArgument, mapValues, quote, setOwn } from "@x/protocol/internal";
import { type GivenRequest, readDocument } from "./document.js";
import { listTensors, targetOf } from "./targets.js";
import { readBinary, readLines, readLiteral, readValue, type ValueReader } from "./value.js";

/** Where the command line says that inputs come from. Each list holds `NAME=value`. */
export interface InputSources {
  readonly input?: readonly string[] | undefined;
  readonly text?: readonly string[] | undefined;
  readonly lines?: readonly string[] | undefined;
  readonly file?: readonly string[] | undefined;
  readonly inputData?: readonly string[] | undefined;
  readonly shape?: readonly (readonly [name: string, shape: Shape])[] | undefined;
  readonly parameter?: readonly Parameters[] | undefined;
}

/** One request for each that the input data holds, or just one. What a flag gives goes into all of them. */
export async function readRequests(model: ModelHandle, sources: InputSources): Promise<GivenRequest[]> {
  const shapes = new Map(sources.shape);
  for (const name of shapes.keys()) targetOf(model, name);
  const flagged = await readFlagged(model, sources);
  const documents: GivenRequest[][] = sources.inputData?.length ? [] : [[{ inputs: {} }]];
  for (const source of sources.inputData ?? []) documents.push(await readDocument(source, model));
  return documents.flat().map((document) => {
    const keepsShape = (name: string) => document.shaped?.includes(name) && !Object.hasOwn(flagged, name);
    const inputs = mapValues({ ...document.inputs, ...flagged }, (tensor, name) =>
      keepsShape(name) ? tensor : reshape(tensor, shapes.get(name), name),
    );
    const parameters = Object.fromEntries(
      [document.parameters ?? {}, ...(sources.parameter ?? [])].flatMap((each) => Object.entries(each)),
    );
    return { ...document, inputs, parameters };
  });
}

async function readFlagged(model: ModelHandle, { input, text, lines, file }: InputSources): Promise<Tensors> {
  const tensors: Tensors = {};
  const groups: [readonly string[] | undefined, ValueReader][] = [
    [input, readValue],
    [text, readLiteral],
    [lines, readLines],
    [file, readBinary],
  ];
  for (const [assignments = [], read] of groups) {
    for (const assignment of assignments) {
      const [name, value] = splitAssignment(model, assignment);
      if (Object.hasOwn(tensors, name)) throw invalidArgument(`input ${quote(name)} is given twice`);
      const tensor = await read(value, targetOf(model, name));
      const isColumn =
        read === readLines && findInput(model, name)?.batched && findInput(model, name)?.shape.length === 2;
      setOwn(tensors, name, reshape(tensor, isColumn ? [tensor.shape[0]!, 1] : undefined, name));
    }
  }
  return tensors;
}

/** A name may itself hold `=`, and may be left out when the model needs just one input. */
function splitAssignment(model: ModelHandle, assignment: string): [name: string, value: string] {
  const fitting = model.inputs.map(({ name }) => name).filter((name) => assignment.startsWith(`${name}=`));
  const name = fitting.sort((a, b) => b.length - a.length)[0] ?? /^([\w.:/-]+)=/.exec(assignment)?.[1];
  if (name !== undefined) return [name, assignment.slice(name.length + 1)];
  const needed = model.inputs.length === 1 ? model.inputs : model.inputs.filter(({ optional }) => !optional);
  if (needed.length === 1) return [needed[0]!.name, assignment];
  throw invalidArgument(
    `say which input ${quote(assignment)} is for, as NAME=value, or give JSON of all inputs with --input-data; ${listTensors(model, "input")}`,
  );
}

function findInput(model: ModelHandle, name: string): TensorDescription | undefined {
  return model.inputs.find((input) => input.name === name);
}

function reshape(tensor: Tensor, shape: Shape | undefined, name: string): Tensor {
  return shape ? buildTensor(tensor.data, { datatype: tensor.datatype, shape }, `input ${quote(name)}`) : tensor;
}
