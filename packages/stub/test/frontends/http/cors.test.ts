import { expect, test } from "vitest";
import { restrictApis } from "../../../src/core/restricted-apis.js";
import { INFER, SIMPLE, start, STREAM } from "./support.js";

const origin = "http://localhost:5173";
const ALLOWED = "access-control-allow-origin";
const PREFLIGHT = { origin, "access-control-request-method": "POST", "access-control-request-headers": "api-key" };

test("no page is let in by default", async () => {
  const server = await start();
  const replies = [await server.send(INFER, SIMPLE, { origin }), await server.send(INFER, "", PREFLIGHT, "OPTIONS")];
  expect(replies.map(({ status, headers }) => [status, headers[ALLOWED]])).toEqual([
    [200, undefined],
    [405, undefined],
  ]);
});

test("results, streams and errors can be read by a listed origin, however it was typed, and by no other", async () => {
  const server = await start({}, { corsOrigins: ["https://a.example:443", "HTTP://LocalHost:5173/"] });
  for (const path of [INFER, STREAM, "/v2/models/missing/infer", "/nowhere"]) {
    const body = path === STREAM ? "{}" : SIMPLE;
    const { headers } = await server.send(path, body, { origin });
    expect(headers).toMatchObject({ [ALLOWED]: origin, vary: "origin" });
    expect(headers["access-control-expose-headers"]).toContain("inference-header-content-length");
    for (const other of [`${origin}0`, "http://a.example", "null"]) {
      expect((await server.send(path, body, { origin: other })).headers[ALLOWED]).toBeUndefined();
    }
  }
});

test("a preflight is answered without the header of a restricted API, which a browser never sends on one", async () => {
  const checkAccess = restrictApis("http", [{ apis: ["inference"], key: "api-key", value: "secret" }]);
  const server = await start({}, { corsOrigins: ["*"], checkAccess });
  expect(await server.send(INFER, "", PREFLIGHT, "OPTIONS")).toMatchObject({
    status: 200,
    headers: { [ALLOWED]: "*", "access-control-allow-headers": "api-key" },
  });
  expect((await server.send(INFER, SIMPLE, { origin })).status).toBe(403);
});

test.each(["localhost:5173", `${origin}/app`, "https://*.example", "https://a.example,b.example", "null", ""])(
  "%j is refused as an origin",
  async (text) => {
    await expect(start({}, { corsOrigins: [text] })).rejects.toThrow("is not a CORS origin");
  },
);
