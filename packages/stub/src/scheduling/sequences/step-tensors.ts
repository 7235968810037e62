import {
  type ModelConfig,
  type ModelSequenceBatching,
  type SequenceId,
  type SequenceStep,
  type Tensor,
  tensor,
  type Tensors,
} from "@x/protocol";
import { getOwn, invalidArgument, messageOf, quote, setOwn } from "@x/protocol/internal";
import { checkStates, Signature } from "@x/runtime/internal";
import { datatypeOf, readTensorFile, zeros } from "../sample-tensors.js";

type Control = ModelSequenceBatching["controlInput"][number]["control"][number];

interface State {
  readonly inputName: string;
  readonly outputName: string;
  readonly initial: Tensor;
}

/** The values of a sequence's implicit states, in the config's order. */
export type StateValues = readonly Tensor[];

/** The tensors that the server adds to each step of a sequence, and takes from it: controls and implicit state. */
export class StepTensors {
  readonly initialState: StateValues;
  /** Whether the model can tell a filler from a step. */
  readonly hasReadyControl: boolean;
  readonly #model: string;
  readonly #signature: Signature;
  readonly #controlShape: readonly number[];
  readonly #controls: readonly (Control & { readonly name: string })[];
  readonly #states: readonly State[];

  private constructor(config: ModelConfig, states: readonly State[]) {
    this.#model = config.name;
    this.#signature = new Signature(config);
    this.#controlShape = config.maxBatchSize > 0 ? [1, 1] : [1];
    this.#controls = config.sequenceBatching!.controlInput.flatMap(({ name, control }) =>
      control.map((one) => ({ ...one, name })),
    );
    this.#states = states;
    this.initialState = states.map((state) => state.initial);
    this.hasReadyControl = this.#controls.some(({ kind }) => kind === "CONTROL_SEQUENCE_READY");
  }

  /** Reads the initial states. */
  static async load(config: ModelConfig, modelDirectory: string | undefined): Promise<StepTensors> {
    const batch = config.maxBatchSize > 0 ? [1] : [];
    const states = config.sequenceBatching!.state.map(async (state): Promise<State> => {
      const datatype = datatypeOf(state.dataType);
      const [given] = state.initialState;
      const shape = [...batch, ...(given?.dims ?? state.dims.map(Math.abs))];
      const initial = given?.dataFile
        ? await readTensorFile({ modelDirectory, folder: "initial_state", file: given.dataFile }, datatype, shape)
        : zeros(datatype, shape);
      const { inputName, outputName } = state;
      return { inputName, outputName, initial };
    });
    return new StepTensors(config, await Promise.all(states));
  }

  /** An id of the kind that the model takes. */
  inventId(serial: number): SequenceId {
    const corrid = this.#controls.find(({ kind }) => kind === "CONTROL_SEQUENCE_CORRID");
    return corrid?.dataType === "TYPE_STRING" ? String(serial) : serial;
  }

  /** Refuses an id that the CORRID control cannot carry unchanged. */
  checkId(id: SequenceId): void {
    for (const control of this.#controls) {
      if (control.kind !== "CONTROL_SEQUENCE_CORRID") continue;
      const prefix = `sequence batching control ${quote(control.name)} data-type is '${datatypeOf(control.dataType)}'`;
      if ((typeof id === "string") !== (control.dataType === "TYPE_STRING")) {
        const kind = typeof id === "string" ? "an integer" : "a string";
        throw invalidArgument(`${prefix}, so model ${quote(this.#model)} needs ${kind} as the sequence id`);
      }
      try {
        this.#controlTensor(control, { id, start: false, end: false });
      } catch (cause) {
        throw invalidArgument(`${prefix}, which cannot hold the sequence id ${id}: ${messageOf(cause)}`, { cause });
      }
    }
  }

  /** `inputs` with the controls and the state. Without a step, the controls are a filler's. */
  inputsFor(inputs: Tensors, step: SequenceStep | undefined, state: StateValues): Tensors {
    const all = { ...inputs };
    for (const control of this.#controls) setOwn(all, control.name, this.#controlTensor(control, step));
    // Copies, since a model may write to its inputs and then fail.
    state.forEach((value, index) => setOwn(all, this.#states[index]!.inputName, value.clone()));
    return all;
  }

  /** `requested` with the states' outputs. */
  outputNamesFor(requested: readonly string[]): readonly string[] {
    if (this.#states.length === 0) return requested;
    return [...new Set([...requested, ...this.#states.map((state) => state.outputName)])];
  }

  /** The state after a response. One that a stream's response leaves out keeps its `previous` value. */
  stateFrom(outputs: Tensors, previous: StateValues): StateValues {
    const given = checkStates(this.#signature, outputs);
    return this.#states.map(({ outputName }, index) => getOwn(given, outputName)?.clone() ?? previous[index]!);
  }

  #controlTensor(control: Control, step: SequenceStep | undefined): Tensor {
    const shape = [...this.#controlShape];
    if (control.kind === "CONTROL_SEQUENCE_CORRID") {
      const datatype = datatypeOf(control.dataType);
      return step ? tensor([step.id], { datatype, shape }) : zeros(datatype, shape);
    }
    const flag =
      control.kind === "CONTROL_SEQUENCE_START"
        ? step?.start
        : control.kind === "CONTROL_SEQUENCE_END"
          ? step?.end
          : step;
    const index = flag ? 1 : 0;
    if (control.int32FalseTrue.length > 0) return tensor(Int32Array.of(control.int32FalseTrue[index]!), { shape });
    if (control.fp32FalseTrue.length > 0) return tensor(Float32Array.of(control.fp32FalseTrue[index]!), { shape });
    return tensor([control.boolFalseTrue[index]!], { datatype: "BOOL", shape });
  }
}
