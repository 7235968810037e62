import { type Fetch, HttpClient, InferenceError } from "@x/http";

const SIZE_HEADER = "inference-header-content-length";
const BINARY_TYPE = "application/vnd.sagemaker-triton.binary+json;json-header-size=";

/** A client for the model behind a SageMaker endpoint. `signedFetch` must sign its requests with AWS Signature 4. */
export function sageMakerClient(endpointUrl: string, signedFetch: Fetch): HttpClient {
  return new HttpClient(endpointUrl, {
    binaryData: true,
    async fetch(url, init) {
      if (!new URL(url).pathname.endsWith("/infer")) {
        throw new InferenceError("UNIMPLEMENTED", "a SageMaker endpoint offers only infer", { delivery: "answered" });
      }
      const { [SIZE_HEADER]: size, ...headers } = init.headers;
      if (size) headers["content-type"] = BINARY_TYPE + size;
      const reply = await signedFetch(`${endpointUrl}/invocations`, { ...init, headers });

      if (reply.status === 424) {
        // SageMaker wraps the container's error in one of its own.
        const error = (await reply.json()) as {
          Message: string;
          OriginalMessage?: string;
          OriginalStatusCode?: number;
        };
        return new Response(error.OriginalMessage ?? error.Message, { status: error.OriginalStatusCode || 424 });
      }
      const result = new Response(reply.body, reply);
      const type = reply.headers.get("content-type");
      if (type?.startsWith(BINARY_TYPE)) result.headers.set(SIZE_HEADER, type.slice(BINARY_TYPE.length));
      return result;
    },
  });
}
