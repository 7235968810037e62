import { beforeEach, expect, test, vi } from "vitest";
import { selfSigned } from "../../../tools/certificates.js";
import { portOf } from "../../../tools/ports.js";
import { proxyFor } from "../src/channels/proxy.js";
import { failure, first, ints, onEachChannel, startServer } from "./support.js";
import { httpProxy } from "./tcp-proxy.js";

beforeEach(() => {
  for (const name of ["grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"]) vi.stubEnv(name, "");
  return () => void vi.unstubAllEnvs();
});

test.each([
  ["", "triton.test", undefined, true],
  ["", "127.0.0.1", undefined, false],
  ["other.test, Triton.test", "triton.test", undefined, false],
  [".test", "192.0.2.7", "triton.test", false],
  ["other.test,", "192.0.2.7", "triton.test", true],
  ["192.0.2.0/24", "192.0.2.7", "triton.test", false],
  ["192.0.2.0/30", "192.0.2.7", undefined, true],
  ["*", "triton.test", undefined, false],
])("with no_proxy=%s, whether %s (found as %s) is proxied: %s", (exempt, host, hostname, isProxied) => {
  vi.stubEnv("https_proxy", "http://proxy.test:3128");
  vi.stubEnv("no_proxy", exempt);
  expect(proxyFor({ host, hostname, port: 1, secure: false, prefix: "", address: "" }) !== undefined).toBe(isProxied);
});

onEachChannel((connect) => {
  test.each([false, true])(
    "calls go through the environment's proxy, with its credentials (TLS: %s)",
    async (secure) => {
      const identity = secure ? selfSigned("inference.test") : undefined;
      const proxy = await httpProxy((await startServer({ tls: identity })).address);
      vi.stubEnv("https_proxy", `http://me:p%40ss@${proxy.address}`);
      const client = connect("inference.test:8001", identity && { tls: { ca: identity.cert } });
      expect(first(await client.infer("echo", ints(1)))).toBe(1);
      expect(proxy.requests.map(({ url, headers }) => [url, headers["proxy-authorization"]])).toEqual([
        ["inference.test:8001", `Basic ${btoa("me:p@ss")}`],
      ]);
    },
  );

  test("no_proxy exempts a dns:/// address by its name, and a refusal is reported as the proxy's", async () => {
    const { address } = await startServer();
    const proxy = await httpProxy();
    vi.stubEnv("https_proxy", `http://me:secret@${proxy.address}`);
    // It reaches this machine's loopback, without being spelled as an address that is never proxied.
    const options = { dns: { resolver: () => Promise.resolve(["0.0.0.0"]) }, retry: false } as const;
    const infer = () => connect(`dns:///inference.test:${portOf(address)}`, options).infer("echo", ints(1));

    vi.stubEnv("no_proxy", "inference.test");
    expect([first(await infer()), proxy.requests.length]).toEqual([1, 0]);

    vi.stubEnv("no_proxy", "other.test");
    const { message, delivery } = await failure(infer());
    expect(message).toMatch(new RegExp(`^UNAVAILABLE: .*the proxy at ${proxy.address} refused.*no_proxy`));
    expect([delivery, /secret|undefined/.test(message)]).toEqual(["not-run", false]);
  });
});
