import { InferenceError, type InferRequest, type ModelIndexEntry } from "@x/protocol";
import { didYouMean, invalidArgument, quote } from "@x/protocol/internal";
import type { ModelEventCounts } from "../observability/metrics.js";
import { type Catalog, DUPLICATE_REASON, type ModelLocation, namespaceOf } from "./catalog.js";
import type { LoadedModel } from "./loaded-model.js";

/** The state of one version. `""` as a version stands for a model whose versions could not even be read. */
interface Slot {
  readonly state: "READY" | "LOADING" | "UNLOADING" | "UNAVAILABLE";
  readonly reason: string;
  readonly model?: LoadedModel;
  /** Whether the server counts as ready with this version as it is. */
  readonly isAcceptable: boolean;
}

interface Entry {
  readonly id: string;
  readonly name: string;
  /** Present from the first attempt to load the model until it is unloaded, whether or not it serves. */
  counts: ModelEventCounts | undefined;
  readonly slots: Map<string, Slot>;
  /** Lowest version first. */
  ready: LoadedModel[];
  /** Copies that take no new work and are not yet torn down. */
  readonly retiring: Set<LoadedModel>;
}

const UNLOADED = "unloaded";

/** The state of every model version, and the way from a request's name and version to the copy that serves it. */
export class ModelTable {
  readonly #entries = new Map<string, Entry>();
  readonly #byName = new Map<string, Entry[]>();

  /** The copy that serves a version, or the highest for `""`. Throws Triton's lookup errors. */
  find(reference: string, version: string): LoadedModel {
    const entry = this.#resolve(reference);
    const model = version === "" ? entry?.ready.at(-1) : entry?.slots.get(normalizeVersion(version))?.model;
    if (model) return model;
    throw this.#lookupError(reference, normalizeVersion(version), entry);
  }

  /** The copy that a sequence's step goes to: `current`, unless the sequence began on a copy that a reload replaced. */
  continuing(current: LoadedModel, request: InferRequest): LoadedModel {
    const { retiring } = this.#entries.get(current.plan.id)!;
    if (retiring.size === 0 || request.sequence?.start || current.scheduler.hasSequence(request)) return current;
    const fits = (model: LoadedModel) => request.version === "" || model.version === current.version;
    return [...retiring].findLast((model) => fits(model) && model.scheduler.hasSequence(request)) ?? current;
  }

  /** The ready versions of the model that a client means by a name or an id, lowest first. */
  versionsOf(reference: string): readonly LoadedModel[] {
    return this.#resolve(reference)?.ready ?? [];
  }

  /** The ready versions of the model with exactly this id, lowest first. */
  serving(id: string): readonly LoadedModel[] {
    return this.#entries.get(id)?.ready ?? [];
  }

  /** Whether a model with this id was ever loaded, or failed to. */
  has(id: string): boolean {
    return this.#entries.has(id);
  }

  /** The models with a name or an id that are serving, loading or have failed to load. */
  present(reference: string): Pick<ModelLocation, "id" | "name">[] {
    const entries = this.#byName.get(reference) ?? [this.#entries.get(reference)];
    return entries.filter((entry): entry is Entry => entry?.counts !== undefined);
  }

  /** The failed loads and the restarts of each model that is present. */
  eventCounts(): ModelEventCounts[] {
    return [...this.#entries.values()].sort(byName).flatMap(({ counts }) => counts ?? []);
  }

  /** Counts the death of one of a model's processes. */
  countRestart(id: string): void {
    const counts = this.#entries.get(id)?.counts;
    if (counts) counts.restarts++;
  }

  /** The name of every model that was ever loaded, or failed to. */
  names(): string[] {
    return [...this.#entries.values()].map(({ name }) => name);
  }

  /** Every ready version of every model, by name. */
  ready(): LoadedModel[] {
    return [...this.#entries.values()].sort(byName).flatMap(({ ready }) => ready);
  }

  /** Every copy that is not yet torn down. */
  all(): LoadedModel[] {
    return [...this.#entries.values()].flatMap(({ ready, retiring }) => [...ready, ...retiring]);
  }

  /** Whether no version is in a state that strict readiness refuses. */
  get isAcceptable(): boolean {
    return [...this.#entries.values()].every(({ slots }) => [...slots.values()].every((slot) => slot.isAcceptable));
  }

  /** The repository index: a row for each known version, and a bare one for each model that was never loaded. */
  index(catalog?: Catalog): ModelIndexEntry[] {
    const rows: ModelIndexEntry[] = [];
    for (const { name, slots } of this.#entries.values()) {
      for (const [version, { state, reason }] of slots) rows.push({ name, version, state, reason });
    }
    for (const { id, name, isDuplicate } of catalog?.models.values() ?? []) {
      if (this.#entries.get(id)?.slots.size) continue;
      rows.push({
        name,
        version: "",
        state: isDuplicate ? "UNAVAILABLE" : "",
        reason: isDuplicate ? DUPLICATE_REASON : "",
      });
    }
    return rows.sort((a, b) => byName(a, b) || Number(a.version) - Number(b.version));
  }

  /** Shows versions as loading, unless a copy of them is serving. That leaves the server's readiness as it was. */
  markLoading(location: ModelLocation, versions: readonly string[]): void {
    const { slots } = this.#enter(location);
    for (const version of versions) {
      const { model, isAcceptable = true } = slots.get(version) ?? {};
      if (!model) slots.set(version, { state: "LOADING", reason: "", isAcceptable });
    }
  }

  /** Records a failed load. The versions that are serving go on, and show it as their reason. */
  markFailed(location: ModelLocation, versions: readonly string[], reason: string, isAcceptable: boolean): void {
    const { slots, ready, counts } = this.#enter(location);
    counts!.loadFailures++;
    slots.delete("");
    for (const version of versions.length > 0 || ready.length > 0 ? versions : [""])
      slots.set(version, { state: "UNAVAILABLE", reason, isAcceptable });
    const stale = `reload failed, so the earlier load is still serving: ${reason}`;
    for (const model of ready) slots.set(model.version, { state: "READY", reason: stale, model, isAcceptable: true });
  }

  /** Takes a model out of service, and frees its name. Resolves when it has been torn down. */
  remove(location: ModelLocation): Promise<void> {
    const tornDown = this.serve(location, []);
    this.#entries.get(location.id)!.counts = undefined;
    return tornDown;
  }

  /** Makes `models` the serving versions, all at once. Resolves when the copies that they replace are torn down. */
  async serve(location: ModelLocation, models: readonly LoadedModel[], reason = UNLOADED): Promise<void> {
    const entry = this.#enter(location);
    const { slots, retiring } = entry;
    for (const model of entry.ready) if (!models.includes(model)) retiring.add(model);
    entry.ready = [...models];
    slots.delete("");
    for (const [version, slot] of slots) {
      const state = slot.model || slot.state === "UNLOADING" ? "UNLOADING" : "UNAVAILABLE";
      slots.set(version, { state, reason: state === "UNLOADING" ? "" : reason, isAcceptable: true });
    }
    for (const model of models) slots.set(model.version, { state: "READY", reason: "", model, isAcceptable: true });
    const teardowns = [...retiring].map(async (model) => {
      await model.retire(models.length > 0);
      retiring.delete(model);
      if (slots.get(model.version)?.state !== "UNLOADING") return;
      slots.set(model.version, { state: "UNAVAILABLE", reason, isAcceptable: true });
    });
    await Promise.all(teardowns);
  }

  /** A model's entry, made present. */
  #enter(location: ModelLocation): Entry {
    const { id, name } = location;
    let entry = this.#entries.get(id);
    if (!entry) {
      entry = { id, name, counts: undefined, slots: new Map(), ready: [], retiring: new Set() };
      this.#entries.set(id, entry);
      this.#byName.set(name, [...(this.#byName.get(name) ?? []), entry]);
    }
    entry.counts ??= { name, namespace: namespaceOf(location), loadFailures: 0, restarts: 0 };
    return entry;
  }

  /** The entry that an id names, or a name that one model alone has. Nothing for an ambiguous name. */
  #resolve(reference: string): Entry | undefined {
    const exact = this.#entries.get(reference);
    if (exact?.counts) return exact;
    const named = this.#byName.get(reference);
    if (!named) return exact;
    if (named.length === 1) return named[0];
    const present = named.filter(({ counts }) => counts);
    return present.length > 1 ? undefined : (present[0] ?? named[0]);
  }

  #lookupError(id: string, version: string, entry: Entry | undefined): InferenceError {
    const start = `Request for unknown model: ${quote(entry?.name ?? id)}`;
    if (!entry) {
      const ids = this.present(id).map((model) => quote(model.id));
      if (ids.length > 0)
        return invalidArgument(
          `model ${quote(id)} is in ${ids.length} repositories, so its name is ambiguous; use ${ids.join(" or ")} to resolve the ambiguity`,
        );
      const names = this.ready().map(({ name }) => name);
      return new InferenceError("NOT_FOUND", `${start} is not found${didYouMean(id, names)}`);
    }
    const slot = version === "" ? [...entry.slots.values()].at(-1) : entry.slots.get(version);
    const why = slot?.reason && slot.reason !== UNLOADED ? ` (${slot.reason})` : "";
    if (version === "") return new InferenceError("NOT_FOUND", `${start} has no available versions${why}`);
    return slot
      ? new InferenceError("UNAVAILABLE", `${start} version ${version} is not at ready state${why}`)
      : new InferenceError("NOT_FOUND", `${start} version ${version} is not found`);
  }
}

/** A version as its folder spells it. Refuses what is not a number. */
export function normalizeVersion(version: string): string {
  if (/^\d{0,18}$/.test(version)) return version.replace(/^0+(?=\d)/, "");
  throw invalidArgument(
    `failed to get model version from specified version string ${quote(version)}; a version is a whole number from 0 up`,
  );
}

function byName(a: { name: string }, b: { name: string }): number {
  return a.name < b.name ? -1 : a.name > b.name ? 1 : 0;
}
