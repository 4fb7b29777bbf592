import sys

import torch
from model import build, digits

part = int(sys.argv[1])
model = build()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
loader = torch.utils.data.DataLoader(digits(part), batch_size=32, shuffle=True, drop_last=True)

for inputs, labels in (batch for epoch in range(30) for batch in loader):
    loss = torch.nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

inputs, labels = digits(4).tensors
print(f"accuracy {(model.eval()(inputs).argmax(1) == labels).float().mean():.3f}")
