"""Trains a few steps on whatever devices and hosts it is given, and saves the weights."""

import sys
from pathlib import Path

import numpy as np

from oko_jax import models, open_set
from oko_jax.data import Examples
from oko_jax.data.augment import Augmentation
from oko_jax.training import Config, Trainer, backend, choose_method
from oko_jax.training.checkpoints import Checkpoints
from oko_jax.training.model import flatten

out, *cluster = sys.argv[1:]
hosts = backend.Hosts(True, cluster[0], 2, int(cluster[1])) if cluster else None
print(backend.start(hosts))

images = np.random.default_rng(0).integers(256, size=(30, 6, 6, 1)).astype(np.uint8)
config = Config(
    steps=3, optimizer="sgd", learning_rate=0.1, l2=0.01, augmentation=Augmentation(rotate=20)
)
results = {}
# Twelve rows divide among the devices. Nine do not, which only batch statistics could notice.
for spec, rows, norm in (("oko-pooled@auxiliary_weight=1", 12, True), ("mixup", 9, False)):
    encoder = models.CNN(widths=(4,), features=8, batch_norm=norm)
    trainer = Trainer(choose_method(spec), config.override(batch_size=rows), 3, encoder=encoder)
    model, _ = trainer.fit(images, np.arange(30) % 3)
    results |= {f"{spec}/{name}": array for name, array in flatten(model.variables).items()}

# Every view is shared out, and the second epoch reads the first one's tables.
calimatch = choose_method("calimatch@warm_up=0,known=0,confident=0", methods=open_set.METHODS)
with_views = config.override(batch_size=4, epochs=2, rotate=0, crop=1, rand_augment=2, cutout=0.5)
encoder = models.CNN(widths=(4,), features=8, batch_norm=True)
model, _ = Trainer(calimatch, with_views, 3, encoder=encoder).fit(
    images[:9], np.arange(9) % 3, unlabelled=images, validation=Examples(images, np.arange(30) % 3)
)
results |= {f"calimatch/{name}": array for name, array in flatten(model.variables).items()}

checkpoints = Checkpoints(Path(out).with_suffix(""), every_seconds=0)
longer = Config(model="linear", steps=60, batch_size=8)
trainer = Trainer(choose_method("vanilla"), longer, 3)
for attempt in ("whole", "resumed"):
    model, _ = trainer.fit(images, np.arange(30) % 3, checkpoints=checkpoints)
    results[attempt] = model.logits(images)
if backend.is_first_host():
    np.savez(out, **results)
