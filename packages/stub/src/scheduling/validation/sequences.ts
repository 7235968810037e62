import { fromConfigDataType, type ModelConfig, type ModelSequenceBatching } from "@x/protocol";
import { formatShape, quote, shapeFits } from "@x/protocol/internal";
import { checkPreferredSizes } from "./batching.js";
import type { FieldPath, Report } from "./problem.js";

type Control = ModelSequenceBatching["controlInput"][number]["control"][number];
type State = ModelSequenceBatching["state"][number];

const ID_TYPES = ["TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING"];
const VALUE_LISTS = "'int32_false_true', 'fp32_false_true' or 'bool_false_true'";

/** Checks `sequence_batching`. */
export function checkSequenceBatching(config: ModelConfig, settings: ModelSequenceBatching, report: Report): void {
  const at = ["sequenceBatching"];
  const { oldest, direct } = settings;
  if (oldest) checkPreferredSizes(config, oldest.preferredBatchSize, [...at, "oldest"], report);
  if (oldest && oldest.maxCandidateSequences < 0) {
    report([...at, "oldest", "maxCandidateSequences"], "max_candidate_sequences must not be negative");
  }
  if (direct && !(direct.minimumSlotUtilization >= 0 && direct.minimumSlotUtilization <= 1)) {
    report([...at, "direct", "minimumSlotUtilization"], "minimum slot utilization must be from 0 to 1");
  }

  const names = new Set<string>();
  const claim = (name: string, path: FieldPath, what: string): void => {
    if (name === "") report(path, `sequence batching ${what} must have a name`);
    else if (names.has(name)) report(path, `sequence batching ${what} ${quote(name)} is specified more than once`);
    names.add(name);
  };
  const kinds = new Set<string>();
  settings.controlInput.forEach(({ name, control: controls }, index) => {
    const path = [...at, "controlInput", index];
    claim(name, [...path, "name"], "control tensor");
    if (controls.length > 1) report(path, `control tensor ${quote(name)} is specified for multiple control kinds`);
    controls.forEach((control, position) => {
      const fault = kinds.has(control.kind) ? "is specified for multiple tensors" : controlFault(control);
      if (fault) report([...path, "control", position], `sequence batching control ${control.kind} ${fault}`);
      kinds.add(control.kind);
    });
  });
  settings.state.forEach((state, index) => {
    const path = [...at, "state", index];
    claim(state.inputName, [...path, "inputName"], "state input");
    if (settings.state.findIndex(({ outputName }) => outputName === state.outputName) < index || !state.outputName) {
      report([...path, "outputName"], `state ${quote(state.inputName)} needs an output_name of its own`);
    }
    checkState(state, path, report);
  });
}

function controlFault({ kind, dataType, int32FalseTrue, fp32FalseTrue, boolFalseTrue }: Control): string | undefined {
  const lists = [int32FalseTrue, fp32FalseTrue, boolFalseTrue].filter((list) => list.length > 0);
  if (kind === "UNRECOGNIZED") return "is of an unknown kind";
  if (kind === "CONTROL_SEQUENCE_CORRID") {
    if (lists.length > 0) return `must not specify ${VALUE_LISTS}`;
    return ID_TYPES.includes(dataType) ? undefined : `must have one of ${ID_TYPES.join(", ")} as its data_type`;
  }
  if (lists.length !== 1) return `must specify exactly one of ${VALUE_LISTS}`;
  return lists[0]!.length === 2 ? undefined : "must have exactly 2 entries: the values for false and for true";
}

function checkState({ inputName, dataType, dims, initialState }: State, at: FieldPath, report: Report): void {
  const subject = `state ${quote(inputName)}`;
  if (!fromConfigDataType(dataType)) report([...at, "dataType"], `${subject} must specify a data_type`);
  if (dims.length === 0 || dims.some((size) => size < 1 && size !== -1)) {
    report([...at, "dims"], `${subject} must specify dims, each at least 1 or -1`);
  }
  if (initialState.length > 1) report([...at, "initialState", 1], `${subject} can have at most one initial_state`);
  const [initial] = initialState;
  if (!initial) return;
  const path = [...at, "initialState", 0];
  if (initial.dataType !== dataType) {
    report(
      [...path, "dataType"],
      `the initial_state of ${subject} is ${initial.dataType}, but the state is ${dataType}`,
    );
  }
  if (initial.dims.some((size) => size < 0) || !shapeFits(initial.dims, dims)) {
    report(
      [...path, "dims"],
      `the initial_state of ${subject} has dims ${formatShape(initial.dims)}, but needs fixed ones that fit ${formatShape(dims)}`,
    );
  }
  if (initial.zeroData === undefined && !initial.dataFile) {
    report(path, `the initial_state of ${subject} must specify zero_data or data_file`);
  }
}
