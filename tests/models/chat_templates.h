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

}  // namespace einloom::testing
