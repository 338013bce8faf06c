"""Chooses a vocabulary's chat template. Rendering is in `rendering`."""

from dataclasses import replace
from pathlib import Path

from llamake.errors import LlamakeError
from llamake.tokenizer.vocabulary import Vocabulary

MAX_TEMPLATE_BYTES = 1 << 20

# For formats without roles: splits off the system message and checks the order of the rest.
_TURNS = r"""
{%- set has_system = messages[0]['role'] == 'system' -%}
{%- set turns = messages[1:] if has_system else messages -%}
{%- for turn in turns -%}
  {%- if turn['role'] != ('user' if loop.index0 % 2 == 0 else 'assistant') -%}
    {{- raise_exception('after any system message, roles must alternate user, assistant') -}}
  {%- endif -%}
{%- endfor -%}
"""

_LLAMA2 = r"""
{%- for turn in turns -%}
  {%- if turn['role'] == 'assistant' -%}
    {{- ' ' + (turn['content'] | trim) + ' ' + eos_token -}}
  {%- else -%}
    {%- set text = turn['content'] -%}
    {%- if loop.first and has_system -%}
      {%- set text = '<<SYS>>\n' + messages[0]['content'] + '\n<</SYS>>\n\n' + text -%}
    {%- endif -%}
    {{- bos_token + '[INST] ' + (text | trim) + ' [/INST]' -}}
  {%- endif -%}
{%- endfor -%}
"""

_MISTRAL = r"""
{{- bos_token -}}
{%- for turn in turns -%}
  {%- if turn['role'] == 'assistant' -%}
    {{- ' ' + turn['content'] + eos_token -}}
  {%- else -%}
    {%- set system = messages[0]['content'] + '\n\n' if has_system and loop.first else '' -%}
    {{- '[INST] ' + system + turn['content'] + ' [/INST]' -}}
  {%- endif -%}
{%- endfor -%}
"""

# [INST] and [/INST] are control tokens here, and the system message joins the last user text.
_MISTRAL_V3 = r"""
{{- bos_token -}}
{%- for turn in turns -%}
  {%- if turn['role'] == 'assistant' -%}
    {{- turn['content'] + eos_token -}}
  {%- else -%}
    {%- set system = messages[0]['content'] + '\n\n' if has_system and loop.last else '' -%}
    {{- '[INST]' + system + turn['content'] + '[/INST]' -}}
  {%- endif -%}
{%- endfor -%}
"""

_LLAMA3 = r"""
{{- bos_token -}}
{%- for turn in messages -%}
  {{- '<|start_header_id|>' + turn['role'] + '<|end_header_id|>\n\n' -}}
  {{- (turn['content'] | trim) + '<|eot_id|>' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|start_header_id|>assistant<|end_header_id|>\n\n' -}}
{%- endif -%}
"""

_CHATML = r"""
{%- for turn in messages -%}
  {{- '<|im_start|>' + turn['role'] + '\n' + turn['content'] + '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n' -}}
{%- endif -%}
"""

_ZEPHYR = r"""
{%- for turn in messages -%}
  {{- '<|' + turn['role'] + '|>\n' + turn['content'] + eos_token + '\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|assistant|>\n' -}}
{%- endif -%}
"""

KNOWN_TEMPLATES = {
    name: template.strip()
    for name, template in {
        "llama2": _TURNS + _LLAMA2,
        "codellama": _TURNS + _LLAMA2,
        "llama3": _LLAMA3,
        "mistral": _TURNS + _MISTRAL,
        "mistral-v3": _TURNS + _MISTRAL_V3,
        "chatml": _CHATML,
        "zephyr": _ZEPHYR,
    }.items()
}
_TEMPLATE_BY_MARKER = {
    "<|start_header_id|>": "llama3",
    "<|im_start|>": "chatml",
    "[INST]": "mistral-v3",
}


def family_template(vocabulary: Vocabulary) -> str | None:
    """The name of the template that instruct models with this vocabulary usually follow."""
    for marker, name in _TEMPLATE_BY_MARKER.items():
        if marker in vocabulary.marker_ids:
            return name
    if vocabulary.byte_level or "<step>" in vocabulary.pieces:  # Code Llama 70B has its own format
        return None
    return "llama2"


def resolve_template(vocabulary: Vocabulary, chat: str | None, named_instruct: bool) -> Vocabulary:
    """Applies the `chat` setting: "none", a known template's name, or a Jinja file's path.

    Without one, the checkpoint's own template stays; an instruct model with none gets its family's.
    """
    if chat is None and named_instruct and vocabulary.chat_template is None:
        chat = family_template(vocabulary)
    if chat is None:
        return vocabulary
    if chat == "none":
        return replace(vocabulary, chat_template=None)
    if chat in KNOWN_TEMPLATES:
        # The makers' own code encodes each stretch between control tokens as a text of its own.
        return replace(
            vocabulary,
            chat_template=KNOWN_TEMPLATES[chat],
            chat_space_prefix="never" if vocabulary.space_prefix == "never" else "always",
        )
    path = Path(chat).expanduser()
    if not path.is_file():
        raise LlamakeError(
            f"chat: {chat!r} is neither a file nor a known template. "
            f"Use none, {', '.join(KNOWN_TEMPLATES)}, or the path of a Jinja file."
        )
    return replace(vocabulary, chat_template=read_template(path))


def read_template(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEMPLATE_BYTES:
            raise LlamakeError(f"{path}: is over 1 MB, too large for a chat template. Check it.")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise LlamakeError(
            f"{path}: cannot read this chat template ({error}). Save it as readable UTF-8 text."
        ) from None
