import { describeValue, didYouMean, getOwn, isRecord, quote } from "@x/protocol/internal";
import { ApiRefusal } from "./errors.js";

/** One JSON object of a request. `null` reads as absent, and every refusal names its field. */
export class Fields {
  readonly #values: Readonly<Record<string, unknown>>;
  readonly #path: string;
  readonly #asked = new Set<string>();

  /** `path` is where the object lies, such as `messages[0]`. It is empty for the body. */
  constructor(value: unknown, path = "") {
    if (!isRecord(value)) {
      const message = `${path || "the body"} must be a JSON object, but got ${describeValue(value)}`;
      throw new ApiRefusal(message, { param: path || undefined, code: "invalid_type" });
    }
    this.#values = value;
    this.#path = path;
  }

  get(name: string): unknown {
    this.#asked.add(name);
    return getOwn(this.#values, name) ?? undefined;
  }

  string(name: string): string | undefined {
    return this.#typed(name, "a string", (value) => typeof value === "string");
  }

  number(name: string): number | undefined {
    return this.#typed(name, "a number", (value) => typeof value === "number");
  }

  boolean(name: string): boolean | undefined {
    return this.#typed(name, "true or false", (value) => typeof value === "boolean");
  }

  wholeNumber(name: string, least: number, most = Infinity): number | undefined {
    const fits = (value: unknown): value is number =>
      Number.isSafeInteger(value) && (value as number) >= least && (value as number) <= most;
    return this.#typed(name, `a whole number from ${least} ${most === Infinity ? "up" : `to ${most}`}`, fits);
  }

  oneOf<const Word extends string>(name: string, ...words: Word[]): Word | undefined {
    const expected = words.length === 1 ? quote(words[0]!) : `one of ${words.map(quote).join(", ")}`;
    return this.#typed(name, expected, (value): value is Word => words.includes(value as Word));
  }

  /** An object that is passed on as it is, such as a schema. */
  record(name: string): Record<string, unknown> | undefined {
    return this.#typed(name, "a JSON object", isRecord);
  }

  object(name: string): Fields | undefined {
    const value = this.get(name);
    return value === undefined ? undefined : new Fields(value, this.#pathOf(name));
  }

  objects(name: string): Fields[] | undefined {
    const list = this.#typed(name, "an array", (value): value is unknown[] => Array.isArray(value));
    return list?.map((value, index) => new Fields(value, `${this.#pathOf(name)}[${index}]`));
  }

  /** One string or a list of them, as a list. */
  strings(name: string): string[] | undefined {
    const isText = (value: unknown): value is string => typeof value === "string";
    const fits = (value: unknown): value is string | string[] =>
      isText(value) || (Array.isArray(value) && value.every(isText));
    const value = this.#typed(name, "a string or an array of strings", fits);
    return isText(value) ? [value] : value;
  }

  /** For `fields.string("model") ?? fields.missing("model")`. */
  missing(name: string): never {
    this.refuse(name, "is required", "missing_required_parameter");
  }

  /** `reason` follows the field's name in the message. */
  refuse(name: string, reason: string, code = "invalid_value"): never {
    throw new ApiRefusal(`${this.#pathOf(name)} ${reason}`, { param: this.#pathOf(name), code });
  }

  /** Refuses a field that nothing has asked for, so that no setting is dropped in silence. */
  refuseOthers(harmless: readonly string[]): void {
    for (const name of Object.keys(this.#values)) {
      if (this.#asked.has(name) || harmless.includes(name) || this.#values[name] === null) continue;
      const advice = didYouMean(name, this.#asked) || "; leave it out";
      throw new ApiRefusal(`the parameter ${quote(name)} is not supported${advice}`, {
        param: name.slice(0, 100),
        code: "unsupported_parameter",
      });
    }
  }

  #typed<T>(name: string, expected: string, fits: (value: unknown) => value is T): T | undefined {
    const value = this.get(name);
    if (value === undefined || fits(value)) return value;
    this.refuse(name, `must be ${expected}, but got ${describeValue(value)}`);
  }

  #pathOf(name: string): string {
    return this.#path ? `${this.#path}.${name}` : name;
  }
}
