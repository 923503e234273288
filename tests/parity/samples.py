"""Texts and templates on which implementations tend to differ."""

import random

AWKWARD_TEXTS = [
    "Hello, world! It's 2,048 o'clock; they'll've gone.",
    " leading and trailing  ",
    "tabs\tand\r\nline\n\n\nbreaks \n ",
    "no\u00a0break\u2003em\u3000wide\u200bzero\u0085next",
    "你好，世界。今天天气很好。",
    "naïve cafe\u0301 Ⅻ ½ ٣٤ ﬁ Å",
    "emoji 👩‍👩‍👧 🇳🇴 🙂🙂",
    "def f(x):\n    return x**2  # 1234567.89\n",
    "<s>special</s> in <unk> text<|im_start|>user <|im_end|> ",
    "a <mask> b<mask>c  <tool>  d word swordfish word\u200d word",
    "\x01\x04\x7f control ▁ marks▁▁",
    "a" * 70 + " " * 40 + "!",
]


def random_texts(count: int) -> list[str]:
    generator = random.Random(0)
    pieces = [text[at : at + size] for text in AWKWARD_TEXTS for size in (1, 3, 12) for at in range(len(text))]
    return ["".join(generator.choices(pieces, k=generator.randint(1, 12))) for _ in range(count)]


CONVERSATION = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": 'Héllo "there", it\'s <b>me</b>'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHi."},
    {"role": "user", "content": "Bye"},
]

TEMPLATES = [
    "{{ '2.5'|float }} {{ 3|float }} {{ ' 1e3 '|float }} {{ 'x'|float }} {{ none|float(1.5) }} {{ true|float }}",
    "{% macro f(a, b=2) %}{{ a }}{{ b }}{{ kwargs }}{% endmacro %}{{ f(1, **{'b': 3, 'c': 4}) }}{{ f(**{'a': 5}) }}",
    "{{ messages[0]|tojson(**{'sort_keys': true}) }}{{ namespace(**messages[0]).role }}",
    "a\n  {% if true %}\n  b\n  {% endif %}\n  c {# note #}\n d\n",
    "a  {%- if true -%}  b  {%+ endif +%}\n  {{- ' c ' -}}  d {#- x -#} e\n  {%+ if 1 %}f{% endif %}",
    "{% for m in messages if m.role != 'system' %}{{ loop.index }}/{{ loop.length }}{{ ',' if not loop.last }}{% endfor %}",
    "{% for m in messages %}{{ loop.previtem.role if not loop.first }}>{{ loop.revindex0 }}{{ loop.nextitem is defined }} {% endfor %}",
    "{% set x = 1 %}{% for i in range(3) %}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}",
    "{% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% set ns.n = ns.n + m.content|length %}{% endfor %}{{ ns.n }}",
    "{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for i in [] %}x{% else %}empty{% endfor %}{% for k, v in messages[0].items() %}{{ k }}={{ v|trim }};{% endfor %}",
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 2 ** 3 }} {{ 1 + 2 * 3 ~ '' if false else 1.5e-7 }} {{ 'ab' * 2 }}",
    "{{ 1 < 2 < 3 }} {{ 'a' in 'cat' }} {{ 'x' not in messages[0] }} {{ none or 'b' }} {{ 0 and 1 }} {{ not 1 == 2 }} {{ 1 == 1.0 }}",
    "{{ messages[1].content[1:4] }}|{{ messages[-1]['content'][-1] }}|{{ 'abcdef'[4:1:-2] }}|{{ [1, 2, 3][5:] }}|{{ messages.0.role }}",
    "{{ messages }} {{ (1,) }} {{ {'a': none, 'b': [true, 2.0], 'c': '\\x01é\\u200b'} }}",
    "{{ messages|tojson }} {{ {'b': {}, 'a': [1, [], {'c': none}]}|tojson(indent=2) }}",
    "{{ {'b': 'é🙂', 'a': 1}|tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{{ messages|selectattr('role', 'equalto', 'user')|map(attribute='content')|join(' & ') }} {{ messages|rejectattr('name')|list|length }}",
    "{{ ['b', '', 'A']|select|map('upper')|sort|list }} {{ [1, 2, 3]|reject('odd')|first }} {{ {'b': 1, 'a': 2}|dictsort }}",
    "{{ missing|default('d') }} {{ ''|default('e', true) }} {{ missing is defined }} {{ tools is none }} {{ '12'|int + 1 }} [{{ missing }}]",
    "{{ messages[2].content.split('</think>')[-1].lstrip('\\n') }}|{{ ' a  b '.split() }}|{{ 'a,b,c'.split(',', 1) }}|{{ 'aXa'.strip('a') }}",
    "{{ 'abc'.startswith(('x', 'a')) }} {{ 'abc'.endswith('b') }} {{ 'aaa'.replace('a', 'b', 2) }} {{ 'éa bc'.title() }} {{ 'uSER'|capitalize }}",
    "{{ messages[0].get('name', 'anon') }} {{ messages[0].keys()|list }} {{ 'x' is string }} {{ messages is mapping }} {{ 6 is divisibleby 3 }}",
    "{% macro show(m, mark='*') %}{{ mark }}{{ m.role }}{% endmacro %}{{ show(messages[0]) }}{{ show(messages[1], mark='#')|upper }}",
    "{% macro f(n) %}{{ n }}{% if n %}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(3) }}",
    "{% set block %} a {{ bos_token }} {% endset %}{{ block|trim }}{% set a, b = 1, 2 %}{{ b }}{% generation %}g{% endgeneration %}",
    "{{ 'a' 'b' }} {{ \"q\\\"\\t\\101\\d\" }} {{ '}}' }} {{ {'a': {'b': 1}}.a.b }} {{ strftime_now is defined }} {{ add_generation_prompt }}",
]
