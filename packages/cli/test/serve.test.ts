import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { GrpcClient } from "@x/grpc";
import { HttpClient, tensor } from "@x/http";
import { expect, it, onTestFinished, vi } from "vitest";
import { selfSigned } from "../../../tools/certificates.js";
import { constant, failure, inputs, outputs, writeTree, x } from "../../stub/test/server/support.js";
import { run } from "../src/run.js";
import { eventually, spawnServer } from "./serve-support.js";

/** A model that runs until a file called "go" is beside it. */
const WAITING = `
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
export default {
  inputs: ${JSON.stringify(inputs)},
  outputs: ${JSON.stringify(outputs)},
  async execute({ inputs }, { modelDirectory }) {
    writeFileSync(modelDirectory + "/started", "");
    while (!existsSync(modelDirectory + "/go")) await setTimeout(10);
    return { Y: inputs.X };
  },
};`;

function launch(...args: string[]) {
  const server = spawnServer(args);
  onTestFinished(() => void server.child.kill("SIGKILL"));
  return server;
}

it("on SIGTERM it is not ready at once, finishes the calls in flight and exits 0", async () => {
  const repository = writeTree({ "m/1/model.mjs": WAITING });
  const { child, output, exit, addresses } = launch(`--model-repository=${repository}`);
  const { http, grpc } = await addresses();
  await using httpClient = new HttpClient(http);
  await using grpcClient = new GrpcClient(grpc);
  const call = grpcClient.infer("m", x(3));
  await eventually(() => expect(existsSync(join(repository, "m", "started"))).toBe(true));
  child.kill("SIGTERM");
  await eventually(() => expect(output.stderr).toContain("Server is stopping"));
  child.kill("SIGINT");
  expect([await httpClient.isServerReady(), await grpcClient.isServerReady()]).toEqual([false, false]);
  writeTree({ "m/go": "" }, repository);
  expect((await call).outputs).toEqual({ Y: x(3).X });
  expect(await exit).toBe(0);
});

it("exits 1 when a call outlasts the exit timeout", async () => {
  const repository = writeTree({ "m/1/model.mjs": WAITING });
  const { child, output, exit, addresses } = launch(repository, "--exit-timeout-secs=0");
  await using client = new HttpClient((await addresses()).http);
  const call = failure(client.infer("m", x(3)));
  await eventually(() => expect(existsSync(join(repository, "m", "started"))).toBe(true));
  child.kill("SIGINT");
  expect((await call).code).toBe("UNAVAILABLE");
  expect(await exit).toBe(1);
  expect(output.stderr).toContain("Exit timeout expired");
});

it("takes tritonserver's flags in their spellings, and prints its models and addresses", async () => {
  const repository = writeTree({
    "m/1/model.mjs": constant(7),
    "m/config.pbtxt": "response_cache { enable: true }",
    "broken/1/model.mjs": "export default {};",
    "py/1/model.py": "",
    "spare/1/": "",
  });
  const trace = join(writeTree({}), "trace.json");
  const flags = `
    --model-control-mode=EXPLICIT --load-model=m --load-model py --load-model=broken
    --exit-on-error OFF --strict-readiness=0 --allow-client-shm --id=mine --log-format=ISO8601
    --cache-config=local,size=100000 --metrics-config summary_latencies=true --http-max-input-size=1000
    --trace-config=level=TIMESTAMPS --trace-rate=1 --max-rank=3
    --cuda-memory-pool-byte-size 0:1000 --allow-gpu-metrics=true --backend-config=python,shm-default-byte-size=1`;
  const paths = ["--model-repo", repository, "--trace-config", `triton,file=${trace}`];
  const { child, output, exit, addresses } = launch(...paths, ...flags.trim().split(/\s+/));
  const { http, metrics } = await addresses();
  expect(output.stdout).toMatch(
    /^broken +1 +UNAVAILABLE: .*model\.mjs:1: .*\nm +1 +READY\npy +1 +UNAVAILABLE: .*'python'.*\nspare +not loaded$/m,
  );
  await using client = new HttpClient(http);
  expect([(await client.getServerMetadata()).name, await client.isServerReady()]).toEqual(["mine", true]);
  await client.unregisterSystemSharedMemory({ all: true });
  for (let call = 0; call < 2; call++) await client.infer("m", x(1));
  const text = await (await fetch(`http://${metrics}/metrics`)).text();
  expect(text).toContain('nv_cache_num_hits_per_model{model="m",version="1"} 1');
  expect(text).toContain("nv_inference_request_summary_us");
  await expect(client.infer("m", x(1), { parameters: { long: "a".repeat(1000) } })).rejects.toThrow(
    "limit of 1000 bytes",
  );
  await expect(client.infer("m", { X: tensor([[[[1]]]], { datatype: "INT32" }) })).rejects.toThrow("maxRank");
  child.kill("SIGINT");
  expect(await exit).toBe(0);
  expect(JSON.parse(readFileSync(trace, "utf8"))).toContainEqual({ id: 2, model_name: "m", model_version: 1 });
  expect(output.stderr).toMatch(new RegExp(`Z I \\d+ xinfer\\] Started HTTPService at ${http}`));
  expect(output.stderr.match(/^warning: .*/gm)).toEqual([
    expect.stringContaining(
      "--cuda-memory-pool-byte-size, --allow-gpu-metrics, --backend-config=python,shm-default-byte-size",
    ),
  ]);
});

it("serves mutual TLS on both ports", async () => {
  const [own, peer] = [selfSigned(), selfSigned("client")];
  const folder = writeTree({ cert: own.cert, key: own.key, root: peer.cert });
  const flags = ["http", "grpc"].flatMap((side) => [
    `--${side}-use-ssl-mutual=true`,
    `--${side}-server-cert=${folder}/cert`,
    `--${side}-server-key=${folder}/key`,
    `--${side}-root-cert=${folder}/root`,
  ]);
  const { http, grpc } = await launch(writeTree({}), ...flags).addresses();
  for (const [Client, address] of [
    [HttpClient, http],
    [GrpcClient, grpc],
  ] as const) {
    await using known = new Client(address, { tls: { ca: own.cert, ...peer, servername: "localhost" } });
    await using stranger = new Client(address, { tls: { ca: own.cert, servername: "localhost" }, retry: false });
    expect(await known.isServerLive()).toBe(true);
    expect((await failure(stranger.isServerLive())).code).toBe("UNAVAILABLE");
  }
});

it("exits 1, with no stack trace, for a port in use or a model that does not load", async () => {
  const taken = createServer().listen(0, "127.0.0.1");
  await once(taken, "listening");
  onTestFinished(() => void taken.close());
  const { port } = taken.address() as AddressInfo;
  const busy = launch(writeTree({}), `--grpc-port=${port}`);
  const broken = launch(writeTree({ "m/config.pbtxt": "\nmax_batchsize: 8" }));
  expect([await busy.exit, await broken.exit]).toEqual([1, 1]);
  expect(busy.output.stderr).toContain(`error: the gRPC port ${port} on 127.0.0.1 is already in use`);
  expect(broken.output.stderr).toMatch(/error: failed to load all models:\n.*config\.pbtxt:2: /);
  expect(busy.output.stderr + broken.output.stderr).not.toMatch(/^\s+at /m);
});

it("prints nothing but JSON with --log-format=json, whether or not it starts", async () => {
  const flags = ["--log-format=json", "--http-thread-count=4"];
  const good = launch(writeTree({ "m/1/model.mjs": constant(1) }), ...flags);
  const broken = launch(writeTree({ "m/config.pbtxt": "max_batchsize: 8" }), ...flags);
  await eventually(() => expect(good.output.stderr).toContain("Started Metrics Service"));
  good.child.kill("SIGTERM");
  expect([await good.exit, await broken.exit]).toEqual([0, 1]);
  const levels = [good, broken].map(({ output: { stdout, stderr } }) => [
    ...new Set(
      (stdout + stderr)
        .trimEnd()
        .split("\n")
        .map((line) => (JSON.parse(line) as { level: string }).level),
    ),
  ]);
  expect(levels).toEqual([
    ["warn", "info"],
    ["warn", "error"],
  ]);
});

it.each([
  [[], "--model-repository must be specified"],
  [["models", "--http-prot=1"], "Did you mean --http-port?"],
  [["models", "--http-port=70000"], "Use a whole number from 0 to 65535"],
  [["models", "--allow-http=maybe"], "Use true or false"],
  [["models", "--allow-http=0", "--allow-grpc=0"], "at least one of"],
  [["models", "--cache-config=redis,host=a"], "The only cache is local"],
  [["models", "--trace-config=levle=OFF"], "Its settings are level"],
  [["models", "--grpc-use-ssl=1"], "TLS needs --grpc-server-cert"],
  [["models", "--http-restricted-api=health"], "--http-restricted-api must be <apis>:<key>=<value>"],
  [["models", "--grpc-restricted-protocol=helth:a=b"], "unknown restricted protocol 'helth'; did you mean"],
])("refuses the command line %j", async (args, phrase) => {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  expect(await run(["serve", ...args])).toBe(1);
  expect(write.mock.calls.join()).toContain(phrase);
});
