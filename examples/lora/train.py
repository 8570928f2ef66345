"""Tunes distilgpt2 with LoRA adapters, on a text file that only this site reads."""

from pathlib import Path

import roundel
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "distilbert/distilgpt2"
device = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(BASE)
lora = LoraConfig(r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True)
# peft freezes the base model, and frozen parameters do not travel with a round.
model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), lora).to(device).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-3)


def load(rnd):
    """The site's text in passages of 64 tokens: those to train on, and those to test on."""
    text = Path(rnd.config["texts"][rnd.client]).read_text()
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, device=device)
    passages, held_out = tokens.unfold(0, 64, 64), rnd.config["test_passages"]
    return passages[held_out:], passages[:held_out]


def train(passages):
    total = 0
    for batch in passages.split(2):
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(passages)


def test(rnd):
    _, passages = load(rnd)
    return len(passages), {"loss": model(passages, labels=passages).loss}


with roundel.join(model, optimizer=optimizer, evaluate=test) as site:
    for rnd in site.rounds():
        torch.manual_seed(rnd.seed)
        passages, _ = load(rnd)
        passages = passages[torch.randperm(len(passages))[: rnd.config["train_passages"]]]
        loss = train(passages)
        rnd.submit(examples=len(passages), metrics={"loss": loss})
