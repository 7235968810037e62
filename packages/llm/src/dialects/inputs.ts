import type { InputValue } from "@x/client";
import { InferenceError, type ModelConfig } from "@x/protocol";
import { invalidArgument, quote, setOwn } from "@x/protocol/internal";
import type { DialectReply, DialectRequest } from "./dialect.js";

/** Whether a model has an input. */
export function declares(config: ModelConfig, name: string): boolean {
  return config.input.some((input) => input.name === name);
}

/** The refusal of a setting that a model cannot honour. */
export function unsupported(config: ModelConfig, setting: string, reason: string): InferenceError {
  return invalidArgument(
    `model ${quote(config.name)} does not support ${setting}: ${reason}. Leave it out, or use a model that does`,
  );
}

/** Collects a request's inputs, and sends only those that the model declares. */
export class InputWriter {
  readonly inputs: Record<string, InputValue> = {};
  readonly #config: ModelConfig;

  constructor(config: ModelConfig) {
    this.#config = config;
  }

  /** Sets the first of `names` that the model has, and tells whether there was one. */
  offer(value: InputValue, ...names: string[]): boolean {
    const name = names.find((each) => declares(this.#config, each));
    if (name !== undefined) this.inputs[name] = value;
    return name !== undefined;
  }

  /** Like `offer`, for a setting that the caller gave: a model without the input is an error. */
  require(setting: string, value: InputValue | undefined, ...names: [string, ...string[]]): void {
    if (value === undefined || this.offer(value, ...names)) return;
    throw unsupported(this.#config, setting, `it has no input ${quote(names[0])}`);
  }

  /** Adds the caller's own inputs. The model's handle checks their names and values. */
  addExtra(entries: readonly (readonly [string, unknown])[]): void {
    for (const [name, value] of entries) setOwn(this.inputs, name, value as InputValue);
  }
}

/** The entries of `extra`. Those in `reserved` decide how responses are read, so they are refused. */
export function extraEntries({ extra = {} }: DialectRequest, reserved: readonly string[]): [string, unknown][] {
  const entries = Object.entries(extra).filter(([, value]) => value !== undefined);
  const taken = entries.find(([name]) => reserved.includes(name));
  if (!taken) return entries;
  throw invalidArgument(
    `extra cannot set ${quote(taken[0])}, which decides how the answer is read; use the request's own settings, and one request for each answer`,
  );
}

/** Reads a `finish_reason` output. Python's `None` arrives as text. */
export function readFinishReason(reason: string | undefined): DialectReply["finishReason"] {
  if (reason === undefined || reason === "stop" || reason === "length") return reason;
  if (reason === "None" || reason === "" || reason === "not_finished") return null;
  throw new InferenceError(
    reason === "timeout" ? "DEADLINE_EXCEEDED" : "ABORTED",
    `the engine gave up before the answer was complete, with finish reason ${quote(reason)}; see the server's log`,
    { delivery: "answered" },
  );
}
