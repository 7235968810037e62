import { HttpClient } from "@x/http";

const SIZE_HEADER = "inference-header-content-length";
const BINARY_TYPE = "application/vnd.vertex-ai-triton.binary+json;json-header-size=";

/** A client for the Triton behind a Vertex AI endpoint. `accessToken` is asked before each attempt. */
export function vertexAiClient(endpointUrl: string, accessToken: () => Promise<string>): HttpClient {
  return new HttpClient(new URL(endpointUrl).origin, {
    binaryData: true,
    headers: async () => ({ authorization: `Bearer ${await accessToken()}` }),
    fetch(url, init) {
      // There is one route, which takes only POST. A header tells Triton which of its own routes is meant.
      const { [SIZE_HEADER]: size, ...headers } = init.headers;
      headers["x-vertex-ai-triton-redirect"] = new URL(url).pathname.slice(1);
      if (size) headers["content-type"] = BINARY_TYPE + size;
      return fetch(`${endpointUrl}:rawPredict`, { ...init, method: "POST", headers });
    },
  });
}
