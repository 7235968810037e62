import type { CallOptions, InferenceClient } from "@x/client";
import type { InferenceError } from "@x/protocol";
import { describeValue, invalidArgument, toInferenceError } from "@x/protocol/internal";
import { CLEAN_UP_TIMEOUT_MS, unregisterOnceUnused } from "../clean-up.js";
import { explainRefusal, hasFinished } from "../refusals.js";

/** The calls that concern one region, on a client of one server. */
export interface RegionCalls {
  register(server: InferenceClient, options: CallOptions): Promise<void>;
  unregister(server: InferenceClient, options: CallOptions): Promise<void>;
  /** Whether a region that the server already has under this name can only be this very memory. */
  isSame(server: InferenceClient, options: CallOptions, wasRegistered: boolean): Promise<boolean>;
}

/** How unregistering from one server went, when a region was closed. */
export interface Departure {
  readonly server: InferenceClient;
  /** For any further clean-up call. */
  readonly options: CallOptions;
  readonly failure?: InferenceError;
  /** Whether the region was unregistered there before it was closed. */
  readonly wasEarlier?: boolean;
}

interface Registration {
  readonly server: InferenceClient;
  /** Kept for the unregistering on close, which needs the same credentials. */
  readonly headers: CallOptions["headers"];
  /** False while the server may or may not have it. */
  readonly confirmed: boolean;
}

/** The servers that have one region. */
export class Registrations {
  readonly #calls: RegionCalls;
  readonly #byAddress = new Map<string, Registration>();
  /** Servers that it was taken from. One that is still running a request on it has not let go yet. */
  readonly #left = new Map<string, Registration>();

  constructor(calls: RegionCalls) {
    this.#calls = calls;
  }

  has(address: string): boolean {
    return this.#byAddress.get(address)?.confirmed ?? false;
  }

  /** Registers with every replica that can reach the memory, and fails only if none can. */
  async add(client: InferenceClient, options: CallOptions): Promise<void> {
    const servers = await serversOf(client, options);
    const outcomes = await Promise.allSettled(servers.map((server) => this.#add(server, options)));
    const refusals = outcomes.filter((outcome) => outcome.status === "rejected");
    if (refusals.length === outcomes.length) throw refusals[0]?.reason;
  }

  /** Unregisters from a client's replicas, or from every server that has the region. */
  async remove(client: InferenceClient | undefined, options: CallOptions): Promise<void> {
    const servers = client
      ? await serversOf(client, options)
      : [...this.#byAddress.values()].map(({ server }) => server);
    await Promise.all(servers.map((server) => this.#remove(server, options)));
  }

  /** Unregisters from every server within a bounded time, and tells `then` what happened at each. */
  async clear(then: (departures: readonly Departure[]) => Promise<void>): Promise<void> {
    const clones: InferenceClient[] = [];
    const depart = async ({ server, headers }: Registration, wasEarlier: boolean): Promise<Departure> => {
      const options = { headers, timeoutMs: CLEAN_UP_TIMEOUT_MS, retry: false } as const;
      let client = server;
      try {
        // A server holds the memory until it is told otherwise, even if the client that told it of the region is gone.
        if (server.closed) clones.push((client = server.clone()));
        if (!wasEarlier) await this.#remove(client, options);
        return { server: client, options, wasEarlier };
      } catch (error) {
        if (wasEarlier) return { server: client, options, wasEarlier };
        return { server: client, options, failure: toInferenceError(error) };
      }
    };
    try {
      const earlier = [...this.#left].filter(([address]) => !this.#byAddress.has(address));
      const departures = [
        ...earlier.map(([, registration]) => depart(registration, true)),
        ...[...this.#byAddress.values()].map((registration) => depart(registration, false)),
      ];
      await then(await Promise.all(departures));
    } finally {
      await Promise.all(clones.map((clone) => clone.close()));
    }
  }

  async #add(server: InferenceClient, options: CallOptions): Promise<void> {
    const { address } = server;
    const { headers } = options;
    try {
      await this.#calls.register(server, options);
    } catch (thrown) {
      const error = explainRefusal(thrown, address);
      if (error.code !== "ALREADY_EXISTS" || !(await this.#calls.isSame(server, options, this.has(address)))) {
        if (!hasFinished(error) && !this.has(address))
          this.#byAddress.set(address, { server, headers, confirmed: false });
        throw error;
      }
    }
    this.#byAddress.set(address, { server, headers, confirmed: true });
  }

  async #remove(server: InferenceClient, options: CallOptions): Promise<void> {
    await unregisterOnceUnused(() => this.#calls.unregister(server, options));
    const registration = this.#byAddress.get(server.address);
    if (registration) this.#left.set(server.address, registration);
    this.#byAddress.delete(server.address);
  }
}

function serversOf(client: InferenceClient, options: CallOptions): Promise<readonly InferenceClient[]> {
  if (typeof client?.resolveReplicas === "function") return client.resolveReplicas(options);
  throw invalidArgument(`expected a client, such as an HttpClient, but got ${describeValue(client)}`);
}
