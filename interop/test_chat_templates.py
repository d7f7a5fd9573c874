"""Conversations get the ids of apply_chat_template, and the loss covers the answers."""

import json
from datetime import datetime
from itertools import groupby
from typing import Any
from unittest import mock

from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import chat_template_utils

from harness import HERE, Case

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Höhe <m>", "parameters": {}}}]
PIECES = [
    "The ferry",
    " leaves",
    "\n",
    "\n\n",
    "  ",
    "it's",
    "naïve",
    "日本語",
    "🙂",
    "'",
    '"',
    "\\",
    "<",
    "{{ x }}",
]

# It moves the system message, keeps only the last turn's reasoning, and does not end turns with eos_token.
TEMPLATE = """
{%- macro turn(speaker) %}<|im_start|>{{ speaker | capitalize }}:
{% endmacro %}
{%- set rules = messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join %}
{%- set last = namespace(question=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index %}{% endif %}{% endfor %}
{%- for m in messages %}
  {% if m.role == 'system' %}{% continue %}{% endif %}
  {{- turn(m.role) }}
  {%- if loop.index == last.question %}{{ rules }}{{ tools | tojson(indent=1) if tools }}{% endif %}
  {{- m.content if loop.last else m.content.split('</think>')[-1] }}
  {%- for call in m.tool_calls %}({{ call.function | tojson }}){% endfor %}<|endoftext|>
{% endfor %}
{{- turn('assistant') if add_generation_prompt }}"""


class ChatTemplates(Case):
    def tokenize(self, source: object, records: list[Any]) -> list[dict[str, list[int]]]:
        (self.folder / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return [
            json.loads(line)
            for line in self.dfrun("tokenize", "--from", source, "--data", "in.jsonl").split("\n")[:-1]
        ]

    def conversation(self, fewest_pieces: int = 0) -> list[dict[str, Any]]:
        roles = ["system"] * int(self.random.integers(2)) + ["user", "assistant"] * int(
            self.random.integers(1, 25)
        )
        contents = (
            "".join(self.random.choice(PIECES, self.random.integers(fewest_pieces, 5))) for _ in roles
        )
        return [{"role": role, "content": content} for role, content in zip(roles, contents, strict=True)]

    def compare(
        self, source: object, tokenizer: PreTrainedTokenizerBase, records: list[dict[str, Any]]
    ) -> list[list[str]]:
        """Gives the text of each record's runs of trained tokens."""
        runs = []
        for record, got in zip(records, self.tokenize(source, records), strict=True):
            expected = tokenizer.apply_chat_template(
                record["messages"], tools=record.get("tools"), return_dict=False
            )
            self.assertEqual(got["ids"], expected)
            groups = groupby(zip(got["ids"], got["trained"], strict=True), lambda pair: pair[1])
            runs.append(
                [tokenizer.decode([token for token, _ in run]) for is_trained, run in groups if is_trained]
            )
        return runs

    def test_a_published_template(self) -> None:
        records = [{"messages": self.conversation()} for _ in range(100)]
        for record, runs in zip(
            records, self.compare(SMOL, AutoTokenizer.from_pretrained(SMOL), records), strict=True
        ):
            answers = [m["content"] + "<|im_end|>" for m in record["messages"] if m["role"] == "assistant"]
            for answer, run in zip(answers, runs, strict=True):
                # The prompt's newline may share a token with white space that starts the answer.
                self.assertIn(run, [answer, "\n" + answer] if answer[0].isspace() else [answer])

    def test_a_template_whose_turns_change(self) -> None:
        tokenizer = AutoTokenizer.from_pretrained(SMOL)
        tokenizer.chat_template = TEMPLATE
        tokenizer.save_pretrained(self.folder / "own")
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "When?"},
            {
                "role": "assistant",
                "content": "<think>Ask.</think>",
                "tool_calls": [{"function": {"name": "tide"}}],
            },
            {"role": "tool", "content": "7"},
            {"role": "assistant", "content": "At seven."},
            {"role": "user", "content": "Sure?"},
            {"role": "assistant", "content": "<think>Hm.</think>Yes."},
        ]
        records: list[dict[str, Any]] = [{"messages": messages, "tools": TOOLS}]
        records += [{"messages": self.conversation(1)} for _ in range(20)]
        expected = ['({"name": "tide"})', "At seven.", "<think>Hm.</think>Yes."]
        self.assertEqual(
            self.compare("own", tokenizer, records)[0], [run + "<|endoftext|>" for run in expected]
        )

    def test_a_bert_without_tokenizer_json(self) -> None:
        source = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        texts = ["".join(self.random.choice([*PIECES, "[SEP]"], 9)) for _ in range(200)]
        got = [answer["ids"] for answer in self.tokenize(source, texts)]
        self.assertEqual(got, AutoTokenizer.from_pretrained(source)(texts).input_ids)

    def test_jinja_confirms_the_cases_of_the_unit_tests(self) -> None:
        lines = (HERE.parent / "tests/text/jinja_cases.jsonl").read_text().split("\n")[:-1]
        variables, *cases = map(json.loads, lines)
        with mock.patch.object(chat_template_utils, "datetime") as clock:
            clock.now.return_value = datetime.fromisoformat("2024-07-26")
            for template, output in cases:
                self.assertEqual(
                    chat_template_utils._compile_jinja_template(template).render(variables), output
                )
