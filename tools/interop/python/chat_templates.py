"""Renders conversations with real chat templates through `transformers`. Usage: chat_templates.py <job as JSON>

Prints each template's text, and for each conversation its prompt, or null where the template refuses it.
"""

import json
import sys
from importlib.metadata import distribution
from typing import Any

from jinja2 import TemplateError
from mistral_common.integrations.chat_templates.chat_templates import generate_chat_template
from mistral_common.tokens.tokenizers.base import TokenizerVersion
from transformers import AutoTokenizer, PreTrainedTokenizerBase


def template_text(name: str) -> str:
    if not name.startswith("mistral_"):
        return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text(encoding="utf-8")
    return generate_chat_template(
        spm=False,
        tokenizer_version=TokenizerVersion(name.removeprefix("mistral_")),
        image_support=False,
        audio_support=False,
        thinking_support=False,
        default_system_prompt=None,
        plain_thinking_support=False,
        use_special_token_variables=True,
        model_settings_fields=None,
        reasoning_effort_values=None,
        reasoning_effort_default=None,
    )


def render(tokenizer: PreTrainedTokenizerBase, conversation: dict[str, Any], **options: object) -> str | None:
    try:
        return tokenizer.apply_chat_template(
            conversation["messages"], conversation.get("tools"), add_generation_prompt=True, tokenize=False, **options
        )
    except (TemplateError, TypeError):
        return None


def main(job: dict[str, Any]) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(job["tokenizer"])
    templates = {name: template_text(name) for name in job["templates"]}
    conversations = job["conversations"]
    prompts = {
        name: [render(tokenizer, each, chat_template=text, **job["variables"]) for each in conversations]
        for name, text in templates.items()
    }
    own = [render(tokenizer, each) for each in conversations if "tools" not in each]
    return {"templates": templates, "prompts": prompts, "own": own, "ids": [tokenizer.encode(each) for each in own]}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
