"""Lightning's own DistributedDataParallel, as one site. Each rank prints its final weight."""

import lightning
import roundel.lightning
import torch
from torch.utils.data import DataLoader


class Slope(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return -self.w

    def validation_step(self, batch):
        self.log("w", self.w, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


module, loader = Slope(), DataLoader(torch.zeros(20, 1), 2)
callbacks = [roundel.lightning.Callback()]
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, callbacks=callbacks
)
trainer.fit(module, loader, loader)
print(f"\nrank {trainer.global_rank} has {module.w.item()}", flush=True)
trainer.strategy.barrier()
