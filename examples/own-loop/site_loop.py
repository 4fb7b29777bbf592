import sys

import torch
from model import build, digits

import byzwire

part = int(sys.argv[1])
model = build()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
loader = torch.utils.data.DataLoader(digits(part), batch_size=32, shuffle=True, drop_last=True)

with byzwire.join(model, sys.argv[2], id=part, keys="keys") as site:
    for inputs, labels in (batch for epoch in range(30) for batch in loader):
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not site.step(loss=loss.item()):
            break

inputs, labels = digits(4).tensors
print(f"accuracy {(model.eval()(inputs).argmax(1) == labels).float().mean():.3f}")
