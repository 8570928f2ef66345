"""A small transformer that predicts the next byte of a text. Peers may come and go at any time."""

from glob import glob
from pathlib import Path

import roundel
import torch
from torch import nn

CONTEXT, WIDTH = 64, 64


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, passages):
        """The loss of predicting each byte from those before it."""
        hidden = self.tokens(passages[:, :-1]) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).mT, passages[:, 1:])


def load(rnd):
    """The passages to train on, and those of the text's end to test on."""
    text = b"".join(Path(path).read_bytes() for path in sorted(glob(rnd.config["texts"])))
    train, test = torch.tensor(bytearray(text)).split([len(text) - 4096, 4096])
    return train.unfold(0, CONTEXT + 1, 1), test.unfold(0, CONTEXT + 1, CONTEXT)


def test(rnd):
    _, passages = load(rnd)
    return len(passages), {"loss": model(passages)}


model = Transformer()
optimizer = torch.optim.Adam(model.parameters())

with roundel.join(model, optimizer=optimizer, evaluate=test) as site:
    passages, _ = load(site.round) if site.round else (None, None)
    while rnd := site.round:
        optimizer.param_groups[0]["lr"] = rnd.config["lr"]
        batch = passages[torch.randint(len(passages), [rnd.config["batch"]])]
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        site.step(examples=len(batch))
print("final weights sum to", sum(one.double().sum().item() for one in model.parameters()))
