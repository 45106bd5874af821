"""What a finished run's model/ holds besides its weights, and what a resume leaves alone there."""

import json
import os
import pty
import subprocess
import unittest

import transformers

from lm.testing import models
from lm.testing.programs import environment, new_folder, run, train

TOOL_USE = "additional_chat_templates/tool_use.jinja"


def flags(base, more=""):
    return f"--init={base} --data={models.chats_file()} --steps=1 --sample=0 {more}"


class ExportTest(unittest.TestCase):
    def test_the_template_for_tools_is_used_and_kept(self):
        base = models.make("llama")
        (base / TOOL_USE).parent.mkdir()
        (base / TOOL_USE).write_text("the cat sat " + models.TEMPLATE)
        tools = [{"type": "function", "function": {"name": "f"}}]
        data = new_folder() / "tools.jsonl"
        data.write_text(json.dumps({"messages": models.CHATS[0], "tools": tools}))
        out = train(flags(base, f"--data={data}")).out
        resumed = train(flags(base, f"--data={data} --steps=2 --batch=1"), out)
        tokenizer = transformers.AutoTokenizer.from_pretrained(out / "model")
        text = tokenizer.apply_chat_template(models.CHATS[0], tools=tools, tokenize=False)
        self.assertTrue(text.startswith("the cat sat "))
        ids = models.tokenizer().encode(text).ids
        self.assertIn(resumed.metrics()[1]["input_tokens"], [len(ids) - 1, len(ids) - 2])
        self.assertEqual([path.name for path in out.glob(".model*")], [])

    def test_a_base_model_learns_where_a_turn_ends(self):
        out = train(flags(models.make("llama", eos_token_id=7))).out
        config = transformers.GenerationConfig.from_pretrained(out / "model")
        self.assertEqual(config.eos_token_id, [7, models.END])

    def test_edits_survive_a_resume(self):
        base = models.make("llama")
        out = train(flags(base)).out
        models.edit(out / "model/generation_config.json", max_length=77)
        models.edit(out / "model/tokenizer_config.json", pad_token="<|end|>")
        self.assertEqual(len(train(flags(base, "--steps=2"), out).metrics()), 2)
        self.assertEqual(
            transformers.GenerationConfig.from_pretrained(out / "model").max_length, 77
        )
        self.assertEqual(
            transformers.AutoTokenizer.from_pretrained(out / "model").pad_token, "<|end|>"
        )

    def test_a_stopped_run_says_how_to_get_its_model(self):
        base = models.make("llama")
        out = train(flags(base, "--steps=3")).out
        weights = (out / "model/model.safetensors").read_bytes()
        (out / "model").rename(new_folder() / "model")
        self.assertIn("--steps=1", run("GENERATE", f"--model={out}/model --chat").stderr)
        self.assertEqual(len(train(flags(base), out).metrics()), 3)
        self.assertEqual((out / "model/model.safetensors").read_bytes(), weights)

    def test_faults_show_before_training(self):
        base = models.make("llama")
        folder = new_folder()
        for name in ["train.jsonl", "test.jsonl"]:
            (folder / name).write_bytes(models.chats_file().read_bytes())
        leak = train(flags(base, f"--data={folder} --valid_data={folder}/test.jsonl"))
        self.assertEqual(leak.code, 2)
        self.assertIn("would be trained on", leak.stderr)
        (base / "generation_config.json").write_text('{"top_k": 1,}')
        malformed = train(flags(base))
        self.assertIn("generation_config.json", malformed.stderr)
        self.assertEqual((malformed.code, list(malformed.out.iterdir())), (1, []))

    def test_a_conversation_at_a_terminal_outlasts_a_line_that_is_too_long(self):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, terminal)
        os.write(keyboard, b"z" * 200 + b"\nthe cat\n\x04")
        command = [os.environ["GENERATE"], f"--model={models.make('llama')}", "--chat", "--json"]
        done = subprocess.run(
            command, stdin=terminal, env=environment(), capture_output=True, text=True, check=True
        )
        self.assertIn("only 128 positions", done.stderr)
        self.assertEqual(done.stdout.count("\n"), 1)


if __name__ == "__main__":
    unittest.main()
