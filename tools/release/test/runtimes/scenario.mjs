// What a program does on every runtime. It uses nothing but the language and the web's globals, and is given the packages.

async function collect(stream, pick) {
  const values = [];
  for await (const chunk of stream) values.push(pick(chunk));
  return values;
}

const codeOf = (call) =>
  call.then(
    () => "no error",
    (error) => error.code ?? String(error),
  );

/** The model sends one token and then waits, so the token arrives only if the reply is streamed. */
async function cancels(client, how) {
  const controller = new AbortController();
  let id;
  const ending = await codeOf(
    (async () => {
      for await (const chunk of client.generateStream("endless", { text_input: "" }, { signal: controller.signal })) {
        id = chunk.text_output;
        if (how === "break") break;
        controller.abort();
      }
    })(),
  );
  return [ending, (await client.generate("ending", { text_input: id })).text_output];
}

async function movesOneMegabyte({ tensor }, client, options) {
  const data = Float32Array.from({ length: 1 << 18 }, (_, index) => index);
  const { outputs } = await client.infer("doubler", { X: tensor(data) }, options);
  return outputs.Y.data.length === data.length && outputs.Y.data.every((value, index) => value === 2 * index);
}

/** Runs the scenario on a client, closes it, and gives what happened. */
export async function exercise(sdk, client, llm) {
  const isHttp = "HttpClient" in sdk;
  const compressed = (name) => ({ compression: name, ...(isHttp && { responseCompression: name }) });
  const words = () => client.generateStream("words", { text_input: "één 😀 three" });
  const missing = await client.generateStream("missing", {}).toResponse();
  const report = {
    tokens: await collect(words(), (chunk) => chunk.text_output),
    left: await cancels(client, "break"),
    aborted: await cancels(client, "abort"),
    megabyte: await movesOneMegabyte(sdk, client, {}),
    gzip: await movesOneMegabyte(sdk, client, compressed("gzip")),
    deflate: await movesOneMegabyte(sdk, client, compressed("deflate")),
    handle: [...(await (await client.model("doubler")).infer({ X: [3] })).outputs.Y.data],
    config: (await client.getModelConfig("doubler")).input[0].dataType,
    error: await codeOf(client.generate("failing", { text_input: "" })),
    deadline: await codeOf(collect(client.generateStream("endless", { text_input: "" }, { timeoutMs: 50 }), String)),
    response: [missing.status, await (await words().toResponse((chunk) => chunk.text_output)).text()],
  };
  const chatTemplate = "{% for message in messages %}{{ message.content }}{% endfor %}";
  const model = await llm.languageModel(client, "llama", { chatTemplate });
  const messages = [{ role: "user", content: "Hi" }];
  report.chat = (await collect(model.chatStream({ messages }), (chunk) => chunk.text)).join("");
  const vocab = { "[UNK]": 0, qué: 1, tal: 2 };
  const definition = {
    pre_tokenizer: { type: "WhitespaceSplit" },
    model: { type: "WordPiece", unk_token: "[UNK]", vocab },
  };
  const embedder = await llm.embeddingModel(client, "embedder", {
    tokenizer: { files: { "tokenizer.json": definition } },
  });
  const { embeddings, usage } = await embedder.embed(["qué tal"]);
  report.embedding = [[...embeddings[0]], usage.inputTokens];
  await client.close();
  return report;
}
