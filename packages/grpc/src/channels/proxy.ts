import { BlockList, isIPv4 } from "node:net";
import type { Endpoint } from "@x/client";

const LOOPBACK = /^(localhost|127\.[\d.]+|::1)$/;

/**
 * The HTTP proxy that the environment names for a server, by the rules of grpc-js, which both channels follow. A server
 * that was found by name is exempt if that name is, or its address.
 */
export function proxyFor({ host, hostname = host }: Endpoint): URL | undefined {
  const { grpc_proxy, https_proxy, http_proxy, no_grpc_proxy, no_proxy } = process.env;
  const named = grpc_proxy || https_proxy || http_proxy;
  // A proxy would reach its own loopback, not ours.
  if (!named || !URL.canParse(named) || LOOPBACK.test(host)) return undefined;
  const exemptions = (no_grpc_proxy || no_proxy)?.split(",").map((entry) => entry.trim().toLowerCase()) ?? [];
  if (exemptions.some((entry) => exempts(entry, hostname) || exempts(entry, host))) return undefined;
  const proxy = new URL(named);
  return proxy.protocol === "http:" ? proxy : undefined;
}

/** Why a connection failed at a proxy. The proxy's credentials are left out. */
export function proxyFailure(proxy: URL, problem: string): string {
  return `the proxy at ${proxy.host} ${problem}; to connect directly, add the server to no_proxy`;
}

function exempts(entry: string, host: string): boolean {
  const [, network = "", bits] = /^([\d.]+)\/(\d+)$/.exec(entry) ?? [];
  if (!isIPv4(network) || Number(bits) > 32) return entry === "*" || (entry !== "" && host.endsWith(entry));
  const range = new BlockList();
  range.addSubnet(network, Number(bits));
  return isIPv4(host) && range.check(host);
}
