"""Compares chats with transformers, on templates written in the styles of several families.

In a template here, « and » enclose what should be trained on. transformers gets them as
`generation` blocks, and so computes the expected mask. Baton gets the template without them.
"""

import json
import pathlib
import tempfile
import unittest

import tokenizers
import transformers

from lm.text.chat.chat_testing import ask

EACH = "{% for m in messages %}"
REPLY = "{% if m.role == 'assistant' %}"
CALLS = "{% for c in m.tool_calls %}<call>{{ c | tojson }}</call>{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<start>assistant\n{% endif %}"
NEWLINE = "{{ '\\n' }}"


def turns(reply, other="{{ m.content }}<end>" + NEWLINE, header="<start>{{ m.role }}\n"):
    return EACH + header + REPLY + reply + "{% else %}" + other + "{% endif %}{% endfor %}"


CHATML = turns("«{{ m.content }}" + CALLS + "<end>»" + NEWLINE) + PROMPT
STYLES = {
    "chatml": "{{ bos_token }}{{ tools | tojson if tools }}" + CHATML,
    "trimmed": turns("«{{ m.content | trim }}<end>»" + NEWLINE) + PROMPT,
    "no generation prompt": turns("«{{ m.content }}<end>»" + NEWLINE),
    "constant generation prompt": turns("«{{ m.content }}<end>»" + NEWLINE)
    + "<start>assistant\n\n",
    "inst": turns("« {{ m.content | trim }} </s>»", "<s>[INST] {{ m.content }} [/INST]", ""),
    "system moves to the last question": turns(
        "«{{ m.content }}</s>»",
        "[INST]{{ 'Be brief. ' if loop.revindex <= 2 }}{{ m.content }}[/INST]",
        "",
    ),
    "plain text": turns("«{{ m.content }}\n\n»", "{{ m.content }}\n\n", "{{ m.role }}:\n")
    + "{{ 'assistant:\\n' if add_generation_prompt }}",
    "end token only at the end": turns(
        "«{{ m.content }}\n{{ eos_token if loop.last }}»", "{{ m.content }}\n"
    )
    + PROMPT,
    "end token after the last turn": turns("«{{ m.content }}<end>»" + NEWLINE)
    + PROMPT
    + "{{ eos_token if not add_generation_prompt }}",
    "two tokens end a turn": turns("«{{ m.content }}<end></s>»" + NEWLINE) + PROMPT,
    "the last turn ends differently": turns(
        "«{{ m.content }}{{ eos_token if loop.last else '<end>' }}»", "{{ m.content }}<end>"
    )
    + PROMPT,
    "a call ends differently": turns(
        "«{% if m.tool_calls %}"
        + CALLS
        + "<wait>{% else %}{{ m.content }}<end>{% endif %}»"
        + NEWLINE
    )
    + PROMPT,
    "reasoning only after the last question": "{% set ns = namespace(last=0) %}"
    + EACH
    + "{% if m.role == 'user' %}{% set ns.last = loop.index %}{% endif %}{% endfor %}"
    + turns(
        "«{% if loop.index > ns.last %}<think>{{ m.reasoning }}</think>{% endif %}"
        "{{ m.content.split('</think>')[-1].lstrip() }}" + CALLS + "<end>»" + NEWLINE
    )
    + PROMPT,
    "the prompt opens reasoning": turns(
        "{{ '<think>' if m.content.startswith('<think>') }}"
        "«{{ m.content.removeprefix('<think>') }}<end>»" + NEWLINE
    )
    + PROMPT
    + "{{ '<think>' if add_generation_prompt }}",
    "tools move to the last question, and only a call has a result": "{% set ns = namespace() %}"
    + EACH
    + "{% if m.role == 'user' %}{% set ns.last = loop.index %}{% endif %}{% endfor %}"
    + turns(
        "«{% if m.tool_calls %}" + CALLS + "{% else %} {{ m.content }}{% endif %}</s>»",
        "{{ raise_exception('No call') if m.role == 'tool' and not loop.previtem.tool_calls }}"
        "{{ tools | tojson if loop.index == ns.last }}[INST]{{ m.content }}[/INST]",
        "",
    ),
    "only a turn that another follows is ended": turns(
        "«{{ m.content }}{{ '<end>' if not loop.last }}»", "{{ m.content }}"
    )
    + PROMPT,
    "numbered turns": turns(
        "«{{ m.content }}<end>»", header="<start>{{ loop.index }} {{ m.role }}\n"
    )
    + "{% if add_generation_prompt %}<start>{{ messages | length + 1 }} assistant\n{% endif %}",
}


def chat(*contents):
    roles = ["user", "assistant"]
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents)]


CALL = {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "arguments": {"é": 1}}]}
RESULT = {"role": "tool", "content": "3"}
CHATS = [
    chat("Hi", "Hello"),
    [{"role": "system", "content": "Be kind."}, *chat("Hi", "Hello", "More", "No", "Unanswered")],
    chat("same", "same", "same", "same", "assistant", "assistant"),
    chat("Hi", "", "Well?", "  \n padded \n", "And?", ""),
    chat("{{ 1 + 1 }}{% if %}", "a<end>\n<start>user\nb</s>", "Hi", "<end>"),
    chat("cafe\u0301 e\u0301 😀", "\n日本語 e\u0301", "Why?", "<think>Hm</think> So"),
    [*chat("Add"), CALL, RESULT, {"role": "assistant", "content": "3", "reasoning": "Easy"}],
    [*chat("Add"), CALL, RESULT, *chat("Well?", "3", "Again"), CALL],
    chat(*(f"text {i % 3}" * (i % 5) for i in range(40))),
    [*chat("Go"), *[CALL, RESULT] * 6, *chat("On"), *[CALL, RESULT] * 6],
]


def make_tokenizer():
    """A small byte-level BPE, some of whose tokens cross the edge of a reply."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<s>", "</s>", "<start>", "<end>", "<call>", "</call>", "<wait>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(["assistant\n\n\n user\n  \n Hello same text café"], trainer)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>"
    )


TOKENIZER = make_tokenizer()


def unmarked(template):
    return template.replace("«", "").replace("»", "")


def reference(template, messages, **variables):
    marked = template.replace("«", "{%+ generation +%}").replace("»", "{%+ endgeneration +%}")
    result = TOKENIZER.apply_chat_template(
        messages, chat_template=marked, return_assistant_tokens_mask=True, **variables
    )
    return {"ids": result["input_ids"], "mask": result["assistant_masks"]}


class ChatTemplateTest(unittest.TestCase):
    def folder(self, file=None, config=None):
        """A tokenizer's folder, with `file` as chat_template.jinja and `config` in its settings."""
        path = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        TOKENIZER.save_pretrained(path)
        if file is not None:
            (path / "chat_template.jinja").write_bytes(file.encode())
        settings = path / "tokenizer_config.json"
        settings.write_text(
            json.dumps(json.loads(settings.read_text()) | {"chat_template": config})
        )
        return str(path)

    def test_ids_and_masks(self):
        variables = {"tools": [{"name": "f"}]}
        for name, template in STYLES.items():
            request = {"folder": self.folder(unmarked(template)), "variables": variables}
            answers = ask([request | {"messages": messages} for messages in CHATS])
            for i, (messages, answer) in enumerate(zip(CHATS, answers, strict=True)):
                with self.subTest(name, chat=i):
                    self.assertEqual(answer, reference(template, messages, **variables))

    def test_a_chat_of_a_thousand_replies(self):
        template = STYLES["reasoning only after the last question"]
        messages = chat(*(f"text {i}" for i in range(2000)))
        (answer,) = ask([{"folder": self.folder(unmarked(template)), "messages": messages}])
        self.assertTrue(answer == reference(template, messages))

    def test_first_trained(self):
        messages = chat("a", "b", "c", "d", "e", "f")
        request = {"folder": self.folder(unmarked(CHATML)), "messages": messages}
        answers = ask([request | {"first_trained": first} for first in (2, 3, 4, 6, 99)])
        trained = [
            TOKENIZER.decode(
                [id for id, on in zip(answer["ids"], answer["mask"], strict=True) if on]
            )
            for answer in answers[:3]
        ]
        self.assertEqual(trained, ["d<end>f<end>", "d<end>f<end>", "f<end>"])
        for answer in answers[3:]:
            self.assertIn("no reply", answer["error"])

    def test_chooses_the_template_as_transformers_does(self):
        shown = "{{ bos_token, eos_token, pad_token, tools, documents, add_generation_prompt, x }}"
        named = [
            {"name": "tool_use", "template": "T" + shown},
            {"name": "default", "template": shown},
        ]
        folders = [
            self.folder("F" + shown, "C"),
            self.folder(None, shown),
            self.folder(None, named),
        ]
        for folder in folders:
            theirs = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            for prompt, variables in [(True, {}), (False, {"tools": [], "x": 1, "bos_token": "B"})]:
                request = {"folder": folder, "messages": CHATS[0], "variables": variables}
                expected = theirs.apply_chat_template(
                    CHATS[0], tokenize=False, add_generation_prompt=prompt, **variables
                )
                self.assertEqual(
                    ask([request | {"generation_prompt": prompt}]), [{"text": expected}]
                )

    def test_a_file_saved_on_windows(self):
        folder = self.folder("\ufeff" + (unmarked(CHATML) + "\n").replace("\n", "\r\n"))
        answers = ask([{"folder": folder, "messages": CHATS[1]}])
        self.assertEqual(answers, [reference(CHATML, CHATS[1])])

    def test_errors(self):
        plain = self.folder(unmarked(CHATML))
        deep = []
        for _ in range(200):
            deep = [deep]
        counted = "{{ messages | map(attribute='content') | join | length }}" + unmarked(CHATML)
        inlined = turns(
            CALLS
            + "{{ loop.nextitem.content if m.tool_calls and not loop.last }}{{ m.content }}<end>",
            "{{ m.content if m.role != 'tool' }}",
            "{{ '<start>' ~ m.role ~ '\\n' if m.role != 'tool' }}",
        )
        parts = [{"type": "text", "text": "Hi"}]
        cases = [
            (
                self.folder(inlined + PROMPT),
                CHATS[6],
                "message 2 in the chat template's text is in",
            ),
            (plain, chat(parts, parts), "list of parts"),
            (self.folder(), CHATS[0], "NOT_FOUND: the model has no chat template"),
            (self.folder(None, [{"name": "rag", "template": ""}]), CHATS[0], "named 'default'"),
            (self.folder(None, 3), CHATS[0], "must be a string or a list"),
            (self.folder("\n{% import 'a' %}"), CHATS[0], "chat_template.jinja: line 2: the tag"),
            (self.folder("{{ raise_exception('Bad role') }}"), CHATS[0], "Bad role"),
            (self.folder("{{ messages[0].content }}"), CHATS[0], "exactly once"),
            (self.folder(counted), CHATS[1], "message 3 in the chat template's text is in doubt"),
            (plain, chat("Hi"), "no reply"),
            (plain, [], "one or more objects"),
            (plain, ["Hi"], "one or more objects"),
            (plain, chat("Hi", deep), "levels of nesting"),
        ]
        answers = ask([{"folder": folder, "messages": messages} for folder, messages, _ in cases])
        for (_, _, words), answer in zip(cases, answers, strict=True):
            self.assertIn(words, answer.get("error", ""))


if __name__ == "__main__":
    unittest.main()
