import { type Datatype, fromConfigDataType, type ModelConfig, type ModelInput, type ModelOutput } from "@x/protocol";

/** One input or output, in the form that checking a request needs. */
export interface TensorRule {
  readonly name: string;
  readonly datatype: Datatype;
  /** As clients see it: with the batch dimension, and -1 for any size. */
  readonly shape: readonly number[];
  /** As the model sees it, in the same form, when the config reshapes it. */
  readonly modelShape: readonly number[] | undefined;
  readonly optional: boolean;
}

/** A valid config's tensors, worked out once for all requests. */
export class Signature {
  readonly model: string;
  readonly maxBatchSize: number;
  readonly decoupled: boolean;
  readonly hasSequences: boolean;
  /** Whether a request may be rescheduled. */
  readonly iterative: boolean;
  /** Whether each output has a row for each row of the request. A stream or an ensemble may have more or fewer. */
  readonly keepsRows: boolean;
  readonly inputs: ReadonlyMap<string, TensorRule>;
  readonly outputs: ReadonlyMap<string, TensorRule>;
  /** A sequence's implicit states, by the name of the output that sets each. */
  readonly states: ReadonlyMap<string, TensorRule>;
  readonly outputNames: readonly string[];
  readonly requiredInputs: readonly string[];
  readonly reshapesInputs: boolean;

  constructor(config: ModelConfig) {
    const batch = config.maxBatchSize > 0 ? [-1] : [];
    const entry = (tensor: ModelInput | ModelOutput): [string, TensorRule] => [
      tensor.name,
      {
        name: tensor.name,
        datatype: fromConfigDataType(tensor.dataType)!,
        shape: [...batch, ...tensor.dims],
        modelShape: tensor.reshape && [...batch, ...tensor.reshape.shape],
        optional: "optional" in tensor && tensor.optional,
      },
    ];
    this.model = config.name;
    this.maxBatchSize = config.maxBatchSize;
    this.decoupled = config.modelTransactionPolicy?.decoupled ?? false;
    this.hasSequences = config.sequenceBatching !== undefined;
    this.iterative = config.sequenceBatching?.iterativeSequence ?? false;
    this.keepsRows = config.maxBatchSize > 0 && !this.decoupled && !config.ensembleScheduling;
    this.inputs = new Map(config.input.map(entry));
    this.outputs = new Map(config.output.map(entry));
    this.states = new Map(
      config.sequenceBatching?.state.map(({ outputName: name, dataType, dims }) => {
        const shape = [...batch.map(() => 1), ...dims];
        return [name, { name, datatype: fromConfigDataType(dataType)!, shape, modelShape: undefined, optional: false }];
      }),
    );
    this.outputNames = [...this.outputs.keys()];
    this.reshapesInputs = config.input.some(({ reshape }) => reshape);
    this.requiredInputs = config.input.filter(({ optional }) => !optional).map(({ name }) => name);
  }
}
