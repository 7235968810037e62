import type {
  LanguageModelV3CallOptions,
  LanguageModelV3FilePart,
  LanguageModelV3Message,
  LanguageModelV3ToolResultPart,
} from "@ai-sdk/provider";
import { invalidArgument, isRecord } from "@x/protocol/internal";
import type {
  ChatRequest,
  GenerationSettings,
  ImagePart,
  JsonSchema,
  Message,
  Tool,
  ToolCall,
} from "../language/types.js";
import { providerOptionsOf } from "./options.js";

/** A call of the SDK as a chat request. */
export function chatRequestOf(options: LanguageModelV3CallOptions): ChatRequest {
  const { responseFormat: format, toolChoice: choice } = options;
  const tools = options.tools?.length ? options.tools.map(toolOf) : undefined;
  return {
    messages: options.prompt.flatMap(messagesOf),
    tools,
    toolChoice: tools && (choice?.type === "tool" ? { name: choice.toolName } : choice?.type),
    maxTokens: options.maxOutputTokens,
    temperature: options.temperature,
    topP: options.topP,
    topK: options.topK,
    seed: options.seed,
    stop: options.stopSequences,
    presencePenalty: options.presencePenalty,
    frequencyPenalty: options.frequencyPenalty,
    jsonSchema: format?.type === "json" ? ((format.schema as JsonSchema | undefined) ?? { type: "object" }) : undefined,
    ...providerOptionsOf<GenerationSettings>(options, ["repetitionPenalty", "logprobs", "lora", "extra"]),
  };
}

function toolOf(tool: NonNullable<LanguageModelV3CallOptions["tools"]>[number]): Tool {
  if (tool.type !== "function") unsupported(`another provider's tool, ${tool.id}`, "define it with tool()");
  return { name: tool.name, description: tool.description, parameters: tool.inputSchema as JsonSchema };
}

function messagesOf(message: LanguageModelV3Message): Message[] {
  switch (message.role) {
    case "system":
      return [{ role: "system", content: message.content }];
    case "user": {
      const content = message.content.map((part) =>
        part.type === "text" ? { type: part.type, text: part.text } : imageOf(part),
      );
      return [{ role: "user", content }];
    }
    case "assistant": {
      let content = "";
      const toolCalls: ToolCall[] = [];
      // Earlier reasoning is left out, as chat templates do.
      for (const part of message.content) {
        if (part.type === "text") content += part.text;
        else if (part.type === "tool-call")
          toolCalls.push({
            id: part.toolCallId,
            name: part.toolName,
            arguments: isRecord(part.input) ? part.input : {},
          });
        else if (part.type !== "reasoning")
          unsupported(`a ${part.type} part in an assistant's message`, "leave it out");
      }
      return [{ role: "assistant", content, toolCalls: toolCalls.length > 0 ? toolCalls : undefined }];
    }
    case "tool":
      return message.content
        .filter((part) => part.type === "tool-result")
        .map((part) => ({ role: "tool", toolCallId: part.toolCallId, content: resultText(part) }));
  }
}

function imageOf({ mediaType, data }: LanguageModelV3FilePart): ImagePart {
  if (!mediaType.startsWith("image/")) unsupported(`a file of type ${mediaType}`, "send text or an image");
  return { type: "image", image: data };
}

function resultText({ output }: LanguageModelV3ToolResultPart): string {
  switch (output.type) {
    case "text":
    case "error-text":
      return output.value;
    case "json":
    case "error-json":
      return JSON.stringify(output.value);
    case "execution-denied":
      return output.reason ?? "The user did not allow this call.";
    case "content":
      return output.value
        .map((part) => (part.type === "text" ? part.text : unsupported(`${part.type} in a tool's result`, "give text")))
        .join("\n");
  }
}

function unsupported(functionality: string, advice: string): never {
  throw invalidArgument(`this provider cannot take ${functionality}; ${advice}`);
}
