"""Fine-tunes distilgpt2 for a few steps, and holds its losses against those of transformers.

transformers takes each example alone, so this also checks that packed examples do not attend to each other.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import torch
from transformers import GPT2LMHeadModel, GPT2Tokenizer

MODEL = "distilbert/distilgpt2"
TOLERANCE = 1e-4
PAIRS = [(f"What is {n} plus {n + 7}? Café rules:", f" {n} plus {n + 7} is {2 * n + 7}." * (1 + n % 3)) for n in range(24)]
HELD_OUT = PAIRS[1::10]


def mean_loss(name: str, pairs: list[tuple[str, str]]) -> float:
    model, tokenizer = GPT2LMHeadModel.from_pretrained(name), GPT2Tokenizer.from_pretrained(name)
    losses = []
    for text in pairs:
        prompt, completion = (tokenizer.encode(part) for part in text)
        tokens = torch.tensor([*prompt, *completion, model.config.eos_token_id])
        with torch.no_grad():
            logits = model(tokens[None]).logits[0, len(prompt) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, tokens[len(prompt) :], reduction="none"))
    return float(torch.cat(losses).mean())


with tempfile.TemporaryDirectory() as folder:
    file, saved = Path(folder) / "sums.jsonl", f"{folder}/model"
    file.write_text("".join(json.dumps({"prompt": prompt, "completion": rest}) + "\n" for prompt, rest in PAIRS))
    command = ["cargo", "run", "--locked", "--release", "-p", "finetune", "--", str(file), "--steps", "3", "--output", saved]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    print(printed)
    found = re.search(r"step 1 of 3: loss (\S+).*held-out loss: (\S+) -> (\S+)\n$", printed, re.DOTALL)
    assert found, "the fine-tuning did not finish"
    first, before, after = map(float, found.groups())
    assert after < before, "the model has learnt nothing"
    # All the training examples fit in one batch.
    for name, ours, theirs in [
        ("the first loss", first, mean_loss(MODEL, [pair for pair in PAIRS if pair not in HELD_OUT])),
        ("the held-out loss before", before, mean_loss(MODEL, HELD_OUT)),
        ("that of the saved model", after, mean_loss(saved, HELD_OUT)),
    ]:
        print(f"{name}: {ours:.5f}, and {theirs:.5f} in transformers")
        assert abs(ours - theirs) < TOLERANCE, name
