/** A small chat template with ChatML's turns and Hermes's tool calls, so that a test needs no tokenizer. */
export const STAND_IN_TEMPLATE: string = [
  "{% if tools %}<|im_start|>system\nYou can call these tools: {{ tools | tojson }}<|im_end|>\n{% endif %}",
  "{% for message in messages %}<|im_start|>{{ message.role }}\n",
  "{% if message.content is string %}{{ message.content }}{% else %}",
  "{% for part in message.content %}{{ '<|image|>' if part.type == 'image' else part.text }}{% endfor %}",
  "{% endif %}",
  "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}",
  "<|im_end|>\n{% endfor %}",
  "<|im_start|>assistant{{ '\\n' }}",
].join("");
