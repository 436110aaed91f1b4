// Chat templates with the habits of the common families.
#pragma once

namespace einloom::testing {

/// As SmolLM2 and Qwen 2: a default system prompt, and a line end after each turn.
inline constexpr const char* chatml_template = R"(
{%- if messages[0].role != 'system' %}
<|im_start|>system
Be brief.<|im_end|>
{% endif %}
{% for message in messages %}
  {{- '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' -}}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

/// As Qwen 3: only the last message keeps its reasoning.
inline constexpr const char* reasoning_template = R"(
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' }}
  {%- if message.role == 'assistant' and loop.last %}
    {{- '<think>' + message.reasoning_content | default('') + '</think>' }}
  {%- endif %}
  {{- message.content.split('</think>')[-1] + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
  {%- if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}
{%- endif %})";

/// As Llama 3: BOS, the date, and trimmed messages.
inline constexpr const char* header_template = R"(
{%- if date_string is not defined %}{% set date_string = 'some day' %}{% endif %}
{{- bos_token + 'Today is ' + date_string + ', in ' + strftime_now('%Y') + '.' }}
{%- for message in messages %}
  {{- '<|start_header_id|>' + message.role + '<|end_header_id|>\n\n' }}
  {{- message.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %})";

/// As Mistral 0.3: the system prompt goes into the last message, if that is the user's.
inline constexpr const char* moving_system_template = R"(
{{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'user' %}
    {{- '[INST] ' }}
    {%- if loop.last and messages[0].role == 'system' %}{{ messages[0].content + '\n\n' }}{% endif %}
    {{- message.content + '[/INST]' }}
  {%- elif message.role == 'assistant' %}
    {{- ' ' + message.content + eos_token }}
  {%- endif %}
{%- endfor %})";

/// As Mistral 0.1: no system role.
inline constexpr const char* alternating_template = R"(
{{- bos_token }}
{%- for message in messages %}
  {%- if (message.role == 'user') != (loop.index0 is even) %}{{ raise_exception('Roles must alternate') }}{% endif %}
  {%- if message.role == 'user' %}{{ '[INST] ' + message.content + ' [/INST]' }}
  {%- else %}{{ message.content + eos_token }}{% endif %}
{%- endfor %})";

/// As R1's distills: the prompt opens the reasoning, and no message shows any.
inline constexpr const char* opening_template = R"(
{%- for message in messages %}
  {%- set content = message.content %}
  {%- if message.role == 'assistant' %}{% set content = content.split('</think>')[-1] %}{% endif %}
  {{- '<|im_start|>' + message.role + '\n' + content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}{% endif %})";

/// The prompt opens the reasoning, in tags that show only when thinking is switched off.
inline constexpr const char* switching_template = R"(
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n<muse>' }}{% if not enable_thinking %}</muse>{% endif %}
{%- endif %})";

/// As Phi-3.5: a second token that stops generation follows the last turn.
inline constexpr const char* twice_ending_template = R"(
{%- for message in messages %}{{ message.role + ':\n' + message.content + '<|eot_id|>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ 'assistant:\n' }}{% else %}{{ eos_token }}{% endif %})";

/// As CodeLlama-70B: the next header is always written, and differs from that of a past turn.
inline constexpr const char* always_asking_template = R"(
{%- for message in messages %}{{ 'From ' + message.role + ':\n' + message.content + ' <next> ' }}{% endfor %}
{{- 'From assistant to user:\n' }})";

/// As GLM: a turn has no end of its own, and the next one's first token stops generation.
inline constexpr const char* unending_template = R"(
{%- for message in messages %}
  {{- ('<|im_start|>' if message.role == 'assistant' else '<|eot_id|>') + message.content }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>{% endif %})";

/// As Mistral 0.3: a space stands between a control token and the answer.
inline constexpr const char* spacing_template = R"(
{%- for message in messages %}
  {%- if message.role == 'assistant' %}{{ ' ' + message.content + eos_token }}
  {%- else %}{{ '[INST]' + message.content + '<|end_header_id|>' }}{% endif %}
{%- endfor %})";

/// As Hermes and Qwen 2.5: each call is a JSON object between markers.
inline constexpr const char* json_calls_template = R"(
{%- for tool in tools %}{{ 'Tool: ' + tool | tojson + '\n' }}{% endfor %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content }}
  {%- for call in message.tool_calls %}
    {{- '<use>{"name": "' + call.function.name + '", "arguments": ' }}
    {{- call.function.arguments | tojson + '}</use>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

/// As Qwen3-Coder: each argument is between markers, and printed as Python would.
inline constexpr const char* tagged_calls_template = R"(
{%- if tools %}{{ tools | tojson(indent=1) }}{% endif %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content }}
  {%- for call in message.tool_calls %}
    {{- '<use>\n<tool=' + call.function.name + '>\n' }}
    {%- for key, value in call.function.arguments | items %}
      {{- '<key=' + key + '>\n' + value | string + '\n</key>\n' }}
    {%- endfor %}
    {{- '</tool>\n</use>' }}
  {%- endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})";

/// As Llama 3.1: a message is either text or one bare JSON call.
inline constexpr const char* bare_call_template = R"(
{%- if tools %}{{ tools | map(attribute='function') | list | tojson }}{% endif %}
{%- for message in messages %}
  {{- '<|start_header_id|>' + message.role + '\n' }}
  {%- if message.tool_calls %}
    {%- set call = message.tool_calls[0].function %}
    {{- {'name': call.name, 'parameters': call.arguments} | tojson }}
  {%- else %}{{ message.content }}{% endif %}
  {{- '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant\n' }}{% endif %})";

/// As Mistral Nemo: an array of calls, whose ids must have nine characters.
inline constexpr const char* call_ids_template = R"(
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for message in messages %}
  {%- if message.role == 'tool' %}{{ '[RESULT ' + message.tool_call_id + ']' + message.content }}
  {%- elif message.tool_calls %}
    {{- '[USE][' }}
    {%- for call in message.tool_calls %}
      {%- if call.id | length != 9 %}{{ raise_exception('Bad id') }}{% endif %}
      {{- (call.function | tojson)[:-1] + ', "id": "' + call.id + '"}' + ('' if loop.last else ', ') }}
    {%- endfor %}
    {{- ']' + eos_token }}
  {%- elif message.role == 'assistant' %}{{ message.content + eos_token }}
  {%- else %}{{ '[INST]' + message.content + '[/INST]' }}{% endif %}
{%- endfor %})";

}  // namespace einloom::testing
