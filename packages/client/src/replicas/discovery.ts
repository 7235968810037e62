import { lookUp } from "../platform/index.js";
import type { Endpoint } from "../transport.js";
import { InferenceError } from "@x/protocol";
import { messageOf, quote, unrefTimer } from "@x/protocol/internal";
import { checkCallback, checkCount, checkOptionNames } from "../options/check.js";
import { resolvedEndpoint } from "./address.js";

/** Gives the IP addresses of a host name. Each may have a port of its own, as `10.0.0.7:8001`. */
export type Resolver = (hostname: string) => readonly string[] | Promise<readonly string[]>;

/** How a host name is turned into replicas. */
export interface DnsOptions {
  /** By default, the system's. */
  readonly resolver?: Resolver | undefined;
  /** How often the name is looked up again. 10,000 by default. */
  readonly refreshMs?: number | undefined;
}

const OPTION_NAMES = new Set(["resolver", "refreshMs"]);
const LOOKUP_TIMEOUT_MS = 10_000;

/** Keeps the addresses of some host names. */
export class Discovery {
  readonly refreshMs: number;
  readonly #resolver: Resolver;
  /** The last good answer for each name. */
  readonly #answers: Map<Endpoint, readonly Endpoint[]>;

  constructor(names: readonly Endpoint[], options: DnsOptions) {
    checkOptionNames(options, OPTION_NAMES, "dns");
    checkCallback(options.resolver, "dns.resolver");
    this.refreshMs = checkCount(options.refreshMs ?? 10_000, "dns.refreshMs");
    this.#resolver = options.resolver ?? systemResolver;
    this.#answers = new Map(names.map((name) => [name, []]));
  }

  /** Looks every name up. One that fails keeps its last answer, so an outage of DNS takes no replica away. */
  async lookUp(): Promise<{ endpoints: Endpoint[]; failure: InferenceError | undefined }> {
    let failure: InferenceError | undefined;
    const lookUpOne = async (name: Endpoint): Promise<void> => {
      try {
        const answers = await this.#ask(name.host);
        if (answers.length === 0) throw new Error("it has no addresses");
        this.#answers.set(
          name,
          answers.map((answer) => resolvedEndpoint(name, answer)),
        );
      } catch (cause) {
        const details = `cannot resolve ${quote(name.host)}: ${messageOf(cause)}`;
        failure = new InferenceError("UNAVAILABLE", details, { cause, delivery: "not-run" });
      }
    };
    await Promise.all([...this.#answers.keys()].map(lookUpOne));
    return { endpoints: [...this.#answers.values()].flat(), failure };
  }

  /** A resolver that never answers must not stop all later refreshes. */
  #ask(hostname: string): Promise<readonly string[]> {
    let timer: NodeJS.Timeout;
    return new Promise<readonly string[]>((resolve, reject) => {
      timer = unrefTimer(setTimeout(reject, LOOKUP_TIMEOUT_MS, new Error("the resolver did not answer")));
      Promise.resolve(this.#resolver(hostname)).then(resolve, reject);
    }).finally(() => clearTimeout(timer));
  }
}

async function systemResolver(hostname: string): Promise<string[]> {
  const answers = await lookUp(hostname);
  // A server with an address of each family is still one server.
  const ipv4 = answers.filter(({ family }) => family === 4);
  return (ipv4.length > 0 ? ipv4 : answers).map(({ address }) => address);
}
